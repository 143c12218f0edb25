# benches/compare runs this, for the drivers that it needs.
PKG_CONFIG := PKG_CONFIG_PATH="$(STAGE)/lib/pkgconfig" pkg-config
CFLAGS := -O2 -Wall -Wextra -Werror
LIBRARIES = $(if $(PACKAGES),$(shell $(PKG_CONFIG) --cflags --libs $(PACKAGES))) -lm
HARNESS := $(BUILD)/driver.o $(BUILD)/bodies.o

$(addprefix $(BUILD)/,xatmi native topics broker ubf): PACKAGES := atmiq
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
