/* The batch calls of atmiq.h. */
#include "harness/branches.h"
#include "harness/queues.h"

typedef struct atmiq_message message;

static message many[ATMIQ_MAX_BATCH + 1];
static size_t taken;

/* Sends each word as a message. */
static int put_words(const char *words, unsigned flags)
{
    size_t count = 0;
    for (const char *at = words; *at; at += strspn(at, " ")) {
        many[count] = (message){.data = (char *)at, .length = strcspn(at, " "), .buffer_type = "STRING"};
        at += many[count++].length;
    }
    return atmiq_enqueue_batch("QSPACE", "Q", many, count, flags);
}

static int put_copies(size_t count, size_t size)
{
    char *body = calloc(size + 1, 1);
    for (size_t i = 0; i < count; i++)
        many[i] = (message){.data = body, .length = size, .user_code = (int64_t)i};
    int result = atmiq_enqueue_batch("QSPACE", "Q", many, count, 0);
    free(body);
    return result;
}

/* Gives the bodies, joined by spaces. */
static const char *take(size_t capacity, size_t max_bytes, unsigned flags)
{
    static char all[4096];
    int result = atmiq_dequeue_batch("QSPACE", "Q", many, capacity, max_bytes, &taken, flags);
    CHECK_EQ(result, taken ? ATMIQ_OK : ATMIQ_NO_MESSAGE);
    all[0] = '\0';
    for (size_t i = 0; i < taken; i++) {
        strcat(strcat(all, i ? " " : ""), many[i].data);
        atmiq_free(many[i].data);
    }
    return all;
}

TEST(a_batch_costs_one_sync_each_way_and_survives_a_kill)
{
    setenv("LD_PRELOAD", built("slow_disk.so"), 1);
    start_daemon(NULL);
    CHECK_TEXT(take(1, 0, 0), "");
    unlink("syncs");
    CHECK_EQ(put_words("a b c d", 0), ATMIQ_OK);
    CHECK_EQ(strlen(read_file("syncs")), 1);
    message third = many[2];
    CHECK_TEXT(take(3, 0, 0), "a b c");
    CHECK(memcmp(many[2].id, third.id, sizeof third.id) == 0);
    CHECK_EQ(strlen(read_file("syncs")), 2);
    unsetenv("LD_PRELOAD");
    kill_daemon();
    start_daemon(NULL);
    HOLDS("Q", "d");
}

TEST(one_refusal_takes_back_the_whole_batch_and_no_more)
{
    start_daemon("[space.QSPACE.queue.Q]\nmax_messages = 3");
    CHECK_EQ(put_words("a b c d", 0), ATMIQ_FULL);
    CHECK_CONTAINS(atmiq_error(), "at index 3");
    CHECK_EQ(atmiq_begin(0), ATMIQ_OK);
    CHECK_EQ(put_words("a b", 0), ATMIQ_OK);
    CHECK_EQ(put_words("x y", ATMIQ_NO_ABORT), ATMIQ_FULL);
    CHECK_EQ(put_words("c", 0), ATMIQ_OK);
    CHECK_EQ(queue_count("Q", "depth"), 0);
    CHECK_EQ(atmiq_commit(), ATMIQ_OK);
    HOLDS("Q", "a b c");
}

TEST(batches_count_against_their_transactions_size)
{
    start_daemon("max_transaction_size = 4096\nmax_message_size = 1024");
    CHECK_EQ(atmiq_begin(0), ATMIQ_OK);
    CHECK_EQ(put_copies(5, 1), ATMIQ_OK);
    CHECK_EQ(put_copies(5, 1), ATMIQ_FULL);
    CHECK_EQ(atmiq_commit(), ATMIQ_ROLLED_BACK);
    CHECK_EQ(queue_count("Q", "bytes"), 0);
}

TEST(batches_belong_to_a_branch)
{
    start_daemon(NULL);
    open_rm();
    CHECK_EQ(put_words("a b c", 0), ATMIQ_OK);
    for (int commit = 0; commit <= 1; commit++) {
        XA_DOES(start, "b", TMNOFLAGS);
        CHECK_TEXT(take(2, 0, 0), "a b");
        CHECK_EQ(put_words("x y", 0), ATMIQ_OK);
        XA_DOES(end, "b", TMSUCCESS);
        XA_DOES(prepare, "b", TMNOFLAGS);
        CHECK_EQ(commit ? XA(commit, "b", TMNOFLAGS) : XA(rollback, "b", TMNOFLAGS), XA_OK);
    }
    HOLDS("Q", "c x y");
}

