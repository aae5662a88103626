"""The generated reference pages are up to date."""

import subprocess

import pytest

from harness import BIN_DIR, ROOT, build_clean_env


@pytest.mark.parametrize("page", ["settings.md", "commands.md"])
def test_the_page_matches_the_output_of_the_binaries(page, tmp_path):
    subprocess.run([ROOT / "scripts/reference.sh", BIN_DIR, tmp_path], env=build_clean_env(), check=True)
    assert (ROOT / "docs" / page).read_text() == (tmp_path / page).read_text(), (
        f"docs/{page} is out of date: run `make reference`"
    )
