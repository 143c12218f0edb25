PREFIX ?= /usr/local
# `PROFILE=dev` builds faster and runs slower.
PROFILE ?= release
CARGO ?= cargo

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
OUT := $(TARGET)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
# An installation inside the build folder, which the tests, the demo and the benchmark use.
STAGE := $(OUT)/stage
SCRIPTS := packaging/scripts
ABI := crates/capi/abi

# Tests that need root are marked as ignored, so that they never pass without running.
ROOT_TESTS := $(if $(filter 0,$(shell id -u)),--include-ignored --skip sim::tests::simulate)

.PHONY: all install uninstall stage deb dist demo bench simulate lint headers clean
.PHONY: test test-c test-examples test-packages test-on-postgres test-install
.NOTPARALLEL:

all:
	$(CARGO) build --locked --profile $(PROFILE) --package atmiq --package atmiq-capi
	$(SCRIPTS)/link-library atmiq "$(OUT)/libatmiq_capi.a" "$(OUT)/lib" $(ABI)/*.symbols
	$(SCRIPTS)/link-library atmiq-embed "$(OUT)/libatmiq_capi.a" "$(OUT)/lib" $(ABI)/native.symbols
	@$(MAKE) --no-print-directory -f packaging/libraries.mk LIB="$(OUT)/lib"

install: all
	$(SCRIPTS)/install "$(OUT)" "$(PREFIX)" "$(DESTDIR)"

uninstall: all
	$(SCRIPTS)/uninstall "$(OUT)" "$(PREFIX)" "$(DESTDIR)"

deb: all
	@$(SCRIPTS)/make-deb "$(OUT)" "$(OUT)/packages"

dist: all
	@$(SCRIPTS)/make-dist "$(OUT)" "$(OUT)/packages"

stage: all
	$(SCRIPTS)/install "$(OUT)" "$(STAGE)"

demo:
	$(SCRIPTS)/need pkg-config libpq-dev postgresql python3
	$(MAKE) stage
	@$(SCRIPTS)/with-postgres sh -c 'examples/demo.sh "$(STAGE)" "$$ATMIQ_TEST_STORE"'

test:
	$(SCRIPTS)/need g++ iproute2 pkg-config valgrind libpq-dev postgresql libdb5.3-dev cmake gnucobol dpkg-dev \
		chromium chromium-driver openssl pgbouncer xfsprogs bindfs
	$(MAKE) stage
ifdef ONLY
	$(MAKE) test-c
else
	$(CARGO) test --locked --no-run
# Side by side, since much of their time is spent waiting.
	$(MAKE) test-c >"$(OUT)/ctests.log" 2>&1 & \
		$(CARGO) test --locked -- $(ROOT_TESTS); rust=$$?; wait $$!; c=$$?; cat "$(OUT)/ctests.log"; exit $$((rust | c))
	$(MAKE) test-examples test-packages
	ATMIQ_BIN="$(STAGE)/bin/atmiq" $(SCRIPTS)/python-tests
	$(SCRIPTS)/with-postgres $(MAKE) test-on-postgres
endif

test-c:
	$(MAKE) -j2 -C ctests STAGE="$(STAGE)" BUILD="$(OUT)/ctests"

test-examples:
	$(CARGO) build --locked --examples
	$(SCRIPTS)/with-postgres packaging/tests/examples.sh "$(STAGE)" "$(TARGET)/debug/examples"

test-packages:
	packaging/tests/archives.sh "$(OUT)"

# Slow, and it needs root: the packages on a fresh Debian under systemd, and `cargo install`.
test-install: all
	$(SCRIPTS)/need debootstrap systemd-container dpkg-dev
	packaging/tests/machine.sh "$(OUT)" "$(TARGET)/debian-machine"
	packaging/tests/cargo-install.sh "$(TARGET)"

# Some of the same tests again, with the store that ATMIQ_TEST_STORE names.
test-on-postgres:
	$(CARGO) test --locked --test daemon -- crash:: command:: sequencer:: topics::publish \
		topics::query topics::queues messages::headers messages::unique_ids \
		--skip topics::crash --skip topics::command
	set -e; for program in participant transactions coordinator broker_clients; do \
		$(MAKE) -C ctests STAGE="$(STAGE)" BUILD="$(OUT)/ctests" ONLY=$$program; done

bench: stage
	python3 benches/compare --stage "$(STAGE)" $(BENCH_ARGS)

simulate:
	ATMIQ_SIM_FAULTS=$(FAULTS) ATMIQ_SIM_FIRST_SEED=$(SEED) ATMIQ_SIM_REPLAY=$(REPLAY) \
		$(CARGO) test --locked --profile $(PROFILE) --package atmiq-testing sim::tests::simulate -- --ignored --nocapture

lint:
	$(SCRIPTS)/need shellcheck pkg-config libpq-dev
	$(CARGO) fmt --all --check
	$(CARGO) fmt --check --manifest-path tests/fuzz/Cargo.toml
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) clippy --locked --package atmiq --no-default-features -- -D warnings
	RUSTDOCFLAGS="-D warnings" $(CARGO) doc --locked --package atmiq --no-deps
	$(CC) -fsyntax-only -Wall -Wextra -Werror -Iinclude $$(pkg-config --cflags libpq) \
		crates/capi/src/*.c crates/capi/pg/*.c packaging/*.c packaging/server/*.c
	shellcheck .ci/run $(SCRIPTS)/* packaging/compat/* packaging/debian/p* packaging/tests/* \
		examples/*.sh ctests/*.sh
	$(SCRIPTS)/check-reference
	$(SCRIPTS)/python-tests --lint
	rm -rf "$(TARGET)/include" && mkdir -p "$(TARGET)/include"
	$(CARGO) run --locked --quiet --package atmiq-headers -- "$(TARGET)/include"
	diff -ru include "$(TARGET)/include" || { echo "Run 'make headers'." >&2; exit 1; }

headers:
	$(CARGO) run --locked --quiet --package atmiq-headers -- include

clean:
	$(CARGO) clean
