#!/usr/bin/env bash
# Installs the Postgres and Redis programs that `a2a-hub up` runs.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

has_postgres() {
  { has_command postgres && has_command initdb; } || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null
}

ensure_installed Postgres has_postgres \
  "install_with_apt postgresql" "install_with_brew postgresql@17 postgres initdb" \
  "install_with_conda postgresql=17 postgres initdb"
ensure_installed Redis "has_command redis-server || has_command valkey-server" \
  "install_with_apt redis-server" "install_with_brew redis redis-server" "install_with_conda redis-server redis-server"
