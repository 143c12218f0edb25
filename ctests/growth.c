/* What the daemon holds on disk and in memory levels off, and goes back after a backlog.
 * GROWTH_ROUNDS makes the churn longer, and prints the sizes. */
#include "harness/branches.h"
#include "harness/bulk.h"

enum { MIB = 1 << 20, STEPS_PER_ROUND = 250 };

struct sizes {
    long database, log, memory;
};

static struct sizes measure(void)
{
    char path[64];
    sprintf(path, "/proc/%d/status", daemon_pid);
    long memory = atol(strstr(read_file(path), "RssAnon:") + strlen("RssAnon:")) << 10;
    return (struct sizes){size_on_disk("data/atmiq.db") + size_on_disk("data/atmiq.db-bodies"),
                          size_on_disk("data/atmiq.db-wal") + size_on_disk("data/atmiq.db-redo"), memory};
}

static void churn(int rounds)
{
    char *event = tpalloc("CARRAY", NULL, 8000);
    memset(event, 'e', 8000);
    for (int step = 0; step < rounds * STEPS_PER_ROUND; step++) {
        long size = 100 + step * 7919L % 30000;
        OK(put_bulk("Q", step, size));
        OK(tpbegin(0, 0));
        take_bulk("Q", step, size);
        OK(put_bulk("NEXT", step, size));
        OK(tppost("T", event, 8000, 0));
        OK(tpcommit(0));
        take_bulk("NEXT", step, size);
    }
    tpfree(event);
}

TEST(churn_levels_off_whatever_stays_behind)
{
    start_daemon("server_grace = \"1ms\"\n"
                 "[topic.T]\nmax_bytes = \"1MiB\"\n"
                 "[space.QSPACE.queue.\"@\"]\n"
                 "[space.QSPACE.queue.FAILING]\nforward_to = \"NOBODY\"\ntries = 2000000000\n"
                 "retry_wait = \"2ms\"\nmax_retry_wait = \"2ms\"\n");
    OK(put("OLD", "old"));
    OK(put("FAILING", "again and again"));
    join(SPAWN({
        open_rm();
        XA_DOES(start, "doubt", TMNOFLAGS);
        OK(put("OLD", "prepared"));
        XA_DOES(end, "doubt", TMSUCCESS);
        XA_DOES(prepare, "doubt", TMNOFLAGS);
    }));
    /* Its output is a pipe that nobody reads. */
    FILE *stalled = popen("exec \"$ATMIQ_BIN\" subscribe T --from epoch 2>/dev/null", "r");
    OK(tpopen());

    const char *rounds = getenv("GROWTH_ROUNDS");
    churn(2);
    struct sizes early = measure();
    churn(rounds ? atoi(rounds) : 3);
    struct sizes late = measure();
    if (rounds)
        printf("KiB: database %ld to %ld, log %ld to %ld, memory %ld to %ld\n", early.database >> 10,
               late.database >> 10, early.log >> 10, late.log >> 10, early.memory >> 10, late.memory >> 10);
    CHECK(late.database <= early.database + 5 * MIB);
    CHECK(late.log <= early.log);
    CHECK(late.memory <= early.memory + 2 * MIB);

    CHECK_EQ(queue_count("FAILING", "depth"), 1);
    HOLDS("OLD", "old");
    open_rm();
    CHECK_TEXT(in_doubt(), "doubt");
    kill_daemon();
    pclose(stalled);
}

TEST(disk_space_returns_after_a_backlog_drains)
{
    start_daemon(NULL);
    struct sizes empty = measure();
    OK(put_bulk("LARGE", 7, 40 * MIB));
    for (int i = 0; i < 300; i++)
        OK(put_bulk("Q", i, 100000));
    OK(put("LAST", "at the end of the file"));
    struct sizes full = measure();
    CHECK(full.database > empty.database + 60 * MIB && full.log > 80 * MIB);
    take_bulk("LARGE", 7, 40 * MIB);
    for (int i = 0; i < 300; i++)
        take_bulk("Q", i, 100000);
    AWAIT(measure().database <= empty.database + MIB && measure().log <= empty.log + MIB);
    OK(put_bulk("Q", 1, 10 * MIB));
    kill_daemon();
    start_daemon(NULL);
    HOLDS("LAST", "at the end of the file");
    take_bulk("Q", 1, 10 * MIB);
}
