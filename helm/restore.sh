#!/usr/bin/env bash
# Stops or installs a release, restores its newest backup, and starts it. See docs/kubernetes.md.
# Usage: restore.sh RELEASE CHART [flags of `helm upgrade`] [--set restore.backup=NAME]
set -euo pipefail

if [ $# -lt 2 ]; then
  echo "Usage: $0 RELEASE CHART [flags of 'helm upgrade']" >&2
  exit 2
fi

# A --timeout among the arguments overrides this one.
helm_upgrade=(helm upgrade --install --wait --timeout 1h "$@")

if ! "${helm_upgrade[@]}" --set restore.enabled=true; then
  echo "The restore failed, and the hub may be stopped. Run this command again, or upgrade with restore.enabled=false." >&2
  exit 1
fi
"${helm_upgrade[@]}" --set restore.enabled=false
