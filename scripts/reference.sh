#!/usr/bin/env bash
# Generates settings.md and commands.md from the binaries. Usage: reference.sh BIN_DIR DOCS_DIR
set -euo pipefail

settings=$("$1/a2a-hub" settings)
echo "$settings" >"$2/settings.md"
{
  echo "<!-- Made by \`make reference\` from the code. -->"
  "$1/a2a-hub" reference
  "$1/hubctl" reference
} | sed '/Command Overview/d; /↴/d; s/^###### //' | cat -s >"$2/commands.md"
