#!/usr/bin/env bash
# Installs Chromium, so that Playwright does not download a browser.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../../scripts/lib.sh"

# An installed Google Chrome is also accepted. Ubuntu packages Chromium only as a snap.
ensure_installed Chromium "has_command chromium-headless-shell || has_command chromium || has_command google-chrome" \
  "install_with_apt chromium-headless-shell" "install_with_apt chromium"
