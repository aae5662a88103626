#!/usr/bin/env bash
# Installs the only build dependency other than Rust: a C compiler, which is also the linker.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

if ! has_command cargo; then
  log_message "cargo is not on PATH. Install Rust from https://rustup.rs and try again."
  exit 1
fi

ensure_installed "a C compiler" "has_command cc" "install_with_apt gcc libc6-dev" "install_with_conda c-compiler cc ar"
