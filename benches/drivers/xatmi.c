/* Standard XATMI calls only, so that it builds against other libraries too. It uses the service ECHO,
 * and in the space QSPACE the queues BENCH, REPLIES and REQUESTS, which is automatic. */
#include <atmi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

#define CALL(call) REQUIRE((call) != -1, tpstrerror(tperrno))

static char *sent, *received;
static long length;

void attach(void)
{
    CALL(tpinit(NULL));
    REQUIRE((sent = tpalloc("CARRAY", NULL, (long)body_size)), tpstrerror(tperrno));
    REQUIRE((received = tpalloc("CARRAY", NULL, (long)body_size)), tpstrerror(tperrno));
    memcpy(sent, body, body_size);
}

/* Spoils the buffer afterwards, so that a call which leaves it alone cannot pass. */
static void check_received(void)
{
    expect_body(received, (size_t)length);
    received[0] = (char)~body[0];
}

static void enqueue(void)
{
    TPQCTL ctl = {0};
    CALL(tpenqueue("QSPACE", "BENCH", &ctl, sent, (long)body_size, 0));
}

static void enqueue_volatile(void)
{
    TPQCTL ctl = {.flags = TPQDELIVERYQOS, .delivery_qos = TPQQOSNONPERSISTENT};
    CALL(tpenqueue("QSPACE", "BENCH", &ctl, sent, (long)body_size, 0));
}

static void dequeue(void)
{
    TPQCTL ctl = {0};
    CALL(tpdequeue("QSPACE", "BENCH", &ctl, &received, &length, 0));
    check_received();
}

static void open_resources(void)
{
    CALL(tpopen());
}

static void transaction(void)
{
    CALL(tpbegin(60, 0));
    dequeue();
    enqueue();
    CALL(tpcommit(0));
}

static void call(void)
{
    CALL(tpcall("ECHO", sent, (long)body_size, &received, &length, 0));
    check_received();
}

static void call_many(void)
{
    for (size_t i = 0; i < depth; i++)
        CALL(tpacall("ECHO", sent, (long)body_size, 0));
    for (size_t i = 0; i < depth; i++) {
        int descriptor = 0;
        CALL(tpgetrply(&descriptor, &received, &length, TPGETANY));
        check_received();
    }
}

static void request_and_reply(void)
{
    static long number;
    TPQCTL request = {.flags = TPQCORRID | TPQREPLYQ, .replyqueue = "REPLIES"};
    TPQCTL reply = {.flags = TPQGETBYCORRID | TPQWAIT};
    snprintf(request.corrid, sizeof request.corrid, "%d %ld", getpid(), ++number);
    memcpy(reply.corrid, request.corrid, sizeof reply.corrid);
    CALL(tpenqueue("QSPACE", "REQUESTS", &request, sent, (long)body_size, 0));
    CALL(tpdequeue("QSPACE", "REPLIES", &reply, &received, &length, 0));
    check_received();
}

const struct operation operations[] = {
    {"enqueue", .call = enqueue},
    {"enqueue-volatile", .call = enqueue_volatile},
    {"dequeue", .call = dequeue},
    {"transaction", .call = transaction, .start = open_resources},
    {"call", .call = call},
    {"call-many", .call = call_many},
    {"request-and-reply", .call = request_and_reply},
    {0},
};
