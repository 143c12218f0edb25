/* What driver.c needs of a queue system. Each call blocks, and exits the process on failure. */
#include <stddef.h>

struct operation {
    const char *name;
    /* The call that is timed. */
    void (*call)(void);
    /* Unless it is NULL, this runs before each call, outside the call's latency. */
    void (*prepare)(void);
};

/* A driver defines these two. The list ends with a NULL name. */
extern const struct operation operations[];
void attach(void);

/* The body to send: bytes that do not compress. */
extern char *body;
extern size_t body_size;

/* The value of an environment variable that must be set. */
const char *setting(const char *name);

_Noreturn void fail(const char *call, const char *cause);

#define REQUIRE(condition, cause) ((condition) ? (void)0 : fail(#condition, (cause)))
