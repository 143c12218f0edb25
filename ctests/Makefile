# Run through `make test` in the project's root. Each program is built against the installed
# headers twice: with the shared library under AddressSanitizer, and with the static one.
PKG_CONFIG := PKG_CONFIG_PATH="$(STAGE)/lib/pkgconfig" pkg-config
CFLAGS := -g -O1 -Wall -Wextra -Werror -D_GNU_SOURCE -pthread $(shell $(PKG_CONFIG) --cflags atmiq)
SHARED := $(shell $(PKG_CONFIG) --libs atmiq)
STATIC := $(STAGE)/lib/libatmiq.a -ldl -lm -lrt
HARNESS := $(wildcard harness/*.c)
INPUTS := $(HARNESS) $(wildcard harness/*.h) $(STAGE)/lib/libatmiq.a $(wildcard $(STAGE)/include/atmiq/*.h)

# Valgrind sees inside the library too, but is too slow for tests that race a clock.
UNDER_VALGRIND := arguments buffers contexts tuxedo ubf ubf_fml ubf_tuxedo
# A sanitizer has too little room for many processes, and takes too much under a memory cap.
PLAIN := crowd oversize
# One for each family of calls runs again with its clients on the network.
OVER_TLS := transactions services participant topics events broker
SANITIZED := $(filter-out $(PLAIN),$(basename $(wildcard *.c)))

export ATMIQ_BIN := $(STAGE)/bin/atmiq
export TEST_STAGE := $(STAGE)
export TEST_APPLICATIONS := $(abspath applications)
export TEST_BUILD := $(BUILD)
export EXAMPLES := $(abspath ../examples)
export PG_BINDIR := $(lastword $(shell pg_config --bindir) $(sort $(wildcard /usr/lib/postgresql/*/bin)))
export ASAN_OPTIONS := allocator_may_return_null=1

WITH_POSTGRESQL := $(shell $(PKG_CONFIG) --cflags --libs atmiq-pg)
ON_POSTGRESQL := postgresql exactly_once database_order database_services database_roles database_topics
$(ON_POSTGRESQL:%=$(BUILD)/asan/%) $(BUILD)/bank: SHARED += $(WITH_POSTGRESQL)
$(BUILD)/asan/berkeley: SHARED += -ldb-5.3
$(BUILD)/asan/embedded: SHARED := $(shell $(PKG_CONFIG) --libs atmiq-embed) -Wl,--disable-new-dtags
$(BUILD)/asan/tuxedo $(BUILD)/static/tuxedo: CFLAGS += $(shell $(PKG_CONFIG) --cflags atmiq-tuxedo)
# libatmiq plays the old product here. It has the atmiq_ calls too, so it must come second.
$(BUILD)/mover: SHARED := $(shell $(PKG_CONFIG) --libs atmiq-embed) $(SHARED)
$(BUILD)/pausing.so: LIBRARIES := $(WITH_POSTGRESQL)
# As strict as a vendor's library may be: it loads only where ax_reg is there.
$(BUILD)/scripted.so: LIBRARIES := -Wl,-z,now
HELPERS := $(patsubst libraries/%.c,$(BUILD)/%.so,$(wildcard libraries/*.c)) $(BUILD)/bank $(BUILD)/mover $(BUILD)/subscriber $(BUILD)/adapter

.DEFAULT_GOAL := check
# `make test ONLY="coordinator votes"` runs one program's tests, or those of them that match.
ifdef ONLY
.DEFAULT_GOAL := only
KIND := $(if $(filter $(firstword $(ONLY)),$(PLAIN)),static,asan)
only: $(HELPERS) $(BUILD)/$(KIND)/$(firstword $(ONLY))
	@$(BUILD)/$(KIND)/$(ONLY)
endif

.PHONY: check only
check: $(HELPERS)
check: $(SANITIZED:%=$(BUILD)/asan/%) $(UNDER_VALGRIND:%=$(BUILD)/static/%) $(PLAIN:%=$(BUILD)/static/%)
	./installation.sh "$(STAGE)"
	@set -e; for program in $(SANITIZED); do $(BUILD)/asan/$$program; done
	set -e; for program in $(OVER_TLS); do TEST_OVER_TLS=1 $(BUILD)/asan/$$program; done
	set -e; for program in $(UNDER_VALGRIND); do \
		valgrind -q --error-exitcode=1 --leak-check=full --errors-for-leak-kinds=definite \
			--show-leak-kinds=definite $(BUILD)/static/$$program; done
	set -e; for program in $(PLAIN); do $(BUILD)/static/$$program; done

$(BUILD)/asan/%: %.c $(INPUTS)
	@mkdir -p $(@D)
	@$(CC) $(CFLAGS) -fsanitize=address,undefined -fno-sanitize-recover=all -o $@ $< $(HARNESS) $(SHARED)

$(BUILD)/static/%: %.c $(INPUTS)
	@mkdir -p $(@D)
	@$(CC) $(CFLAGS) -o $@ $< $(HARNESS) $(STATIC)

$(BUILD)/%.so: libraries/%.c $(INPUTS)
	@mkdir -p $(@D)
	@$(CC) $(CFLAGS) -shared -fPIC -o $@ $< $(LIBRARIES)

$(BUILD)/%: ../examples/%.c $(INPUTS)
	@mkdir -p $(@D)
	@$(CC) $(CFLAGS) -o $@ $< $(SHARED)
