/* Backlogs of groups and headers. It is apart from native.c, which must also build for the baseline. */
#include <atmiq.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

#define CALL(call) REQUIRE((call) == ATMIQ_OK, atmiq_error())
#define DAY_MS 86400000

static struct atmiq_message wanted;

void attach(void)
{
    srandom((unsigned)getpid());
    CALL(atmiq_begin(0));
    CALL(atmiq_rollback());
}

static void fill_grouped(void)
{
    struct atmiq_message batch[depth];
    for (size_t i = 0; i < depth; i++)
        batch[i] = (struct atmiq_message){.data = body, .length = body_size, .group = "blocked"};
    CALL(atmiq_enqueue_batch("QSPACE", "BENCH", batch, depth, 0));
}

/* The group's first message waits a day for its next try, and the rest wait for that. */
static void block_group(void)
{
    CALL(atmiq_begin(0));
    CALL(atmiq_dequeue("QSPACE", "BENCH", &wanted, 0));
    CALL(atmiq_reject("QSPACE", "BENCH", wanted.id, "blocked", ATMIQ_RETRY_AFTER, DAY_MS));
    CALL(atmiq_rollback());
}

static struct atmiq_message with_header(struct atmiq_header *header, int64_t order)
{
    *header = (struct atmiq_header){.name = "order_id", .kind = ATMIQ_HEADER_INTEGER, .integer = order};
    return (struct atmiq_message){.data = body, .length = body_size, .headers = header, .header_count = 1};
}

static void fill_labelled(void)
{
    struct atmiq_header headers[depth];
    struct atmiq_message batch[depth];
    for (size_t i = 0; i < depth; i++)
        batch[i] = with_header(&headers[i], 1 + random());
    CALL(atmiq_enqueue_batch("QSPACE", "BENCH", batch, depth, 0));
}

static void add_with_header(void)
{
    static struct atmiq_header header;
    wanted = with_header(&header, 0);
    CALL(atmiq_enqueue("QSPACE", "BENCH", &wanted, 0));
}

static void take_by_header(void)
{
    struct atmiq_message message = {0};
    CALL(atmiq_dequeue_where("QSPACE", "BENCH", "order_id = 0", &message, 0));
    REQUIRE(memcmp(message.id, wanted.id, sizeof wanted.id) == 0, "another message came");
    expect_body(message.data, message.length);
    atmiq_free(message.data);
}

const struct operation operations[] = {
    {"fill-grouped", .call = fill_grouped},
    {"fill-labelled", .call = fill_labelled},
    {"block-group", .call = block_group},
    {"take-by-header", .call = take_by_header, .prepare = add_with_header},
    {0},
};
