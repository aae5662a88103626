#!/usr/bin/env bash
# Installs each requirements-NAME.txt into .tools/venv-NAME. The frameworks need different versions of the A2A SDK.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../../../scripts/lib.sh"
cd "$ROOT/tests/interop/frameworks"

for requirements_file in requirements-*.txt; do
  framework=$(basename "${requirements_file#requirements-}" .txt)
  venv=$TOOLS/venv-$framework
  if ! cmp -s "$requirements_file" "$venv/requirements.installed"; then
    log_message "Installing $framework into .tools/venv-$framework"
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$requirements_file"
    cp "$requirements_file" "$venv/requirements.installed"
  fi
done
