/* A quorum queue, through librabbitmq, at the loopback port in BENCH_ADDRESS. */
#include <amqp.h>
#include <amqp_tcp_socket.h>
#include <stdlib.h>

#include "driver.h"

#define CHANNEL 1
#define QUEUE amqp_cstring_bytes("bench")
#define CALL(call) REQUIRE((call) == AMQP_STATUS_OK, "the connection failed")
#define RPC(call) REQUIRE((call).reply_type == AMQP_RESPONSE_NORMAL, "the server refused")

static amqp_connection_state_t server;

void attach(void)
{
    amqp_socket_t *socket = amqp_tcp_socket_new(server = amqp_new_connection());
    CALL(amqp_socket_open(socket, "127.0.0.1", atoi(setting("BENCH_ADDRESS"))));
    RPC(amqp_login(server, "/", 0, AMQP_DEFAULT_FRAME_SIZE, 0, AMQP_SASL_METHOD_PLAIN, "bench",
                   setting("BENCH_PASSWORD")));
    amqp_table_entry_t type = {
        amqp_cstring_bytes("x-queue-type"),
        {.kind = AMQP_FIELD_KIND_UTF8, .value.bytes = amqp_cstring_bytes("quorum")},
    };
    REQUIRE(amqp_channel_open(server, CHANNEL), "the server refused");
    REQUIRE(amqp_queue_declare(server, CHANNEL, QUEUE, 0, 1, 0, 0, (amqp_table_t){1, &type}),
            "the server refused");
    REQUIRE(amqp_confirm_select(server, CHANNEL), "the server refused");
}

static void enqueue(void)
{
    amqp_basic_properties_t properties = {
        ._flags = AMQP_BASIC_DELIVERY_MODE_FLAG,
        .delivery_mode = AMQP_DELIVERY_PERSISTENT,
    };
    amqp_method_t confirm;
    CALL(amqp_basic_publish(server, CHANNEL, amqp_empty_bytes, QUEUE, 1, 0, &properties,
                            (amqp_bytes_t){body_size, body}));
    CALL(amqp_simple_wait_method(server, CHANNEL, AMQP_BASIC_ACK_METHOD, &confirm));
    amqp_maybe_release_buffers(server);
}

/* AMQP never confirms an ack. A get that needs none is answered once the queue has logged it. */
static void dequeue(void)
{
    amqp_message_t message;
    amqp_rpc_reply_t got = amqp_basic_get(server, CHANNEL, QUEUE, 1);
    RPC(got);
    REQUIRE(got.reply.id == AMQP_BASIC_GET_OK_METHOD, "the queue is empty");
    RPC(amqp_read_message(server, CHANNEL, &message, 0));
    expect_body(message.body.bytes, message.body.len);
    amqp_destroy_message(&message);
    amqp_maybe_release_buffers(server);
}

static void clear(void)
{
    REQUIRE(amqp_queue_purge(server, CHANNEL, QUEUE), "the server refused");
}

static void length(void)
{
    amqp_queue_declare_ok_t *queue = amqp_queue_declare(server, CHANNEL, QUEUE, 1, 0, 0, 0, amqp_empty_table);
    REQUIRE(queue, "the server refused");
    expect_length(queue->message_count);
}

const struct operation operations[] = {
    {"enqueue", .call = enqueue},
    {"dequeue", .call = dequeue},
    {"clear", .call = clear},
    {"length", .call = length},
    {0},
};
