# benches/compare runs this, for the drivers that it needs.
PKG_CONFIG := PKG_CONFIG_PATH="$(STAGE)/lib/pkgconfig" pkg-config
CARGO ?= cargo
CFLAGS := -O2 -Wall -Wextra -Werror
LIBRARIES = $(if $(PACKAGES),$(shell $(PKG_CONFIG) --cflags --libs $(PACKAGES))) -lm
HARNESS := $(BUILD)/driver.o $(BUILD)/bodies.o

$(addprefix $(BUILD)/,xatmi native selection topics broker ubf): PACKAGES := atmiq
$(BUILD)/echo_server: PACKAGES := atmiq-server
$(BUILD)/database_server: PACKAGES := atmiq-server atmiq-pg
$(BUILD)/redis: PACKAGES := hiredis
$(BUILD)/postgresql: PACKAGES := libpq
$(BUILD)/rabbitmq: PACKAGES := librabbitmq

$(HARNESS): $(BUILD)/%.o: %.c driver.h
	$(CC) $(CFLAGS) -c -o $@ $<

$(BUILD)/%_server: %_server.c
	$(CC) $(CFLAGS) -o $@ $^ $(LIBRARIES)

$(BUILD)/%: %.c $(HARNESS)
	$(CC) $(CFLAGS) -o $@ $^ $(LIBRARIES)

# This one has the client of the source tree, not that of STAGE.
$(BUILD)/rust: $(HARNESS)
	cd ../.. && $(CARGO) build --quiet --locked --release --package atmiq-bench-driver && \
		$(CC) -o $@ $^ "$${CARGO_TARGET_DIR:-target}/release/libatmiq_bench_driver.a" -pthread -ldl -lm
