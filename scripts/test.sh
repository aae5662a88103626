#!/usr/bin/env bash
# Runs each suite, even after one fails, and prints a summary of each. `make test` installs and builds first.
# Usage: [TEST_WORKERS=4] test.sh [rust] [end-to-end]
set -uo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
cd "$ROOT" || exit

# Workers and subprocesses import the same modules, so they share compiled bytecode.
unset PYTHONDONTWRITEBYTECODE

log_file=$(mktemp)
trap 'rm -f "$log_file"' EXIT
summaries=()
status=0

# Awk programs that summarize a suite's output.
# shellcheck disable=SC2016
cargo_summary='/^test result:/ { passed += $4; failed += $6 } END { printf "%d passed, %d failed", passed, failed }'
pytest_summary='END { print }'

# run_suite NAME SUMMARY_PROGRAM COMMAND...
run_suite() {
  local result=ok
  log_message "$1"
  if ! "${@:3}" 2>&1 | tee "$log_file"; then
    result=FAILED
    status=1
  fi
  summaries+=("$(printf '%-12s %-7s %s' "$1" "$result" "$(awk "$2" "$log_file")")")
}

[ $# -gt 0 ] || set -- rust end-to-end
for suite in "$@"; do
  case $suite in
    rust)
      run_suite Rust "$cargo_summary" cargo test --workspace --locked --no-fail-fast
      ;;
    end-to-end)
      # Each worker starts its own stores. tests/slow_first.py sets the order of the files.
      run_suite End-to-end "$pytest_summary" "$TOOLS/venv/bin/pytest" -q --numprocesses "${TEST_WORKERS:-4}" \
        --dist loadfile -p slow_first --no-loadscope-reorder --durations 15 tests
      ;;
    *)
      log_message "Unknown suite \"$suite\"; expected rust or end-to-end"
      exit 2
      ;;
  esac
done

printf '\n'
printf '%s\n' "${summaries[@]}"
exit "$status"
