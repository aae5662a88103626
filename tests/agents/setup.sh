#!/usr/bin/env bash
# Installs bubblewrap, which docs/exec.md runs, and the server dependencies of the official 0.3 SDK.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../../scripts/lib.sh"

ensure_installed bubblewrap "has_command bwrap" "install_with_apt bubblewrap" "install_with_conda bubblewrap bwrap"

bash "$ROOT/tests/interop/setup.sh"
python=$TOOLS/venv-a2a-v03/bin/python
if ! "$python" -c 'import sse_starlette, starlette, uvicorn' 2>/dev/null; then
  "$python" -m pip install --quiet --disable-pip-version-check 'a2a-sdk[http-server]~=0.3.26' uvicorn
fi
