/* The daemon on a real, small file system, which only the test can see. */
#include <atmiq.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>

#include "harness/branches.h"
#include "harness/bulk.h"
#include "harness/publishers.h"

static const char *disk_size = "size=24m,mode=700";

static void start_on_small_disk(const char *config)
{
    char user[32], group[32];
    /* Not this user's own id, which may be the overflow uid that the daemon refuses. */
    sprintf(user, "1 %d 1", geteuid());
    sprintf(group, "%d %d 1", getegid(), getegid());
    if (unshare(CLONE_NEWNS) != 0) {
        if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0)
            FAIL("this test needs root, or user namespaces: %m");
        write_file("/proc/self/setgroups", "deny");
        write_file("/proc/self/uid_map", user);
        write_file("/proc/self/gid_map", group);
    }
    CHECK_EQ(mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL), 0);
    CHECK_EQ(mkdir("data", 0700), 0);
    CHECK_EQ(mount("none", "data", "tmpfs", 0, disk_size), 0);
    start_daemon(config);
}

/* As another program would. */
static void take_all_free_space(void)
{
    static const char block[4096];
    int file = open("data/other", O_WRONLY | O_CREAT | O_APPEND, 0600);
    while (write(file, block, sizeof block) > 0)
        continue;
    CHECK_EQ(errno, ENOSPC);
    close(file);
}

/* Enqueues until it is refused, and says how many went in. */
static int fill(const char *queue, long size)
{
    int count = 0;
    while (put_bulk(queue, count, size) == 0)
        count++;
    CHECK_EQ(tperrno, TPEDIAGNOSTIC);
    CHECK_EQ(last_diagnostic, QMENOSPACE);
    BECAUSE("disk is full");
    return count;
}

static void leave_no_room(void)
{
    take_all_free_space();
    fill("FILLER", 30000);
    take_all_free_space();
    fill("FILLER", 100);
}

TEST(a_disk_that_messages_filled_drains_and_takes_as_many_again)
{
    start_on_small_disk(NULL);
    int count = fill("Q", 20000);
    CHECK(count * 20000L > 12 << 20);
    take_all_free_space();
    for (int i = 0; i < count; i++)
        take_bulk("Q", i, 20000);
    CHECK(fill("Q", 20000) > count * 9 / 10);
}

TEST(service_resumes_when_another_program_frees_the_disk)
{
    start_on_small_disk(NULL);
    leave_no_room();
    OK(put_with("Q", "volatile", CTL(.flags = TPQDELIVERYQOS, .delivery_qos = TPQQOSNONPERSISTENT), 0));
    CHECK_EQ(unlink("data/other"), 0);
    OK(put("Q", "stored"));
    HOLDS("Q", "volatile stored");
}

TEST(accepted_work_commits_or_rolls_back_on_a_full_disk)
{
    start_on_small_disk(NULL);
    open_rm();
    OK(put("IN", "taken"));
    const char *names[] = {"committed", "undone", "unprepared"};
    for (int i = 0; i < 3; i++) {
        XA_DOES(start, names[i], TMNOFLAGS);
        OK(put_bulk(names[i], i, 1 << 20));
        if (i == 0)
            GETS(get("IN"), "taken");
        XA_DOES(end, names[i], TMSUCCESS);
        if (i < 2)
            XA_DOES(prepare, names[i], TMNOFLAGS);
    }
    leave_no_room();
    XA_DOES(prepare, "unprepared", TMNOFLAGS);
    XA_DOES(commit, "unprepared", TMNOFLAGS);
    XA_DOES(commit, "committed", TMNOFLAGS);
    XA_DOES(rollback, "undone", TMNOFLAGS);
    take_bulk("committed", 0, 1 << 20);
    take_bulk("unprepared", 2, 1 << 20);
    HOLDS("undone", "");
    HOLDS("IN", "");
}

TEST(a_message_too_large_for_the_disk_spoils_nothing_else)
{
    start_on_small_disk(NULL);
    begin(0);
    OK(put("Q", "in a transaction"));
    join(SPAWN(DIAGNOSED(put_bulk("Q", 0, 20 << 20), QMENOSPACE)));
    OK(tpcommit(0));
    OK(put_bulk("LARGE", 1, 4 << 20));
    HOLDS("Q", "in a transaction");
    take_bulk("LARGE", 1, 4 << 20);
}

