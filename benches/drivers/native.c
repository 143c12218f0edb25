/* What needs atmiq.h: pipelined publishes, and building and probing a backlog. */
#include <atmiq.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

#define CALL(call) REQUIRE((call) == ATMIQ_OK, atmiq_error())
#define DAY_MS 86400000

/* How many messages one call of `publish` or of a fill sends. */
static size_t depth;
static struct atmiq_message *batch;
static struct atmiq_message wanted;

void attach(void)
{
    depth = (size_t)atol(setting("BENCH_DEPTH"));
    REQUIRE((batch = calloc(depth, sizeof *batch)), "out of memory");
    srandom((unsigned)getpid());
    CALL(atmiq_begin(0));
    CALL(atmiq_rollback());
}

static void publish(void)
{
    static struct atmiq_stream *stream;
    if (!stream)
        CALL(atmiq_stream_open(NULL, &stream));
    struct atmiq_publication publication = {.topic = "bench", .data = body, .length = body_size};
    uint64_t first;
    CALL(atmiq_stream_next_sequence(stream, &first));
    for (size_t i = 0; i < depth; i++)
        CALL(atmiq_stream_publish(stream, &publication, ATMIQ_ACK_PERSISTED, NULL));
    for (struct atmiq_event ack = {0}; ack.sequence < first + depth - 1;) {
        CALL(atmiq_stream_next(stream, &ack, 60000));
        REQUIRE(ack.ack == ATMIQ_ACK_PERSISTED && ack.status == ATMIQ_OK, ack.reason);
    }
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

const struct operation operations[] = {
    {"publish", publish, NULL},
    {"fill-plain", fill_plain, NULL},
    {"fill-correlated", fill_correlated, NULL},
    {"fill-delayed", fill_delayed, NULL},
    {"take-next", take_next, add_to_tail},
    {"take-by-corrid", take_by_corrid, add_to_tail},
    {"take-by-id", take_by_id, add_to_tail},
    {0},
};
