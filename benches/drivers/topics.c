/* The topic `bench`, and the topic `records`, which is keyed by /id and has `depth` records. */
#include <atmiq.h>
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

#define CALL(call) REQUIRE((call) == ATMIQ_OK, atmiq_error())
#define PATIENCE_MS 60000

static struct atmiq_stream *stream;

void attach(void)
{
    CALL(atmiq_stream_open(NULL, &stream));
}

static struct atmiq_event next_event(void)
{
    struct atmiq_event event;
    CALL(atmiq_stream_next(stream, &event, PATIENCE_MS));
    REQUIRE(event.status == ATMIQ_OK, event.reason);
    return event;
}

static struct atmiq_publication record(size_t id)
{
    return (struct atmiq_publication){"records", json_record((long)id), body_size, .buffer_type = "JSON"};
}

static struct atmiq_publication plain(size_t id)
{
    (void)id;
    return (struct atmiq_publication){.topic = "bench", .data = body, .length = body_size};
}

static void publish_each(struct atmiq_publication (*make)(size_t))
{
    uint64_t first;
    CALL(atmiq_stream_next_sequence(stream, &first));
    for (size_t id = 0; id < depth; id++) {
        struct atmiq_publication publication = make(id);
        CALL(atmiq_stream_publish(stream, &publication, ATMIQ_ACK_PERSISTED, NULL));
    }
    while (next_event().sequence < first + depth - 1)
        continue;
}

static void publish(void)
{
    publish_each(plain);
}

static void publish_records(void)
{
    publish_each(record);
}

static void publish_one(void)
{
    struct atmiq_publication publication = plain(0);
    CALL(atmiq_publish(&publication, 0));
}

/* Reads up to the `completed` ack. */
static void expect_messages(size_t count)
{
    size_t seen = 0;
    for (struct atmiq_event event; (event = next_event()).kind != ATMIQ_EVENT_ACK;)
        seen += event.kind == ATMIQ_EVENT_MESSAGE && event.length == body_size;
    REQUIRE(seen == count, "another number of messages came");
}

/* The log of `records` has `depth` entries. */
static void replay(void)
{
    struct atmiq_subscription all = {.id = "replay", .topic = "records", .start = ATMIQ_FROM_EPOCH};
    CALL(atmiq_stream_subscribe(stream, &all, ATMIQ_ACK_COMPLETED, NULL));
    expect_messages(depth);
    CALL(atmiq_stream_unsubscribe(stream, all.id, 0, NULL));
}

static void query(struct atmiq_subscription what, size_t count)
{
    what.id = "query";
    what.topic = "records";
    CALL(atmiq_stream_query(stream, &what, ATMIQ_ACK_COMPLETED, NULL));
    expect_messages(count);
}

static void query_all(void)
{
    query((struct atmiq_subscription){0}, depth);
}

static void query_ordered(void)
{
    query((struct atmiq_subscription){.order_by = "/id DESC"}, depth);
}

static void query_by_key(void)
{
    char key[32];
    snprintf(key, sizeof key, "%09ld", random() % (long)depth);
    query((struct atmiq_subscription){.keys = (const char *[]){key}, .key_count = 1}, 1);
}

static void query_by_filter(void)
{
    char filter[48];
    snprintf(filter, sizeof filter, "/id = '%09ld'", random() % (long)depth);
    query((struct atmiq_subscription){.filter = filter}, 1);
}

const struct operation operations[] = {
    {"publish", .call = publish},
    {"publish-records", .call = publish_records},
    {"publish-one", .call = publish_one},
    {"replay", .call = replay},
    {"query-all", .call = query_all},
    {"query-ordered", .call = query_ordered},
    {"query-by-key", .call = query_by_key},
    {"query-by-filter", .call = query_by_filter},
    {0},
};
