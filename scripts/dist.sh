#!/usr/bin/env bash
# Packages a release: an archive of both binaries, the Python wheel, and their checksums. `make dist` builds first.
# Usage: [GZIP_LEVEL=9] dist.sh BIN_DIR OUT_DIR
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

if [ $# != 2 ] || [ ! -x "$1/a2a-hub" ] || [ ! -x "$1/hubctl" ]; then
  log_message "Usage: dist.sh BIN_DIR OUT_DIR, where BIN_DIR contains a2a-hub and hubctl"
  exit 2
fi
binary_directory=$1 output_directory=$2

ensure_installed "Python with pip" "python3 -m pip --version >/dev/null 2>&1" \
  "install_with_apt python3 python3-pip" "install_with_brew python3 python3" "install_with_conda python=3.12 python3"

version=$("$binary_directory/a2a-hub" --version)
archive_name=a2a-hub-${version##* }-$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m)
staging_directory=$(mktemp -d)
trap 'rm -rf "$staging_directory"' EXIT
umask 022
mkdir "$staging_directory/$archive_name" "$staging_directory/sdk" "$staging_directory/release"

install -m 755 "$binary_directory/a2a-hub" "$binary_directory/hubctl" "$staging_directory/$archive_name"
install -m 644 "$ROOT"/{LICENSE,README.md,CHANGELOG.md} "$staging_directory/$archive_name"
cp -R "$ROOT/docs" "$staging_directory/$archive_name"
tar -cf - --owner=0 --group=0 --numeric-owner -C "$staging_directory" "$archive_name" |
  gzip "-${GZIP_LEVEL:-9}" >"$staging_directory/release/$archive_name.tar.gz"

# Built from a copy, so that the wheel includes LICENSE, which is outside the Python project directory.
cp -R "$ROOT"/sdk/python/* "$ROOT/LICENSE" "$staging_directory/sdk"
python3 -m pip wheel --quiet --disable-pip-version-check --no-deps \
  --wheel-dir "$staging_directory/release" "$staging_directory/sdk"

compute_sha256() { if has_command sha256sum; then sha256sum "$@"; else shasum -a 256 "$@"; fi; }
(cd "$staging_directory/release" && compute_sha256 -- *.tar.gz *.whl >SHA256SUMS)

mkdir -p "$output_directory"
mv "$staging_directory"/release/* "$output_directory"
log_message "Release files in $output_directory:"
cat "$output_directory/SHA256SUMS"
