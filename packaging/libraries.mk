# The libraries that are written in C. The root Makefile runs this, with LIB as their folder.
CFLAGS ?= -O2 -g
SHARED = $(CC) $(CFLAGS) $(LDFLAGS) -Wall -Wextra -Iinclude -shared -fPIC -pthread -o $@ \
	-Wl,-soname,$(@F),-z,defs,-z,nodelete
LIBPQ := $(shell pkg-config --cflags --libs libpq 2>/dev/null)

all: $(LIB)/libatmiq-server.a $(LIB)/libatmiq-endurox.so.1 $(if $(LIBPQ),$(LIB)/libatmiq-pg.so.1)
	@$(if $(LIBPQ),:,echo "Leaving out libatmiq-pg, which needs pkg-config and libpq-dev.")

# A member for each function, so that the linker takes only those that the program lacks.
$(LIB)/libatmiq-server.a: $(patsubst packaging/%.c,$(LIB)/%.o,$(wildcard packaging/server/*.c))
	$(AR) rcs $@ $^

$(LIB)/server/%.o: packaging/server/%.c
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -Wall -Wextra -Iinclude -fPIC -c -o $@ $<

$(LIB)/libatmiq-endurox.so.1: packaging/endurox-driver.c
	$(SHARED) $< -L$(LIB) -latmiq-embed -Wl,-rpath,'$$ORIGIN'

$(LIB)/libatmiq-pg.so.1: $(wildcard crates/capi/pg/*)
	$(SHARED) crates/capi/pg/*.c -Wl,--version-script=crates/capi/pg/exports.map $(LIBPQ)
