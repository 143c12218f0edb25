/* Usage: DRIVER OPERATION PROCESSES SIZE SECONDS CALLS
 * The processes make blocking calls until the time is up or they have made CALLS between them.
 * BENCH_DEPTH is the number of messages in a call that handles several.
 * Prints the seconds taken, then a line of "microseconds count" for each latency seen. */
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "driver.h"

/* Each bucket is 1% wider than the one before, from a nanosecond to hours. */
#define BUCKETS_PER_E 100.0
#define BUCKETS 3000

struct tally {
    double start, end;
    long latencies[BUCKETS];
};

struct shared {
    pthread_barrier_t barrier;
    atomic_long calls;
    struct tally tallies[];
};

size_t depth = 1;

void fail(const char *call, const char *cause)
{
    fprintf(stderr, "%s: %s\n", call, cause);
    exit(1);
}

const char *setting(const char *name)
{
    const char *value = getenv(name);
    if (!value)
        fail(name, "it is not set");
    return value;
}

void expect_length(long length)
{
    char cause[64];
    snprintf(cause, sizeof cause, "the queue holds %ld messages, not %zu", length, depth);
    REQUIRE(length == (long)depth, cause);
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static struct shared *share(int processes)
{
    size_t size = sizeof(struct shared) + (size_t)processes * sizeof(struct tally);
    struct shared *shared = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(shared != MAP_FAILED, strerror(errno));
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &attributes, (unsigned)processes);
    return shared;
}

static void work(const struct operation *operation, struct shared *shared, struct tally *tally,
                 double seconds, long calls)
{
    attach();
    if (operation->start)
        operation->start();
    pthread_barrier_wait(&shared->barrier);
    tally->start = tally->end = now();
    while (tally->end - tally->start < seconds && shared->calls++ < calls) {
        if (operation->prepare)
            operation->prepare();
        double before = now();
        operation->call();
        tally->end = now();
        double bucket = log((tally->end - before) * 1e9 + 1) * BUCKETS_PER_E;
        tally->latencies[lround(fmin(bucket, BUCKETS - 1))]++;
    }
    /* A process that exits would take processor time from those that are still timed. */
    pthread_barrier_wait(&shared->barrier);
    if (operation->finish)
        operation->finish();
}

static void report(const struct tally *tallies, int processes)
{
    struct tally whole = tallies[0];
    for (int i = 1; i < processes; i++) {
        whole.start = fmin(whole.start, tallies[i].start);
        whole.end = fmax(whole.end, tallies[i].end);
        for (int bucket = 0; bucket < BUCKETS; bucket++)
            whole.latencies[bucket] += tallies[i].latencies[bucket];
    }
    printf("%.9f\n", whole.end - whole.start);
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        if (whole.latencies[bucket])
            printf("%.3f %ld\n", exp(bucket / BUCKETS_PER_E) / 1e3, whole.latencies[bucket]);
}

int main(int argc, char **argv)
{
    const struct operation *operation = operations;
    while (argc == 6 && operation->name && strcmp(operation->name, argv[1]) != 0)
        operation++;
    if (argc != 6 || !operation->name || atoi(argv[2]) < 1 || atol(argv[3]) < 1) {
        fprintf(stderr, "usage: %s OPERATION PROCESSES SIZE SECONDS CALLS\noperations:", argv[0]);
        for (operation = operations; operation->name; operation++)
            fprintf(stderr, " %s", operation->name);
        fputc('\n', stderr);
        return 2;
    }
    int processes = atoi(argv[2]);
    make_body((size_t)atol(argv[3]));
    if (getenv("BENCH_DEPTH"))
        depth = (size_t)atol(getenv("BENCH_DEPTH"));

    struct shared *shared = share(processes);
    for (int i = 0; i < processes; i++) {
        pid_t child = fork();
        REQUIRE(child >= 0, strerror(errno));
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            work(operation, shared, &shared->tallies[i], atof(argv[4]), atol(argv[5]));
            return 0;
        }
    }
    for (int status; wait(&status) > 0;)
        if (status != 0)
            return 1;
    report(shared->tallies, processes);
    return 0;
}
