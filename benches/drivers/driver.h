/* What driver.c needs of a queue system. Each call blocks, and exits the process on failure. */
#include <stddef.h>

/* Only `call` is needed. */
struct operation {
    const char *name;
    /* The call that is timed. */
    void (*call)(void);
    /* Runs before each call, outside the call's latency. */
    void (*prepare)(void);
    /* Each process runs these once, before and after all that is timed. */
    void (*start)(void);
    void (*finish)(void);
};

/* A driver defines these two. The list ends with a NULL name. */
extern const struct operation operations[];
void attach(void);

/* How many messages a call handles, where it handles several. */
extern size_t depth;

/* Fails unless a queue's length is `depth`. */
void expect_length(long length);

/* The value of an environment variable that must be set. */
const char *setting(const char *name);

_Noreturn void fail(const char *call, const char *cause);

#define REQUIRE(condition, cause) ((condition) ? (void)0 : fail(#condition, (cause)))

/* The rest is in bodies.c. The body to send does not compress, and is the same in every run. */
extern char *body;
extern size_t body_size;
void make_body(size_t size);

/* Fails unless these bytes are the body. */
void expect_body(const void *data, size_t length);

/* These give texts of `body_size` bytes, which last until the next. */
const char *json_record(long id);
const char *hl7_message(long number);
