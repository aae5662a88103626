#!/usr/bin/env bash
# Installs the official clients that cannot be installed in the shared Python environment.
set -euo pipefail
cd "$(dirname "$0")"

venv=$TOOLS/venv-a2a-v03
if ! cmp -s requirements-v03.txt "$venv/requirements.installed"; then
  python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement requirements-v03.txt
  cp requirements-v03.txt "$venv/requirements.installed"
fi

if ! cmp -s package-lock.json node_modules/lock.installed; then
  npm ci --silent --no-audit --no-fund --ignore-scripts
  cp package-lock.json node_modules/lock.installed
fi
