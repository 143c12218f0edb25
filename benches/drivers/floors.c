/* What the machine can do with no queue system in the way. BENCH_ADDRESS is a file to make. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <mqueue.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "driver.h"

#define CALL(condition) REQUIRE(condition, strerror(errno))
#define NOTICE_SIZE 8

static int file, sockets[2];
static mqd_t there, back;
static char notice[NOTICE_SIZE], *copy;

void attach(void)
{
    CALL((copy = malloc(body_size)));
}

static void append(void)
{
    CALL(write(file, body, body_size) == (ssize_t)body_size && fdatasync(file) == 0);
}

static void overwrite(void)
{
    CALL(pwrite(file, body, body_size, 0) == (ssize_t)body_size && fdatasync(file) == 0);
}

static void make_file(void)
{
    CALL((file = open(setting("BENCH_ADDRESS"), O_WRONLY | O_CREAT | O_TRUNC, 0600)) >= 0);
    append();
}

/* A backlog takes new blocks in each round. Some disks write those more slowly than used ones. */
static void reopen_file(void)
{
    char path[4096];
    snprintf(path, sizeof path, "%s-grown", setting("BENCH_ADDRESS"));
    CALL((file = open(path, O_WRONLY | O_CREAT | O_APPEND, 0600)) >= 0);
}

/* The next system's first sync would otherwise pay for freeing the blocks. */
static void empty_file(void)
{
    CALL(ftruncate(file, 0) == 0 && fsync(file) == 0);
}

/* Keeps this process on the first or the last of its cores. */
static void pin(int to_last)
{
    cpu_set_t cores;
    CALL(sched_getaffinity(0, sizeof cores, &cores) == 0);
    for (int step = 0; CPU_COUNT(&cores) > 1; step++)
        CPU_CLR(to_last ? step : CPU_SETSIZE - 1 - step, &cores);
    CALL(sched_setaffinity(0, sizeof cores, &cores) == 0);
}

/* Two processes that share a core never wake one, and are several times as quick. The scheduler
 * would choose between the two cases anew in each round. */
static void start_echo(void (*echo)(void))
{
    pid_t child = fork();
    CALL(child >= 0);
    pin(child == 0);
    if (child > 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (;;)
        echo();
}

static mqd_t new_queue(void)
{
    char name[32];
    snprintf(name, sizeof name, "/atmiq-floor-%d", getpid());
    struct mq_attr shape = {.mq_maxmsg = 1, .mq_msgsize = NOTICE_SIZE};
    mqd_t queue = mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0600, &shape);
    CALL(queue != -1 && mq_unlink(name) == 0);
    return queue;
}

static void round_trip(void)
{
    CALL(mq_send(there, notice, sizeof notice, 0) == 0);
    CALL(mq_receive(back, notice, sizeof notice, NULL) == sizeof notice);
}

static void echo_notice(void)
{
    CALL(mq_receive(there, notice, sizeof notice, NULL) == sizeof notice);
    CALL(mq_send(back, notice, sizeof notice, 0) == 0);
}

static void make_queues(void)
{
    there = new_queue();
    back = new_queue();
    start_echo(echo_notice);
    round_trip();
}

/* The body goes one way over a Unix socket, and a byte comes back. */
static void transfer(void)
{
    CALL(write(sockets[0], body, body_size) == (ssize_t)body_size);
    CALL(read(sockets[0], notice, 1) == 1);
}

static void confirm_transfer(void)
{
    CALL(recv(sockets[1], copy, body_size, MSG_WAITALL) == (ssize_t)body_size);
    CALL(write(sockets[1], notice, 1) == 1);
}

static void make_sockets(void)
{
    CALL(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    start_echo(confirm_transfer);
    transfer();
}

const struct operation operations[] = {
    {"overwrite", .call = overwrite, .start = make_file},
    {"append", .call = append, .start = make_file, .finish = empty_file},
    {"grow", .call = append, .start = reopen_file},
    {"round-trip", .call = round_trip, .start = make_queues},
    {"transfer", .call = transfer, .start = make_sockets},
    {0},
};
