/* beanstalkd's text protocol, at the socket named by BENCH_ADDRESS. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>

#include "driver.h"

static int server;
static FILE *replies;
static char *job;

void attach(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", setting("BENCH_ADDRESS"));
    REQUIRE((server = socket(AF_UNIX, SOCK_STREAM, 0)) >= 0, strerror(errno));
    REQUIRE(connect(server, (struct sockaddr *)&address, sizeof address) == 0, strerror(errno));
    REQUIRE((replies = fdopen(server, "r")) && (job = malloc(body_size + 2)), strerror(errno));
}

/* Gives what follows `word` in the next reply. */
static const char *expect(const char *word)
{
    static char line[128];
    REQUIRE(fgets(line, sizeof line, replies), "the server has gone");
    REQUIRE(strncmp(line, word, strlen(word)) == 0, line);
    return line + strlen(word);
}

static void enqueue(void)
{
    char command[64];
    size_t length = (size_t)snprintf(command, sizeof command, "put 0 0 60 %zu\r\n", body_size);
    struct iovec parts[] = {{command, length}, {body, body_size}, {"\r\n", 2}};
    REQUIRE(writev(server, parts, 3) == (ssize_t)(length + body_size + 2), strerror(errno));
    expect("INSERTED");
}

/* Only the delete is logged, so the two commands cost one sync. */
static void dequeue(void)
{
    unsigned long id;
    size_t size;
    REQUIRE(dprintf(server, "reserve-with-timeout 0\r\n") > 0, strerror(errno));
    REQUIRE(sscanf(expect("RESERVED"), "%lu %zu", &id, &size) == 2, "the reply is malformed");
    REQUIRE(size == body_size && fread(job, size + 2, 1, replies) == 1, "the message has another size");
    expect_body(job, size);
    REQUIRE(dprintf(server, "delete %lu\r\n", id) > 0, strerror(errno));
    expect("DELETED");
}

static void length(void)
{
    REQUIRE(dprintf(server, "stats-tube default\r\n") > 0, strerror(errno));
    expect("OK");
    expect("---");
    expect("name:");
    expect("current-jobs-urgent:");
    expect_length(atol(expect("current-jobs-ready:")));
}

const struct operation operations[] = {
    {"enqueue", .call = enqueue},
    {"dequeue", .call = dequeue},
    {"length", .call = length},
    {0},
};
