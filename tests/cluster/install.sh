#!/usr/bin/env bash
# Installs the programs of a Kubernetes node, and those of its images, in .tools/cluster.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../../scripts/lib.sh"

# A separate directory keeps these programs off the PATH of the other targets.
MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$TOOLS/mamba}
TOOLS=$TOOLS/cluster

DEBIAN_PACKAGES=(containerd runc busybox-static nftables libnftables1 libnftnl11 libmnl0 libxtables12 libjansson4 libgmp10 libedit2)

# Installing the packages would start containerd and could load a firewall, so this only unpacks them.
unpack_debian_packages() {
  local directory=$TOOLS/debian package
  has_command apt-get && mkdir -p "$directory" || return 1
  apt-cache show containerd >/dev/null 2>&1 || { can_run_as_root && run_as_root apt-get update -qq; } || return 1
  (cd "$directory" && apt-get download -qq "${DEBIAN_PACKAGES[@]}") || return 1
  for package in "$directory"/*.deb; do
    dpkg-deb --extract "$package" "$directory" && rm "$package" || return 1
  done
  touch "$directory/packages.installed"
}

# ensure_conda_package PACKAGE FILE: FILE is relative to the package's prefix.
ensure_conda_package() {
  ensure_installed "$1" "[ -e '$TOOLS/conda/${1%%=*}/$2' ]" "install_with_conda $1"
}

ensure_installed iproute2 "has_command ip" "install_with_apt iproute2"
ensure_installed "containerd, runc, nftables and BusyBox" "[ -e '$TOOLS/debian/packages.installed' ]" unpack_debian_packages
ensure_conda_package kubernetes-client=1.34 bin/kubectl
ensure_conda_package coredns bin/coredns
ensure_conda_package cni-plugins lib/cni/bridge
ensure_conda_package postgresql=17 bin/postgres

# The chart of format 1, and its binary unless HUB_FORMAT1_BIN_DIR names a directory that has one.
format1_directory=$TOOLS/format1
if [ ! -d "$format1_directory" ]; then
  mkdir -p "$format1_directory.part"
  git -C "$ROOT" archive 576ee19 | tar --extract --directory "$format1_directory.part"
  mv "$format1_directory.part" "$format1_directory"
fi
if [ -z "${HUB_FORMAT1_BIN_DIR:-}" ]; then
  (cd "$format1_directory" && cargo build --locked --target-dir target --bin a2a-hub)
fi
