#!/usr/bin/env bash
# Installs PgBouncer, which conda-forge does not package.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../../scripts/lib.sh"

# Installing Debian's package would start a server, so this only unpacks it and its missing libraries.
unpack_pgbouncer() {
  local directory=$TOOLS/pgbouncer libraries package
  has_command apt-get && mkdir -p "$directory" "$TOOLS/bin" || return 1
  apt-cache show pgbouncer >/dev/null 2>&1 || { can_run_as_root && run_as_root apt-get update -qq; } || return 1
  mapfile -t libraries < <(apt-get install --simulate --no-install-recommends pgbouncer | awk '/^Inst lib/ { print $2 }')
  (cd "$directory" && apt-get download -qq pgbouncer "${libraries[@]}") || return 1
  for package in "$directory"/*.deb; do
    dpkg-deb --extract "$package" "$directory" && rm "$package" || return 1
  done
  printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' \
    "$directory/usr/lib/$(uname -m)-linux-gnu" "$directory/usr/sbin/pgbouncer" >"$TOOLS/bin/pgbouncer"
  chmod +x "$TOOLS/bin/pgbouncer"
}

ensure_installed PgBouncer "pgbouncer --version >/dev/null 2>&1" unpack_pgbouncer "install_with_brew pgbouncer pgbouncer"
