#!/usr/bin/env bash
# Writes random secrets for Compose. Existing values are preserved, because the stores were initialized with them.
# Usage: make-secrets.sh [FILE]    (default: .env in this script's directory)
set -euo pipefail

env_file=${1:-$(dirname "$0")/.env}
umask 077
touch "$env_file"
# Append a newline if the file does not end with one.
[ -z "$(tail -c 1 "$env_file")" ] || echo >>"$env_file"

for name in A2A_INTERNAL_TOKEN A2A_SECRET_KEY A2A_ADMIN_TOKEN \
  POSTGRES_PASSWORD REDIS_PASSWORD MINIO_PASSWORD GRAFANA_PASSWORD; do
  grep -q "^$name=." "$env_file" || echo "$name=$(od -An -v -N32 -tx1 /dev/urandom | tr -d ' \n')" >>"$env_file"
done
echo "Wrote secrets to $env_file"
