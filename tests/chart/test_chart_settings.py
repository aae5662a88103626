"""Compares the chart's variables with those that the binary reads. It reports every invalid one before listening."""

import json
import re
import subprocess

from chart.helm import CHART_DIRECTORY, get_env, render_chart
from harness import ROOT, build_clean_env, find_binary


def find_invalid_settings(variables):
    env = build_clean_env(**variables)
    result = subprocess.run([find_binary("a2a-hub"), "serve", "all"], env=env, capture_output=True, text=True)
    assert result.returncode == 1
    return set(re.findall(r"^  (\w+): ", result.stderr, re.MULTILINE))


def test_the_chart_sets_exactly_the_variables_that_the_hub_reads():
    schema_settings = set(
        json.loads((CHART_DIRECTORY / "values.schema.json").read_text())["properties"]["settings"]["properties"]
    )
    secret_values = {name: {"secondaryKey": name} for name in ("internalToken", "secretKey", "ownerJwtSecret")}
    values = {"secrets": secret_values, "admission": {"mode": "allowlist", "allowlist": ["ana"]}}
    pods = render_chart("production", values | {"s3": {"endpoint": "https://s3.example.com"}}).get_pods().values()
    pod_variables = {name for pod in pods for name in get_env(pod)}
    chart_variables = {name for name in schema_settings | pod_variables if name.startswith("A2A_")}
    sources = "".join(path.read_text() for path in ROOT.glob("crates/*/src/**/*.rs"))
    candidate_names = chart_variables | set(re.findall(r'"(A2A_\w+)"', sources))

    hub_variables = find_invalid_settings(dict.fromkeys(candidate_names, "?"))
    # These accept any value, but are reported when missing.
    hub_variables |= find_invalid_settings({"A2A_ADMISSION": "allowlist"}) & {"A2A_ALLOWLIST", "A2A_S3_BUCKET"}
    # `serve` accepts any value for these, so only the generated reference shows that they are read.
    unvalidated_names = (
        "A2A_OWNER_JWT_AUDIENCE",
        "A2A_OWNER_JWT_ISSUER",
        "A2A_RESET_SECRET_KEY",
        "A2A_MIGRATION_TIMEOUT",
    )
    settings_reference = subprocess.check_output([find_binary("a2a-hub"), "settings"], env=build_clean_env(), text=True)
    hub_variables |= {name for name in unvalidated_names if f"| `{name}` |" in settings_reference}

    # Anonymous callers are allowed only on a hub that listens on loopback.
    assert hub_variables - {"A2A_ALLOW_ANONYMOUS"} == chart_variables
