# shellcheck shell=bash
# Functions that find and install programs, shared by the setup scripts.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export TOOLS=$ROOT/.tools
export PATH=$TOOLS/bin:$PATH

log_message() { printf '==> %s\n' "$*" >&2; }
has_command() { command -v "$1" >/dev/null; }

run_as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# sudo may prompt for a password only if stdin is a terminal.
can_run_as_root() {
  [ "$(id -u)" = 0 ] || { has_command sudo && { sudo -n true 2>/dev/null || { [ -t 0 ] && sudo -v; }; }; }
}

install_with_apt() {
  has_command apt-get && can_run_as_root || return 1
  if [ -z "${is_apt_index_updated:-}" ]; then
    run_as_root apt-get update -qq || return 1
    is_apt_index_updated=yes
  fi
  run_as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

# install_with_brew FORMULA PROGRAM...: links each PROGRAM, because versioned formulae are not on PATH.
install_with_brew() {
  has_command brew && brew install "$1" || return 1
  link_programs "$(brew --prefix "$1")/bin" "${@:2}"
}

# install_with_conda PACKAGE PROGRAM...: requires no privileges. Each package has its own prefix.
install_with_conda() {
  local prefix=$TOOLS/conda/${1%%[<>=]*}
  has_command micromamba || download_micromamba || return 1
  MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$TOOLS/mamba} \
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$1" || return 1
  link_programs "$prefix/bin" "${@:2}"
}

link_programs() {
  local name
  mkdir -p "$TOOLS/bin"
  for name in "${@:2}"; do ln -sf "$1/$name" "$TOOLS/bin/$name"; done
  hash -r
}

# Downloads the static binary from the micromamba project's releases.
download_micromamba() {
  local platform url binary_path=$TOOLS/bin/micromamba
  case "$(uname -s)-$(uname -m)" in
    Linux-x86_64) platform=linux-64 ;;
    Linux-aarch64) platform=linux-aarch64 ;;
    Darwin-x86_64) platform=osx-64 ;;
    Darwin-arm64) platform=osx-arm64 ;;
    *) return 1 ;;
  esac
  url=https://github.com/mamba-org/micromamba-releases/releases/latest/download/micromamba-$platform
  has_command curl || has_command wget || install_with_apt curl ca-certificates || return 1
  mkdir -p "$TOOLS/bin"
  if has_command curl; then curl -fsSL -o "$binary_path.part" "$url"; else wget -qO "$binary_path.part" "$url"; fi || return 1
  chmod +x "$binary_path.part" && mv "$binary_path.part" "$binary_path"
}

# ensure_installed NAME CHECK INSTALLER...: runs each INSTALLER in order until CHECK succeeds.
ensure_installed() {
  local name=$1 check_command=$2 installer
  eval "$check_command" && return
  log_message "Installing $name"
  for installer in "${@:3}"; do
    eval "$installer" && eval "$check_command" && return
  done
  log_message "Could not install $name with apt, Homebrew or conda-forge. Install it, put it on PATH and try again."
  exit 1
}
