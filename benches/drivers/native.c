/* Queue calls that need atmiq.h: batches, probing a backlog, and feeding the sequencer `bench`. */
#include <atmiq.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

#define CALL(call) REQUIRE((call) == ATMIQ_OK, atmiq_error())
#define DAY_MS 86400000

static struct atmiq_message *batch;
static struct atmiq_message wanted;

void attach(void)
{
    REQUIRE((batch = calloc(depth, sizeof *batch)), "out of memory");
    srandom((unsigned)getpid());
    CALL(atmiq_begin(0));
    CALL(atmiq_rollback());
}

/* Correlation ids are random, which is the worst case for an index. */
static struct atmiq_message new_message(uint32_t options, int64_t delay)
{
    struct atmiq_message message = {.data = body, .length = body_size, .options = options, .delay = delay};
    for (size_t at = 0; at < sizeof message.corrid; at += sizeof(int32_t))
        memcpy(message.corrid + at, &(int32_t){(int32_t)random()}, sizeof(int32_t));
    return message;
}

static void fill_with(uint32_t options, int64_t delay, const char *group)
{
    for (size_t i = 0; i < depth; i++) {
        batch[i] = new_message(options, delay);
        batch[i].group = group;
    }
    CALL(atmiq_enqueue_batch("QSPACE", "BENCH", batch, depth, 0));
}

static void fill_plain(void)
{
    fill_with(0, 0, NULL);
}

static void fill_correlated(void)
{
    fill_with(ATMIQ_HAS_CORRID, 0, NULL);
}

static void fill_delayed(void)
{
    fill_with(ATMIQ_HAS_CORRID, DAY_MS, NULL);
}

static void fill_grouped(void)
{
    fill_with(0, 0, "blocked");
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
    for (size_t i = 0; i < depth; i++)
        batch[i] = with_header(&headers[i], 1 + random());
    CALL(atmiq_enqueue_batch("QSPACE", "BENCH", batch, depth, 0));
}

static void dequeue_batch(void)
{
    for (size_t left = depth, count; left > 0; left -= count) {
        CALL(atmiq_dequeue_batch("QSPACE", "BENCH", batch, left, 0, &count, 0));
        for (size_t i = 0; i < count; i++) {
            expect_body(batch[i].data, batch[i].length);
            atmiq_free(batch[i].data);
        }
    }
}

/* One message goes in for each that is taken, so the backlog keeps its depth. */
static void add_to_tail(void)
{
    wanted = new_message(ATMIQ_HAS_CORRID, 0);
    CALL(atmiq_enqueue("QSPACE", "BENCH", &wanted, 0));
}

static void add_with_header(void)
{
    static struct atmiq_header header;
    wanted = with_header(&header, 0);
    CALL(atmiq_enqueue("QSPACE", "BENCH", &wanted, 0));
}

static void take(unsigned flags, const char *filter)
{
    struct atmiq_message message = wanted;
    CALL(atmiq_dequeue_where("QSPACE", "BENCH", filter, &message, flags));
    REQUIRE(!(flags || filter) || memcmp(message.id, wanted.id, sizeof wanted.id) == 0, "another message came");
    expect_body(message.data, message.length);
    atmiq_free(message.data);
}

static void take_next(void)
{
    take(0, NULL);
}

static void take_by_corrid(void)
{
    take(ATMIQ_BY_CORRID, NULL);
}

static void take_by_id(void)
{
    take(ATMIQ_BY_ID, NULL);
}

static void take_by_header(void)
{
    take(0, "order_id = 0");
}

static void sequence(void)
{
    static long number;
    struct atmiq_message message = {.data = (void *)hl7_message(++number), .length = body_size};
    CALL(atmiq_enqueue("SEQUENCER", "bench", &message, 0));
}

const struct operation operations[] = {
    {"fill-plain", .call = fill_plain},
    {"fill-correlated", .call = fill_correlated},
    {"fill-delayed", .call = fill_delayed},
    {"fill-grouped", .call = fill_grouped},
    {"fill-labelled", .call = fill_labelled},
    {"block-group", .call = block_group},
    {"dequeue-batch", .call = dequeue_batch},
    {"sequence", .call = sequence},
    {"take-next", .call = take_next, .prepare = add_to_tail},
    {"take-by-corrid", .call = take_by_corrid, .prepare = add_to_tail},
    {"take-by-id", .call = take_by_id, .prepare = add_to_tail},
    {"take-by-header", .call = take_by_header, .prepare = add_with_header},
    {0},
};
