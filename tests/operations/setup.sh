#!/usr/bin/env bash
# Installs Prometheus with promtool, Compose (which parses its files without a container engine), bubblewrap, and the
# linters of the protos and the dependencies.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../../scripts/lib.sh"

# Installing Debian's package would start a server on every interface, so this only unpacks it.
# conda-forge's package has no promtool.
unpack_prometheus() {
  local directory=$TOOLS/prometheus package
  has_command apt-get && mkdir -p "$directory" || return 1
  apt-cache show prometheus >/dev/null 2>&1 || { can_run_as_root && run_as_root apt-get update -qq; } || return 1
  # From Debian 13 on, promtool is a separate package.
  (cd "$directory" && apt-get download -qq prometheus && { apt-get download -qq promtool 2>/dev/null || true; }) || return 1
  for package in "$directory"/*.deb; do
    dpkg-deb --extract "$package" "$directory" && rm "$package" || return 1
  done
  link_programs "$directory/usr/bin" prometheus promtool
}

ensure_installed Prometheus "has_command prometheus && has_command promtool" unpack_prometheus \
  "install_with_brew prometheus prometheus promtool"
ensure_installed Compose "has_command docker-compose && docker-compose config --help | grep -q -- --format" \
  "install_with_conda docker-compose docker-compose" "install_with_brew docker-compose docker-compose"
ensure_installed bubblewrap "has_command bwrap" "install_with_apt bubblewrap" "install_with_conda bubblewrap bwrap"
ensure_installed buf "has_command buf" "install_with_conda buf buf" "install_with_brew buf buf"
ensure_installed cargo-deny "has_command cargo-deny" "install_with_conda cargo-deny cargo-deny" \
  "install_with_brew cargo-deny cargo-deny"
