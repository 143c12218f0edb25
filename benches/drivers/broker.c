/* Events of the type in bench.adl, which the client `reader` subscribes to. One process reads at a time. */
#include <aweb.h>
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

#define TYPE "Bench::Event"
#define PATIENCE_MS 60000

static BrokerClient client;
static BrokerError error;
static size_t dispatched;

#define CALL(call) REQUIRE((error = (call)) == AW_NO_ERROR, awErrorToCompleteString(error))

void attach(void)
{
}

static void open_client(const char *id)
{
    CALL(awNewOrReconnectBrokerClient(NULL, NULL, id, "default", "bench", NULL, &client));
}

static void open_publisher(void)
{
    CALL(awNewBrokerClient(NULL, NULL, NULL, "default", "bench", NULL, &client));
}

static void close_publisher(void)
{
    CALL(awDestroyClient(client));
}

static void open_reader(void)
{
    open_client("reader");
}

static void close_reader(void)
{
    CALL(awAcknowledge(client, 0));
    CALL(awDisconnectClient(client));
}

static void subscribe(void)
{
    CALL(awNewSubscription(client, TYPE, NULL));
}

static void publish(void)
{
    BrokerEvent events[depth];
    for (size_t i = 0; i < depth; i++) {
        CALL(awNewBrokerEvent(client, TYPE, &events[i]));
        CALL(awSetByteSeqField(events[i], "body", 0, 0, (int)body_size, body));
    }
    CALL(depth == 1 ? awPublishEvent(client, events[0]) : awPublishEvents(client, (int)depth, events));
    for (size_t i = 0; i < depth; i++)
        CALL(awDeleteEvent(events[i]));
}

static void check(BrokerEvent event)
{
    int length;
    char *data;
    CALL(awGetByteSeqField(event, "body", 0, (int)body_size + 1, &length, &data));
    expect_body(data, (size_t)length);
    free(data);
}

/* A get also acknowledges the one before, which is its sync. */
static void get(void)
{
    BrokerEvent event;
    CALL(awGetEvent(client, PATIENCE_MS, &event));
    check(event);
    CALL(awDeleteEvent(event));
}

static void get_batch(void)
{
    for (int left = (int)depth, count; left > 0; left -= count) {
        BrokerEvent *events;
        CALL(awGetEvents(client, left, PATIENCE_MS, &count, &events));
        for (int i = 0; i < count; i++) {
            check(events[i]);
            CALL(awDeleteEvent(events[i]));
        }
        free(events);
    }
}

static BrokerBoolean on_event(BrokerClient from, BrokerEvent event, void *data)
{
    (void)from;
    (void)data;
    check(event);
    dispatched++;
    return 1;
}

/* Three more clients have callbacks, and get nothing. */
static void register_callbacks(void)
{
    for (const char *const *id = (const char *const[]){"first", "second", "third", "reader", NULL}; *id; id++) {
        open_client(*id);
        CALL(awRegisterCallback(client, on_event, NULL));
    }
}

static void dispatch(void)
{
    size_t before = dispatched;
    CALL(awDispatch(AW_INFINITE));
    REQUIRE(dispatched == before + 1, "the callback did not run once");
}

const struct operation operations[] = {
    {"subscribe", .call = subscribe, .start = open_reader, .finish = close_reader},
    {"publish", .call = publish, .start = open_publisher, .finish = close_publisher},
    {"get", .call = get, .start = open_reader, .finish = close_reader},
    {"get-batch", .call = get_batch, .start = open_reader, .finish = close_reader},
    {"dispatch", .call = dispatch, .start = register_callbacks, .finish = close_reader},
    {0},
};
