#!/usr/bin/env bash
# Checks formatting, lints and types in every language. `make lint` installs the tools first.
# Usage: lint.sh [python] [shell] [javascript] [proto] [layers] [dependencies] [rust] [bench]; `others` is all but rust
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
cd "$ROOT"
PATH=$TOOLS/venv/bin:$PATH

# run_on_files PATTERN COMMAND...: runs the command on the project's files that match.
run_on_files() {
  git ls-files -z --cached --others --exclude-standard -- "$1" | xargs -0 -r "${@:2}"
}

[ $# -gt 0 ] || set -- others rust
for language in "$@"; do
  log_message "Linting $language"
  case $language in
    others)
      scripts/lint.sh python shell javascript proto layers dependencies bench
      ;;
    python)
      ruff check
      ruff format --check
      (cd sdk/python && mypy --strict)
      ;;
    shell)
      run_on_files '*.sh' shellcheck --external-sources .ci/run
      ;;
    javascript)
      run_on_files '*.mjs' npx --yes oxlint@1.101.0 --deny-warnings
      npx --yes --package typescript@7.1.2 tsc --project console/jsconfig.json
      ;;
    proto)
      buf lint proto
      ;;
    layers)
      mypy --strict scripts/check_layers.py
      python scripts/check_layers.py
      ;;
    dependencies)
      cargo deny --locked check licenses sources bans
      ;;
    rust)
      cargo fmt --all --check
      # Unlike `cargo clippy`, this reuses the dependencies that the tests need instead of checking them again.
      RUSTC_WORKSPACE_WRAPPER=clippy-driver CARGO_BUILD_WARNINGS=deny \
        cargo build --workspace --all-targets --features hub-fuzz/libfuzzer --locked
      ;;
    bench)
      # The benchmark's programs are a separate Cargo workspace.
      cargo fmt --check --manifest-path tests/bench/peer/Cargo.toml
      cargo clippy --manifest-path tests/bench/peer/Cargo.toml --target-dir target/bench-peer --locked -- -D warnings
      ;;
    *)
      log_message "Unknown linter \"$language\"; expected a name from the usage comment of scripts/lint.sh"
      exit 2
      ;;
  esac
done
