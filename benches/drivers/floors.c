/* What the machine can do with no queue system in the way. BENCH_ADDRESS is a file to make. */
#include <errno.h>
#include <fcntl.h>
#include <mqueue.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "driver.h"

#define CALL(condition) REQUIRE(condition, strerror(errno))
#define NOTICE_SIZE 8

static int file;
static mqd_t there, back;

static void append(void)
{
    CALL(write(file, body, body_size) == (ssize_t)body_size && fdatasync(file) == 0);
}

static void overwrite(void)
{
    CALL(pwrite(file, body, body_size, 0) == (ssize_t)body_size && fdatasync(file) == 0);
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
    char notice[NOTICE_SIZE] = {0};
    CALL(mq_send(there, notice, sizeof notice, 0) == 0);
    CALL(mq_receive(back, notice, sizeof notice, NULL) == sizeof notice);
}

static void start_echo(void)
{
    there = new_queue();
    back = new_queue();
    pid_t echo = fork();
    CALL(echo >= 0);
    if (echo > 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (char notice[NOTICE_SIZE];;) {
        CALL(mq_receive(there, notice, sizeof notice, NULL) == sizeof notice);
        CALL(mq_send(back, notice, sizeof notice, 0) == 0);
    }
}

void attach(void)
{
    CALL((file = open(setting("BENCH_ADDRESS"), O_WRONLY | O_CREAT | O_TRUNC, 0600)) >= 0);
    append();
    start_echo();
    round_trip();
}

const struct operation operations[] = {
    {"overwrite", overwrite, NULL},
    {"append", append, NULL},
    {"round-trip", round_trip, NULL},
    {0},
};
