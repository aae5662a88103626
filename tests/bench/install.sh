#!/usr/bin/env bash
# Installs the benchmark's dependencies: the stores, a Python environment in .tools/bench-venv, and the load
# generator and the Rust peer in target/bench-peer. It is not named setup.sh, which `make test` would run.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../../scripts/lib.sh"
cd "$ROOT"

scripts/setup-tests.sh

venv=$TOOLS/bench-venv
requirement_files=(tests/bench/packages.txt tests/requirements.txt)
if ! cat "${requirement_files[@]}" | cmp -s - "$venv/packages.installed"; then
  log_message "Installing Python packages into .tools/bench-venv"
  [ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "${requirement_files[0]}"
  cat "${requirement_files[@]}" >"$venv/packages.installed"
fi

cargo build --release --locked --manifest-path tests/bench/peer/Cargo.toml --target-dir target/bench-peer
