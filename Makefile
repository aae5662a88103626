# Each target first installs its dependencies. Programs that are not installed system-wide are installed in .tools.

PROFILE ?= release
LISTEN ?= 127.0.0.1:8123
DATA_DIR ?= .hub
FUZZ_SECONDS ?= 300

TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
export PATH := $(CURDIR)/.tools/bin:$(PATH)

# Always build the whole workspace, with the examples in dev. A different package selection changes the
# dependencies' features, which recompiles the AWS SDK.
ifeq ($(PROFILE),release)
BUILD_FLAGS := --release
BIN_DIR := $(TARGET_DIR)/release
else ifeq ($(PROFILE),dev)
BUILD_FLAGS := --bins --examples
BIN_DIR := $(TARGET_DIR)/debug
else
$(error PROFILE is "$(PROFILE)"; expected dev or release)
endif

.PHONY: help run build test test-interop test-cluster lint bench chaos fuzz demo dist reference
.NOTPARALLEL:

help:
	@echo "make run        build and start a hub (LISTEN=$(LISTEN) DATA_DIR=$(DATA_DIR) UP_FLAGS=--split)"
	@echo "make demo       start a temporary hub with agents that exchange tasks"
	@echo "make build      build a2a-hub and hubctl (PROFILE=release or dev)"
	@echo "make dist       package a release archive and the Python wheel in dist"
	@echo "make test       run the Rust and end-to-end tests"
	@echo "make test-interop  compare agent frameworks called directly and through the hub"
	@echo "make test-cluster  test the Helm chart in real pods (needs root; CLUSTER_FLAGS='-k NAME')"
	@echo "make lint       check formatting, lints and types"
	@echo "make reference  generate the settings and command references from the code"
	@echo "make bench      benchmark the hub against its peers (BENCH_FLAGS=--help)"
	@echo "make chaos      check the delivery guarantees under faults (about 10 minutes; CHAOS_FLAGS=--help)"
	@echo "make fuzz       run each fuzz target for FUZZ_SECONDS=$(FUZZ_SECONDS)"

run: build
	@scripts/setup-stores.sh
	@exec "$(BIN_DIR)/a2a-hub" up --listen "$(LISTEN)" --data-dir "$(DATA_DIR)" $(UP_FLAGS)

demo: build
	@scripts/setup-stores.sh
	@BIN_DIR="$(BIN_DIR)" LISTEN="$(LISTEN)" exec scripts/demo.sh

dist: build
	@scripts/dist.sh "$(BIN_DIR)" dist

reference:
	@$(MAKE) --no-print-directory build PROFILE=dev
	@scripts/reference.sh "$(TARGET_DIR)/debug" docs

build:
	@scripts/setup-build.sh
	cargo build --workspace --locked $(BUILD_FLAGS)

test:
	@scripts/setup-tests.sh
	@$(MAKE) --no-print-directory build PROFILE=dev
	@HUB_BIN_DIR="$(abspath $(TARGET_DIR)/debug)" scripts/test.sh

test-interop:
	@scripts/setup-tests.sh
	@tests/interop/frameworks/install.sh
	@$(MAKE) --no-print-directory build PROFILE=dev
	@HUB_BIN_DIR="$(abspath $(TARGET_DIR)/debug)" .tools/venv/bin/pytest -q tests/interop/frameworks

test-cluster: build
	@scripts/setup-tests.sh
	@tests/cluster/install.sh
	@HUB_BIN_DIR="$(abspath $(BIN_DIR))" tests/cluster/isolate.sh \
		.tools/venv/bin/python -B -m pytest -v -p no:cacheprovider --timeout 600 tests/cluster $(CLUSTER_FLAGS)

lint:
	@scripts/setup-build.sh
	@scripts/setup-tests.sh
	@scripts/lint.sh

bench: build
	@bash tests/bench/install.sh
	@HUB_BIN_DIR="$(abspath $(BIN_DIR))" PYTHONPATH=tests .tools/bench-venv/bin/python -m bench $(BENCH_FLAGS)

chaos: build
	@scripts/setup-tests.sh
	@HUB_BIN_DIR="$(abspath $(BIN_DIR))" PYTHONPATH=tests .tools/venv/bin/python -m chaos $(CHAOS_FLAGS)

# The crates forbid unsafe code, so a sanitizer would only add overhead. Without one, stable Rust is sufficient.
fuzz:
	@set -e; for target in dialects cursors card_scan; do \
		mkdir -p fuzz/corpus/$$target; \
		cargo fuzz run --sanitizer none --features libfuzzer $$target fuzz/corpus/$$target fuzz/seeds/$$target \
			-- -max_total_time=$(FUZZ_SECONDS); \
	done
