#!/usr/bin/env bash
# Installs the test dependencies: the hub's stores, MinIO, Node, and a Python environment in .tools/venv.
set -euo pipefail
shopt -s nullglob
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
cd "$ROOT"

has_python() { python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }
has_node() { has_command npm && node -e 'process.exit(parseInt(process.versions.node) < 26 ? 1 : 0)' 2>/dev/null; }

scripts/setup-stores.sh
ensure_installed curl "has_command curl" "install_with_apt curl ca-certificates" "install_with_conda curl curl"
ensure_installed git "has_command git" "install_with_apt git" "install_with_brew git git" "install_with_conda git git"
ensure_installed MinIO "has_command minio" "install_with_conda minio-server minio" "install_with_brew minio minio"
ensure_installed "Python 3.11 or later" has_python \
  "install_with_apt python3 python3-venv" "install_with_brew python3 python3" "install_with_conda python=3.12 python3"
ensure_installed "Node 26 or later" has_node "install_with_brew node node npm npx" \
  "install_with_conda nodejs=26 node npm npx"

requirements=(tests/requirements.txt tests/*/requirements.txt)
installed_requirements=$TOOLS/venv/requirements.installed
if ! cat "${requirements[@]}" | cmp -s - "$installed_requirements"; then
  log_message "Installing Python packages into .tools/venv"
  [ -x "$TOOLS/venv/bin/pip" ] || python3 -m venv "$TOOLS/venv"
  "$TOOLS/venv/bin/pip" install --quiet --disable-pip-version-check "${requirements[@]/#/--requirement=}"
  cat "${requirements[@]}" >"$installed_requirements"
fi

for setup_script in tests/*/setup.sh; do
  bash "$setup_script"
done
