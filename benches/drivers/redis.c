/* A Redis list or stream, through hiredis, at the socket named by BENCH_ADDRESS. */
#include <hiredis/hiredis.h>

#include "driver.h"

static redisContext *redis;

void attach(void)
{
    REQUIRE((redis = redisConnectUnix(setting("BENCH_ADDRESS"))), "out of memory");
    REQUIRE(!redis->err, redis->errstr);
}

/* The reply lasts until the next. */
static const redisReply *receive(int type)
{
    static redisReply *reply;
    freeReplyObject(reply);
    REQUIRE(redisGetReply(redis, (void **)&reply) == REDIS_OK, redis->errstr);
    REQUIRE(reply->type == type, reply->str ? reply->str : "another kind of reply came");
    return reply;
}

static void enqueue(void)
{
    redisAppendCommandArgv(redis, 3, (const char *[]){"RPUSH", "queue", body}, (size_t[]){5, 5, body_size});
    receive(REDIS_REPLY_INTEGER);
}

static void dequeue(void)
{
    redisAppendCommandArgv(redis, 2, (const char *[]){"LPOP", "queue"}, NULL);
    const redisReply *reply = receive(REDIS_REPLY_STRING);
    expect_body(reply->str, reply->len);
}

static void publish(void)
{
    const char *words[] = {"XADD", "topic", "*", "d", body};
    const size_t lengths[] = {4, 5, 1, 1, body_size};
    for (size_t i = 0; i < depth; i++)
        redisAppendCommandArgv(redis, 5, words, lengths);
    for (size_t i = 0; i < depth; i++)
        receive(REDIS_REPLY_STRING);
}

static void length(void)
{
    redisAppendCommandArgv(redis, 2, (const char *[]){"LLEN", "queue"}, NULL);
    expect_length(receive(REDIS_REPLY_INTEGER)->integer);
}

const struct operation operations[] = {
    {"enqueue", .call = enqueue},
    {"dequeue", .call = dequeue},
    {"publish", .call = publish},
    {"length", .call = length},
    {0},
};
