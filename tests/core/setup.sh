#!/usr/bin/env bash
# Installs jq, which the examples in docs/relay-api.md use.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../../scripts/lib.sh"

ensure_installed jq "has_command jq" "install_with_apt jq" "install_with_brew jq jq" "install_with_conda jq jq"
