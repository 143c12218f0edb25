/* Standard XATMI calls only, so that it builds against other libraries too.
 * It uses the queue BENCH in the space QSPACE. */
#include <atmi.h>
#include <string.h>

#include "driver.h"

#define CALL(call) REQUIRE((call) != -1, tpstrerror(tperrno))

static char *buffer;

void attach(void)
{
    CALL(tpinit(NULL));
    REQUIRE((buffer = tpalloc("CARRAY", NULL, (long)body_size)), tpstrerror(tperrno));
    memcpy(buffer, body, body_size);
}

static void enqueue(void)
{
    TPQCTL ctl = {0};
    CALL(tpenqueue("QSPACE", "BENCH", &ctl, buffer, (long)body_size, 0));
}

static void enqueue_volatile(void)
{
    TPQCTL ctl = {.flags = TPQDELIVERYQOS, .delivery_qos = TPQQOSNONPERSISTENT};
    CALL(tpenqueue("QSPACE", "BENCH", &ctl, buffer, (long)body_size, 0));
}

static void dequeue(void)
{
    TPQCTL ctl = {0};
    long length = 0;
    CALL(tpdequeue("QSPACE", "BENCH", &ctl, &buffer, &length, 0));
    REQUIRE(length == (long)body_size, "the message has another size");
}

static void transaction(void)
{
    static int is_open;
    if (!is_open)
        CALL(tpopen());
    is_open = 1;
    CALL(tpbegin(60, 0));
    dequeue();
    enqueue();
    CALL(tpcommit(0));
}

const struct operation operations[] = {
    {"enqueue", enqueue, NULL},
    {"enqueue-volatile", enqueue_volatile, NULL},
    {"dequeue", dequeue, NULL},
    {"transaction", transaction, NULL},
    {0},
};