TEST(a_dequeue_keeps_to_its_bytes_but_always_gives_the_first)
{
    start_daemon(NULL);
    CHECK_EQ(put_words("large aa bb c d", 0), ATMIQ_OK);
    CHECK_TEXT(take(9, 4, 0), "large");
    CHECK_TEXT(take(9, 4, 0), "aa bb");
    CHECK_TEXT(take(9, 4, 0), "c d");
}

TEST(the_largest_batch_comes_out_in_order_and_in_bounded_parts)
{
    start_daemon(NULL);
    CHECK_EQ(put_copies(ATMIQ_MAX_BATCH, 10), ATMIQ_OK);
    for (int64_t next = 0; next < ATMIQ_MAX_BATCH;) {
        take(COUNT(many), 0, 0);
        CHECK(taken > 1 && taken <= 256);
        for (size_t i = 0; i < taken; i++)
            CHECK_EQ(many[i].user_code, next++);
    }
    CHECK_EQ(queue_count("Q", "depth"), 0);
}

TEST(a_dequeue_can_select_by_correlation_id)
{
    start_daemon(NULL);
    OK(put_with("Q", "a", CTL(.flags = TPQCORRID, .corrid = "k"), 0));
    OK(put("Q", "b"));
    OK(put_with("Q", "c", CTL(.flags = TPQCORRID, .corrid = "k"), 0));
    many[0] = (message){.corrid = "k"};
    CHECK_TEXT(take(9, 0, ATMIQ_BY_CORRID), "a c");
}

TEST(waiting_readers_share_a_batch_in_turn)
{
    start_daemon(NULL);
    pid_t first = SPAWN(CHECK_TEXT(take(2, 0, ATMIQ_WAIT), "a b"));
    AWAIT(queue_count("Q", "waiting") == 1);
    pid_t second = SPAWN(CHECK_TEXT(take(9, 0, ATMIQ_WAIT), "c d e"));
    AWAIT(queue_count("Q", "waiting") == 2);
    CHECK_EQ(put_words("a b c d e", 0), ATMIQ_OK);
    join(first);
    join(second);
}

TEST(a_batch_that_was_never_read_returns_to_its_places)
{
    start_daemon(NULL);
    pid_t reader = SPAWN(take(3, 0, ATMIQ_WAIT));
    AWAIT(queue_count("Q", "waiting") == 1);
    CHECK_EQ(kill(reader, SIGSTOP), 0);
    await_frozen(reader);
    CHECK_EQ(put_words("a b c d", 0), ATMIQ_OK);
    CHECK_EQ(queue_count("Q", "depth"), 1);
    kill_and_reap(reader);
    AWAIT(queue_count("Q", "depth") == 4);
    kill_daemon();
    start_daemon(NULL);
    HOLDS("Q", "a b c d");
}

TEST(bad_batches_are_refused_with_their_cause)
{
    start_daemon("max_message_size = 100000");
    CHECK_EQ(put_copies(0, 0), ATMIQ_OK);
    CHECK_EQ(put_copies(ATMIQ_MAX_BATCH + 1, 1), ATMIQ_INVALID);
    CHECK_CONTAINS(atmiq_error(), "1024");
    CHECK_EQ(put_copies(100, 100000), ATMIQ_INVALID);
    CHECK_CONTAINS(atmiq_error(), "max_message_size");
    message two[2] = {{.priority = 1}, {.priority = 101}};
    CHECK_EQ(atmiq_enqueue_batch("QSPACE", "Q", two, 2, 0), ATMIQ_INVALID);
    CHECK_CONTAINS(atmiq_error(), "at index 1");
    CHECK_EQ(atmiq_enqueue_batch("QSPACE", "Q", NULL, 2, 0), ATMIQ_INVALID);
    CHECK_EQ(atmiq_enqueue_batch("NONE", "Q", two, 1, 0), ATMIQ_NOT_FOUND);

    CHECK_EQ(put_words("a", 0), ATMIQ_OK);
    CHECK_EQ(atmiq_dequeue_batch("QSPACE", "Q", two, 2, 0, &taken, ATMIQ_PEEK), ATMIQ_INVALID);
    CHECK_EQ(atmiq_dequeue_batch("QSPACE", "Q", two, 2, 0, &taken, ATMIQ_BY_ID), ATMIQ_INVALID);
    CHECK_EQ(atmiq_dequeue_batch("QSPACE", "Q", two, 0, 0, &taken, 0), ATMIQ_INVALID);
    CHECK_EQ(atmiq_dequeue_batch("QSPACE", "Q", NULL, 2, 0, &taken, 0), ATMIQ_INVALID);
    CHECK_EQ(atmiq_dequeue_batch("QSPACE", "Q", two, 2, 0, NULL, 0), ATMIQ_INVALID);
    HOLDS("Q", "a");
}
