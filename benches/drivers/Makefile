# benches/compare runs this, for the drivers that it needs.
PKG_CONFIG := PKG_CONFIG_PATH="$(STAGE)/lib/pkgconfig" pkg-config
CFLAGS := -O2 -Wall -Wextra -Werror

$(BUILD)/xatmi $(BUILD)/native: PACKAGE := atmiq
$(BUILD)/redis: PACKAGE := hiredis
$(BUILD)/postgresql: PACKAGE := libpq
$(BUILD)/rabbitmq: PACKAGE := librabbitmq

$(BUILD)/%: %.c driver.c driver.h
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -o $@ driver.c $< $(if $(PACKAGE),$(shell $(PKG_CONFIG) --cflags --libs $(PACKAGE))) -lm