TEST(the_daemon_starts_on_a_full_disk_after_a_stop_or_a_crash)
{
    start_on_small_disk(NULL);
    for (int i = 0; i < 2; i++)
        OK(put_bulk("Q", i, 5000));
    leave_no_room();
    kill_daemon();
    start_daemon(NULL);
    take_bulk("Q", 0, 5000);
    stop_daemon();
    take_all_free_space();
    start_daemon(NULL);
    take_bulk("Q", 1, 5000);
}

TEST(a_backlog_that_expires_at_once_leaves_a_full_disk)
{
    start_on_small_disk("[space.QSPACE.queue.Q]\nexpire_after = \"3s\"\n[space.QSPACE.queue.\"@\"]\n");
    int count = 0;
    for (int refused = 0; !refused; count += 100) {
        begin(0);
        for (int i = 0; i < 100 && !refused; i++)
            refused = put_bulk("Q", i, 3000) == -1;
        OK(refused ? tpabort(0) : tpcommit(0));
    }
    CHECK(count > 2000);
    take_all_free_space();
    freeze_daemon();
    double frozen = seconds();
    AWAIT(seconds() > frozen + 3);
    thaw_daemon();
    AWAIT(put_bulk("AFTER", 0, 500000) == 0);
    CHECK_EQ(queue_count("Q", "depth"), 0);
}

TEST(a_subscription_catches_up_once_the_disk_has_room)
{
    start_on_small_disk("[subscription.s]\ntopic = \"T\"\nto = \"QSPACE/FED\"\n");
    take_all_free_space();
    char *event = tpalloc("CARRAY", NULL, 100000);
    memset(event, 1, 100000);
    int count = 0;
    while (tppost("T", event, 100000, 0) != -1)
        count++;
    BECAUSE("disk is full");
    CHECK_EQ(unlink("data/other"), 0);
    AWAIT(queue_count("FED", "depth") == count);
    CHECK(count > 0);
    tpfree(event);
}

TEST(a_purge_larger_than_the_reserve_succeeds_on_a_full_disk)
{
    write_file("types.adl", TYPES);
    start_on_small_disk("[broker]\nadl = [\"types.adl\"]\n");
    BrokerClient client = new_client("slow", "T::In");
    int count = 0;
    char *body = memset(tpalloc("CARRAY", NULL, 3000), 1, 3000);
    for (int refused = 0; !refused; count += 100) {
        begin(0);
        for (int i = 0; i < 100 && !refused; i++)
            refused = tpenqueue("BROKER", "slow", CTL(0), body, 3000, 0) == -1;
        OK(refused ? tpabort(0) : tpcommit(0));
    }
    CHECK(count > 2000);
    take_all_free_space();
    AW(awDestroyClient(client));
    kill_daemon();
    start_daemon(NULL);
    CHECK_EQ(queue_count("slow", "depth"), 0);
    OK(put_bulk("AFTER", 0, 500000));
    tpfree(body);
}

TEST(a_prepared_branch_of_scattered_messages_commits_on_a_full_disk)
{
    disk_size = "size=64m,mode=700";
    start_on_small_disk(NULL);
    begin(0);
    for (int i = 0; i < 2500; i++) {
        OK(put_bulk("A", i, 100));
        OK(put_bulk("B", i, 3400));
    }
    OK(tpcommit(0));
    open_rm();
    XA_DOES(start, "scattered", TMNOFLAGS);
    for (int i = 0; i < 2500; i++)
        take_bulk("A", i, 100);
    XA_DOES(end, "scattered", TMSUCCESS);
    XA_DOES(prepare, "scattered", TMNOFLAGS);
    take_all_free_space();
    stop_daemon();
    take_all_free_space();
    start_daemon(NULL);
    XA_DOES(commit, "scattered", TMNOFLAGS);
    CHECK_EQ(queue_count("A", "depth"), 0);
}

