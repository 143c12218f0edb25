/* How many syncs a call costs, and what a caller is told when one stalls or is the daemon's last. */
#include "harness/branches.h"
#include "harness/queues.h"

static void set_up(void)
{
    setenv("LD_PRELOAD", built("slow_disk.so"), 1);
    start_daemon(NULL);
    unsetenv("LD_PRELOAD");
    OK(put("IN", "m"));
    HOLDS("OUT", "");
    unlink("syncs");
}

/* The syncs since the last time. */
static size_t syncs(void)
{
    size_t count = strlen(read_file("syncs"));
    unlink("syncs");
    return count;
}

static void move(const char *from, const char *to)
{
    OK(get(from));
    OK(put(to, got));
}

TEST(a_transaction_costs_one_sync_and_a_prepared_one_two)
{
    set_up();
    begin(0);
    move("IN", "OUT");
    CHECK_EQ(syncs(), 0);
    OK(tpcommit(0));
    CHECK_EQ(syncs(), 1);

    open_rm();
    XA_DOES(start, "b", TMNOFLAGS);
    move("OUT", "IN");
    XA_DOES(end, "b", TMSUCCESS);
    CHECK_EQ(syncs(), 0);
    XA_DOES(prepare, "b", TMNOFLAGS);
    CHECK_EQ(syncs(), 1);
    XA_DOES(commit, "b", TMNOFLAGS);
    CHECK_EQ(syncs(), 1);

    OK(put_with("IN", "x", CTL(.flags = TPQDELIVERYQOS, .delivery_qos = TPQQOSNONPERSISTENT), 0));
    OK(get_with("IN", CTL(.flags = TPQPEEK), 0));
    CHECK_EQ(syncs(), 0);
}

TEST(a_commit_whose_reply_is_lost_is_settled_by_asking)
{
    set_up();
    pid_t client = SPAWN({
        begin(0);
        move("IN", "OUT");
        write_file("die", "");
        OK(tpcommit(0));
    });
    CHECK_EQ(waitpid(daemon_pid, NULL, 0), daemon_pid);
    start_daemon(NULL);
    join(client);
    HOLDS("OUT", "m");
}

TEST(a_dequeue_that_the_disk_stalls_says_that_its_outcome_is_unknown)
{
    set_up();
    OK(tptoutset(1));
    write_file("stall", "");
    FAILS(get("IN"), TPESVCERR);
    unlink("stall");
    OK(tptoutset(30));
    GETS(get_waiting("IN"), "m");
}

TEST(a_transactions_timeout_bounds_a_call_even_with_tpnotime)
{
    set_up();
    begin(1);
    freeze_daemon();
    FAILS(put_with("OUT", "x", CTL(0), TPNOTIME), TPETIME);
}

/* Of the commit loop, and not of the thread that brings the database up to date. */
static long daemon_writes(void)
{
    char path[64];
    sprintf(path, "/proc/%d/task/%d/io", daemon_pid, daemon_pid);
    return atol(strstr(read_file(path), "syscw:") + strlen("syscw:"));
}

TEST(a_commit_is_one_write_in_a_new_store_and_after_a_stop)
{
    for (int start = 0; start < 2; start++) {
        start_daemon(NULL);
        OK(put("Q", "first"));
        long before = daemon_writes();
        for (int i = 0; i < 20; i++)
            OK(put("Q", "next"));
        CHECK_EQ(daemon_writes() - before, 20);
        stop_daemon();
    }
}
