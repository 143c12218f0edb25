/* A Redis list or stream, through hiredis, at the socket named by BENCH_ADDRESS. */
#include <hiredis/hiredis.h>
#include <stdlib.h>

#include "driver.h"

static redisContext *redis;
static long depth;

void attach(void)
{
    depth = atol(setting("BENCH_DEPTH"));
    REQUIRE((redis = redisConnectUnix(setting("BENCH_ADDRESS"))), "out of memory");
    REQUIRE(!redis->err, redis->errstr);
}

/* Gives the length of the reply's string. */
static size_t receive(int type)
{
    redisReply *reply;
    REQUIRE(redisGetReply(redis, (void **)&reply) == REDIS_OK, redis->errstr);
    REQUIRE(reply->type == type, reply->str ? reply->str : "another kind of reply came");
    size_t length = reply->len;
    freeReplyObject(reply);
    return length;
}

static void enqueue(void)
{
    redisAppendCommandArgv(redis, 3, (const char *[]){"RPUSH", "queue", body}, (size_t[]){5, 5, body_size});
    receive(REDIS_REPLY_INTEGER);
}

static void dequeue(void)
{
    redisAppendCommandArgv(redis, 2, (const char *[]){"LPOP", "queue"}, NULL);
    REQUIRE(receive(REDIS_REPLY_STRING) == body_size, "the message has another size");
}

static void publish(void)
{
    const char *words[] = {"XADD", "topic", "*", "d", body};
    const size_t lengths[] = {4, 5, 1, 1, body_size};
    for (long i = 0; i < depth; i++)
        redisAppendCommandArgv(redis, 5, words, lengths);
    for (long i = 0; i < depth; i++)
        receive(REDIS_REPLY_STRING);
}

const struct operation operations[] = {
    {"enqueue", enqueue, NULL},
    {"dequeue", dequeue, NULL},
    {"publish", publish, NULL},
    {0},
};
