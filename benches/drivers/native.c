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

static void fill_with(uint32_t options, int64_t delay)
{
    for (size_t i = 0; i < depth; i++)
        batch[i] = new_message(options, delay);
    CALL(atmiq_enqueue_batch("QSPACE", "BENCH", batch, depth, 0));
}

static void fill_plain(void)
{
    fill_with(0, 0);
}

static void fill_correlated(void)
{
    fill_with(ATMIQ_HAS_CORRID, 0);
}

static void fill_delayed(void)
{
    fill_with(ATMIQ_HAS_CORRID, DAY_MS);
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

static void take(unsigned flags)
{
    struct atmiq_message message = wanted;
    CALL(atmiq_dequeue("QSPACE", "BENCH", &message, flags));
    REQUIRE(!flags || memcmp(message.id, wanted.id, sizeof wanted.id) == 0, "another message came");
    expect_body(message.data, message.length);
    atmiq_free(message.data);
}

static void take_next(void)
{
    take(0);
}

static void take_by_corrid(void)
{
    take(ATMIQ_BY_CORRID);
}

static void take_by_id(void)
{
    take(ATMIQ_BY_ID);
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
    {"dequeue-batch", .call = dequeue_batch},
    {"sequence", .call = sequence},
    {"take-next", .call = take_next, .prepare = add_to_tail},
    {"take-by-corrid", .call = take_by_corrid, .prepare = add_to_tail},
    {"take-by-id", .call = take_by_id, .prepare = add_to_tail},
    {0},
};
