#!/usr/bin/env bash
# Installs Helm, and the Kubernetes API server and etcd that the chart is installed into.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../../scripts/lib.sh"

ensure_installed Helm "has_command helm" "install_with_conda kubernetes-helm helm" "install_with_brew helm helm"
ensure_installed kube-apiserver "has_command kube-apiserver" "install_with_conda kubernetes-server kube-apiserver"
ensure_installed etcd "has_command etcd" "install_with_conda etcd etcd"
