#!/usr/bin/env bash
# Installs a second major version of Postgres. It is not linked into .tools/bin, where it would replace the default one.
# Usage: setup.sh [PREFIX]
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../../scripts/lib.sh"

prefix=${1:-$TOOLS/conda/other-postgresql}

install_other_postgres() {
  local version=18
  if [ -d /usr/lib/postgresql/18 ] || [[ $(initdb --version 2>/dev/null) == *") 18"* ]]; then version=17; fi
  has_command micromamba || download_micromamba || return 1
  MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$TOOLS/mamba} \
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "postgresql=$version"
}

has_other_postgres() { [ -x "$prefix/bin/initdb" ]; }

ensure_installed "a second Postgres version" has_other_postgres install_other_postgres
