"""Runs examples/chain.py, and checks the outcomes that docs/chains.md describes."""

import re
import sys

from agent_helpers import CODE_BLOCK

from harness import ROOT

DECIMAL_NUMBER = re.compile(r"\d+\.\d+")


def test_the_chain_example_prints_the_documented_outcomes(hub, spawn):
    guide_blocks = CODE_BLOCK.findall((ROOT / "docs/chains.md").read_text())
    [expected_output] = [body for language, _, body in guide_blocks if language == "text"]

    process = spawn([sys.executable, ROOT / "examples/chain.py"], A2A_HUB_URL=hub.url)
    exit_status, output = process.wait(60), process.log_path.read_text()

    assert (exit_status, DECIMAL_NUMBER.sub("N", output)) == (0, DECIMAL_NUMBER.sub("N", expected_output))
    assert float(re.search(r"3 handlers stopped in (\S+) s", output)[1]) < 2
    assert len(re.findall(r"^cancel: \w+ CANCELED$", output, re.MULTILINE)) == 3
    assert "progress: verifier started" in output
    assert "COMPLETED while the loop is WORKING\nloop: FAILED, TREE_DEPTH_EXCEEDED" in output
    durations = {agent_id: float(seconds) for agent_id, seconds in re.findall(r"(\w+) COMPLETED, .* ran (\S+)", output)}
    assert durations["publisher"] > durations["localizer"] > durations["verifier"] >= 0.6