TEST(a_sparse_copy_of_a_store_takes_its_room_again)
{
    start_on_small_disk(NULL);
    OK(put("Q", "kept"));
    stop_daemon();
    CHECK_EQ(system("for end in db db-wal db-redo; do fallocate --dig-holes data/atmiq.$end || exit; done"), 0);
    start_daemon(NULL);
    leave_no_room();
    stop_daemon();
    start_daemon(NULL);
    HOLDS("Q", "kept");
}

static void publish_large_record(const char *key)
{
    enum { SIZE = 2 << 20 };
    static char json[SIZE + 1];
    sprintf(json, "{\"n\":1,\"pad\":\"%0*d\"}", SIZE - 16, 0);
    struct atmiq_publication record = {.topic = "large", .data = json, .length = SIZE, .buffer_type = "JSON", .key = key};
    CHECK_EQ(atmiq_publish(&record, 0), ATMIQ_OK);
    command("topic purge large --yes");
}

TEST(a_topic_of_large_records_is_deleted)
{
    disk_size = "size=40m,mode=700";
    start_on_small_disk("[topic.large]\nkey = []");
    const char *keys[] = {"a", "b", "c"};
    for (size_t i = 0; i < COUNT(keys); i++)
        publish_large_record(keys[i]);
    leave_no_room();
    CHECK_CONTAINS(command("topic delete large --yes"), "deleted large");
    CHECK(!strstr(read_file("log"), "a commit failed"));
}

TEST(a_large_record_is_deleted_and_its_subscriber_is_told)
{
    struct atmiq_stream *stream;
    struct atmiq_event event;
    disk_size = "size=40m,mode=700";
    start_on_small_disk("[topic.large]\nkey = []");
    publish_large_record("a");
    CHECK_EQ(atmiq_stream_open(NULL, &stream), ATMIQ_OK);
    struct atmiq_subscription wanted = {.id = "s", .topic = "large", .filter = "/n = 1", .options = ATMIQ_OUT_OF_FOCUS};
    CHECK_EQ(atmiq_stream_query_and_subscribe(stream, &wanted, 0, NULL), ATMIQ_OK);
    leave_no_room();
    /* The query is open until it has been read. */
    CHECK_EQ(atmiq_stream_delete_keys(stream, "large", (const char *[]){"a"}, 1, 0, NULL), ATMIQ_FULL);
    do
        CHECK_EQ(atmiq_stream_next(stream, &event, 30000), ATMIQ_OK);
    while (event.kind != ATMIQ_EVENT_GROUP_END);
    CHECK_EQ(atmiq_stream_delete_where(stream, "large", "1=1", 0, NULL), ATMIQ_FULL);
    CHECK_EQ(atmiq_stream_delete_keys(stream, "large", (const char *[]){"a"}, 1, 0, NULL), ATMIQ_OK);
    do
        CHECK_EQ(atmiq_stream_next(stream, &event, 30000), ATMIQ_OK);
    while (event.kind != ATMIQ_EVENT_MESSAGE || event.cause != ATMIQ_DELETED);
    CHECK_TEXT(event.key, "a");
    CHECK_EQ(event.length, 0);
    CHECK_EQ(atmiq_stream_close(stream), ATMIQ_OK);
    stop_daemon();
    start_daemon(NULL);
    CHECK_TEXT(command("query large"), "");
}

TEST(a_small_record_needs_room_for_the_large_one_that_it_replaces)
{
    disk_size = "size=40m,mode=700";
    start_on_small_disk("[topic.large]\nkey = []");
    publish_large_record("a");
    take_all_free_space();
    fill("FILLER", 30000);
    for (int i = 0; i < 3; i++)
        take_bulk("FILLER", i, 30000);
    struct atmiq_publication small = {.topic = "large", .data = "{}", .length = 2, .key = "a"};
    CHECK_EQ(atmiq_publish(&small, 0), ATMIQ_FULL);
    begin(0);
    CHECK_EQ(atmiq_publish(&small, 0), ATMIQ_FULL);
    OK(tpabort(0));
    small.key = "b";
    CHECK_EQ(atmiq_publish(&small, 0), ATMIQ_OK);
}
