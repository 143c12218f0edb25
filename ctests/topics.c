/* Topics through atmiq.h: acks, publishers, subscriptions, bookmark stores and leases. */
#include "harness/branches.h"
#include "harness/shell.h"

#define CONFIG "[topic.K]\nkey = [\"/id\"]"
#define OPTIONS(...) (&(struct atmiq_stream_options){__VA_ARGS__})
#define WANT(...) (&(struct atmiq_subscription){.id = "s", __VA_ARGS__})
#define CONSUMER(...) (&(struct atmiq_consumer){.id = "c", .space = "QSPACE", .queue = "Q", __VA_ARGS__})
#define JSON(name, text, ...) \
    (&(struct atmiq_publication){.topic = name, .data = text, .length = strlen(text), .buffer_type = "JSON", __VA_ARGS__})

#define GIVES(call, code, cause)                                    \
    do {                                                            \
        int given_ = (call);                                        \
        if (given_ != (code))                                       \
            FAIL("%s gave %d: %s", #call, given_, atmiq_error());   \
        CHECK_CONTAINS(atmiq_error(), cause);                       \
    } while (0)
#define OK(call) GIVES(call, ATMIQ_OK, "")
#define INVALID(call, cause) GIVES(call, ATMIQ_INVALID, cause)

static struct atmiq_stream *stream;
static struct atmiq_bookmarks *store;
static struct atmiq_event event;
static const struct atmiq_refusal *refused;

static void start(void)
{
    start_daemon(CONFIG);
    OK(atmiq_stream_open(OPTIONS(.name = "me"), &stream));
}

static void publish(const char *topic, const char *text)
{
    OK(atmiq_publish(JSON(topic, text), 0));
}

static size_t flush(void)
{
    size_t count;
    OK(atmiq_stream_flush(stream, &refused, &count));
    return count;
}

static const char *ack_name(unsigned ack)
{
    return (const char *[]){"received", "processed", "persisted", "completed", "stats"}[__builtin_ctz(ack)];
}

/* The next events must be these words: an ack's type, with "!" if it failed; a body; "(" or ")". */
static void expect(const char *expected)
{
    char seen[1024] = "";
    while (strlen(seen) < strlen(expected) && atmiq_stream_next(stream, &event, 5000) == ATMIQ_OK) {
        const char *word = event.kind == ATMIQ_EVENT_ACK ? ack_name(event.ack)
            : (const char *[]){event.data, "(", ")", "ended"}[event.kind - ATMIQ_EVENT_MESSAGE];
        sprintf(seen + strlen(seen), "%s%s%s", *seen ? " " : "", word, event.status ? "!" : "");
    }
    CHECK_TEXT(seen, expected);
}

static void expect_only(const char *expected)
{
    struct atmiq_event extra;
    expect(expected);
    CHECK_EQ(atmiq_stream_next(stream, &extra, 0), ATMIQ_NO_MESSAGE);
}

static void enqueue(char *text)
{
    OK(atmiq_enqueue("QSPACE", "Q", &(struct atmiq_message){.data = text, .length = strlen(text)}, 0));
}

/* Drains the stream: the acks must be those that were both asked for and due, once each. */
static void check_acks(const char *verb, unsigned asked, unsigned due, uint64_t id)
{
    unsigned seen = 0;
    while (atmiq_stream_next(stream, &event, (asked & due & ~seen) ? 5000 : 0) == ATMIQ_OK) {
        if (event.kind != ATMIQ_EVENT_ACK)
            continue;
        /* A subscriber is told of each position that it reaches, and a replay may take several pages. */
        unsigned once = strstr(verb, "subscribe") ? seen & ~(unsigned)ATMIQ_ACK_PERSISTED : seen;
        if (event.command != id || event.status != ATMIQ_OK || (once & event.ack))
            FAIL("%s, command %lu, asked for %#x and got %s for command %lu: %s", verb, (unsigned long)id, asked,
                 ack_name(event.ack), (unsigned long)event.command, event.status ? event.reason : "ok");
        seen |= event.ack;
    }
    if (seen != (asked & due))
        FAIL("%s asked for %#x and got %#x", verb, asked, seen);
}

#define ACKED(due, verb, ...)                                         \
    do {                                                              \
        uint64_t id;                                                  \
        OK(atmiq_stream_##verb(stream, __VA_ARGS__, asked, &id));     \
        check_acks(#verb, asked, due, id);                            \
    } while (0)

TEST(each_command_gets_the_acks_it_asks_for_and_no_others)
{
    enum { BASIC = ATMIQ_ACK_RECEIVED | ATMIQ_ACK_PROCESSED, ALL = ATMIQ_ACK_ALL };
    const unsigned choices[] = {0, ATMIQ_ACK_RECEIVED, ATMIQ_ACK_PROCESSED, ATMIQ_ACK_PERSISTED,
                                ATMIQ_ACK_COMPLETED, ATMIQ_ACK_STATS, ALL};
    start_daemon(CONFIG);
    for (size_t i = 0; i < COUNT(choices); i++) {
        unsigned asked = choices[i];
        OK(atmiq_stream_open(OPTIONS(.name = "me", .acks = asked), &stream));
        check_acks("logon", asked, BASIC, 0);
        ACKED(BASIC | ATMIQ_ACK_PERSISTED, publish, JSON("K", "{\"id\":1}"));
        ACKED(BASIC | ATMIQ_ACK_PERSISTED, publish, JSON("K", "{\"id\":1,\"a\":2}", .options = ATMIQ_DELTA));
        for (unsigned delta = 0; delta <= ATMIQ_DELTA; delta += ATMIQ_DELTA) {
            ACKED(ALL & ~ATMIQ_ACK_STATS, subscribe, WANT(.topic = "K", .start = ATMIQ_FROM_EPOCH, .options = delta));
            ACKED(BASIC, unsubscribe, "s");
            ACKED(ALL, query_and_subscribe, WANT(.topic = "K", .options = delta));
            ACKED(BASIC, unsubscribe, NULL);
        }
        ACKED(ALL & ~ATMIQ_ACK_PERSISTED, query, WANT(.topic = "K"));
        ACKED(ALL, delete_keys, "K", (const char *[]){"1"}, 1);
        ACKED(ALL, delete_like, JSON("K", "{\"id\":1}"));
        ACKED(ALL, delete_where, "K", "1=1");
        ACKED(BASIC, consume, CONSUMER());
        enqueue("job");
        expect("job");
        struct atmiq_bookmark leased = event.bookmark;
        ACKED(ALL, cancel, &leased, 1);
        ACKED(ALL, acknowledge, &leased, 1);
        OK(atmiq_stream_close(stream));
    }
}

/* Publishes are batched by time, so how far each run reaches varies; where it must end does not. */
TEST(persisted_acks_are_cumulative_and_a_refusal_splits_the_run)
{
    start();
    for (int i = 1; i <= 200; i++)
        OK(atmiq_stream_publish(stream, JSON("K", i == 100 ? "{}" : "{\"id\":1}"), ATMIQ_ACK_PERSISTED, NULL));
    CHECK_EQ(flush(), 1);
    CHECK(refused->sequence == 100 && refused->status == ATMIQ_INVALID);
    CHECK_TEXT(refused->publication.data, "{}");
    int acks = 0;
    for (uint64_t covered = 0; covered < 200; covered = event.sequence, acks++) {
        OK(atmiq_stream_next(stream, &event, 0));
        CHECK(event.sequence > covered && (covered >= 100 || event.sequence <= 100));
        CHECK_EQ(event.status, event.sequence == 100 ? ATMIQ_INVALID : ATMIQ_OK);
        CHECK(event.sequence != 100 || (covered == 99 && *event.reason));
        CHECK_EQ(event.command, event.sequence == covered + 1 ? event.sequence : 0);
    }
    CHECK(acks < 200);
    CHECK_EQ(flush(), 0);
}

TEST(duplicates_are_dropped_across_a_restart)
{
    struct atmiq_bookmark last;
    uint64_t sequence;
    start();
    OK(atmiq_stream_publish(stream, JSON("T", "1"), 0, NULL));
    OK(atmiq_stream_close(stream));
    kill_daemon();
    start_daemon(NULL);
    OK(atmiq_stream_open(OPTIONS(.name = "me", .acks = ATMIQ_ACK_PROCESSED), &stream));
    expect("processed");
    CHECK(event.sequence == 1 && !strcmp(event.client_name, "me") && *event.version);
    OK(atmiq_stream_last_persisted(stream, &sequence, &last));
    CHECK_EQ(sequence, 1);
    OK(atmiq_stream_set_next_sequence(stream, 1));
    OK(atmiq_stream_publish(stream, JSON("T", "1"), 0, NULL));
    OK(atmiq_stream_publish(stream, JSON("T", "2"), 0, NULL));
    CHECK(flush() == 1 && refused->sequence == 1 && refused->status == ATMIQ_DUPLICATE);
    OK(atmiq_stream_next_sequence(stream, &sequence));
    CHECK_EQ(sequence, 3);
    OK(atmiq_stream_subscribe(stream, WANT(.topic = "T", .start = ATMIQ_FROM_EPOCH), 0, NULL));
    expect("1");
    CHECK_TEXT(event.bookmark.text, last.text);
    expect_only("2");
}

TEST(a_publish_store_resends_what_an_earlier_run_left)
{
    struct atmiq_stream_options options = {.name = "me", .publish_store = "unsent", .timeout = 500};
    start_daemon(CONFIG);
    OK(atmiq_stream_open(&options, &stream));
    kill_daemon();
    int status = atmiq_stream_publish(stream, JSON("T", "1"), 0, NULL);
    CHECK(status == ATMIQ_OK || status == ATMIQ_UNKNOWN);
    GIVES(atmiq_stream_close(stream), ATMIQ_UNKNOWN, "");
    start_daemon(NULL);
    options.timeout = 0;
    OK(atmiq_stream_open(&options, &stream));
    OK(atmiq_stream_subscribe(stream, WANT(.topic = "T", .start = ATMIQ_FROM_EPOCH), 0, NULL));
    expect_only("1");
}

TEST(a_second_logon_evicts_the_first)
{
    start();
    struct atmiq_stream *first = stream;
    OK(atmiq_stream_open(OPTIONS(.name = "me"), &stream));
    GIVES(atmiq_stream_next(first, &event, 0), ATMIQ_CONFLICT, "logged on");
    OK(atmiq_stream_close(first));
    OK(atmiq_stream_publish(stream, JSON("T", "1"), ATMIQ_ACK_PERSISTED, NULL));
    expect_only("persisted");
}

TEST(a_subscription_starts_where_it_is_told_and_outlives_the_daemon)
{
    start();
    publish("T", "1");
    publish("T", "2");
    OK(atmiq_stream_subscribe(stream, WANT(.topic = "^T$", .options = ATMIQ_TOPIC_REGEX, .start = ATMIQ_FROM_EPOCH), 0, NULL));
    expect("1");
    CHECK(!strcmp(event.topic, "T") && !strcmp(event.buffer_type, "JSON") && event.cause == ATMIQ_PUBLISHED);
    struct atmiq_event first = event;
    expect_only("2");
    const struct { struct atmiq_subscription *wanted; const char *events; } cases[] = {
        {WANT(.topic = "T", .start = ATMIQ_FROM_BOOKMARK, .bookmark = first.bookmark), "2 completed"},
        {WANT(.topic = "T", .start = ATMIQ_FROM_TIME, .time = first.published_at), "1 2 completed"},
        {WANT(.topic = "T", .start = ATMIQ_FROM_TIME, .time = event.published_at + 1), "completed"},
        {WANT(.topic = "T"), "completed"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        OK(atmiq_stream_unsubscribe(stream, "s", 0, NULL));
        OK(atmiq_stream_subscribe(stream, cases[i].wanted, ATMIQ_ACK_COMPLETED, NULL));
        expect_only(cases[i].events);
    }
    kill_daemon();
    start_daemon(NULL);
    OK(atmiq_stream_publish(stream, JSON("T", "3"), 0, NULL));
    expect_only("3");
    CHECK_EQ(atmiq_stream_next(stream, &event, 20), ATMIQ_NO_MESSAGE);
}

TEST(keyed_topics_are_queried_followed_and_deleted)
{
    start();
    publish("K", "{\"id\":1,\"n\":1}");
    publish("K", "{\"id\":2,\"n\":2}");
    publish("K", "{\"id\":3,\"n\":3,\"x\":0}");
    OK(atmiq_stream_query(stream, WANT(.topic = "K", .filter = "/n > 1", .order_by = "/n DESC", .top_n = 1, .skip_n = 1), ATMIQ_ACK_STATS, NULL));
    expect_only("( {\"id\":2,\"n\":2} ) stats");
    CHECK(event.topic_matches == 3 && event.matches == 2 && event.records_returned == 1);
    OK(atmiq_stream_query(stream, WANT(.topic = "K", .options = ATMIQ_HAS_TOP_N), ATMIQ_ACK_STATS, NULL));
    expect_only("( ) stats");
    CHECK_EQ(event.matches, 3);
    OK(atmiq_stream_query(stream, WANT(.topic = "K", .keys = (const char *[]){"1"}, .key_count = 1), 0, NULL));
    expect_only("( {\"id\":1,\"n\":1} )");

    unsigned options = ATMIQ_DELTA | ATMIQ_NO_EMPTIES | ATMIQ_OUT_OF_FOCUS;
    OK(atmiq_stream_query_and_subscribe(stream, WANT(.topic = "K", .filter = "/n > 1", .order_by = "/n", .options = options), 0, NULL));
    expect_only("( {\"id\":2,\"n\":2} {\"id\":3,\"n\":3,\"x\":0} )");
    publish("K", "{\"id\":2,\"n\":2}");
    OK(atmiq_publish(JSON("K", "{\"id\":3,\"n\":4}", .options = ATMIQ_DELTA), 0));
    expect_only("{\"id\":3,\"n\":4}");
    CHECK(event.cause == ATMIQ_CHANGED && !strcmp(event.key, "3"));
    publish("K", "{\"id\":3,\"n\":0}");
    expect_only("{\"id\":3,\"n\":0}");
    CHECK_EQ(event.cause, ATMIQ_UNMATCHED);
    OK(atmiq_stream_delete_where(stream, "K", "/n > 0", ATMIQ_ACK_STATS, NULL));
    expect("stats");
    CHECK_EQ(event.records_deleted, 2);
    expect_only("{\"id\":2,\"n\":2}");
    CHECK_EQ(event.cause, ATMIQ_DELETED);
    OK(atmiq_publish(JSON("K", "{\"id\":5,\"n\":5}", .lifetime = 20), 0));
    expect_only("{\"id\":5,\"n\":5} {\"id\":5,\"n\":5}");
    CHECK_EQ(event.cause, ATMIQ_EXPIRED);
}

static void resume(void)
{
    OK(atmiq_stream_unsubscribe(stream, NULL, 0, NULL));
    OK(atmiq_stream_subscribe(stream, WANT(.topic = "T", .start = ATMIQ_FROM_MOST_RECENT, .store = store), 0, NULL));
}

static void check_progress(const char *most_recent, uint64_t oldest)
{
    struct atmiq_bookmark bookmark;
    uint64_t sequence;
    OK(atmiq_bookmarks_most_recent(store, "s", &bookmark));
    CHECK_TEXT(bookmark.text, most_recent);
    OK(atmiq_bookmarks_oldest_bookmark_seq(store, "s", &sequence));
    CHECK_EQ(sequence, oldest);
}

TEST(each_store_resumes_after_the_unbroken_run_of_discards)
{
    enum { MEMORY, IN_FILE, DAEMON };
    const char *bodies[] = {"1", "2", "3", "4"};
    start();
    for (int i = 0; i < 4; i++)
        publish("T", bodies[i]);
    for (int kind = MEMORY; kind <= DAEMON; kind++) {
        struct atmiq_bookmark at[4];
        uint64_t sequence;
        int discarded;
        OK(kind == MEMORY ? atmiq_bookmarks_open_memory(&store)
           : (kind == IN_FILE ? atmiq_bookmarks_open_file : atmiq_bookmarks_open_daemon)("marks", &store));
        resume();
        for (int i = 0; i < 4; i++) {
            expect(bodies[i]);
            OK(atmiq_bookmarks_log(store, &event, &sequence));
            CHECK_EQ(sequence, i + 1);
            at[i] = event.bookmark;
        }
        OK(atmiq_bookmarks_discard_message(store, &event));
        OK(atmiq_bookmarks_discard(store, "s", &at[1]));
        check_progress("", 1);
        OK(atmiq_bookmarks_discard(store, "s", &at[0]));
        if (kind != MEMORY) {
            OK(atmiq_bookmarks_close(store));
            OK((kind == IN_FILE ? atmiq_bookmarks_open_file : atmiq_bookmarks_open_daemon)("marks", &store));
        }
        check_progress(at[1].text, 3);
        resume();
        for (int i = 2; i < 4; i++) {
            expect(bodies[i]);
            OK(atmiq_bookmarks_is_discarded(store, &event, &discarded));
            CHECK_EQ(discarded, i == 3);
        }
        OK(atmiq_bookmarks_purge(store, "s"));
        check_progress("", 0);
        OK(atmiq_bookmarks_persisted(store, "s", &at[2]));
        check_progress(at[2].text, 0);
        OK(atmiq_bookmarks_purge(store, NULL));
        check_progress("", 0);
        OK(atmiq_bookmarks_close(store));
    }
}

static void discard_publish_and_enqueue(int in_branch)
{
    start();
    publish("T", "1");
    if (in_branch)
        open_rm();
    OK(atmiq_bookmarks_open_daemon("marks", &store));
    for (int commit = 0; commit <= 1; commit++) {
        resume();
        expect_only("1");
        OK(in_branch ? XA(start, "b", TMNOFLAGS) : atmiq_begin(0));
        OK(atmiq_bookmarks_log(store, &event, NULL));
        publish("OUT", "2");
        enqueue("3");
        OK(atmiq_bookmarks_discard_message(store, &event));
        INVALID(atmiq_bookmarks_purge(store, NULL), "in a transaction");
        if (in_branch) {
            XA_DOES(end, "b", TMSUCCESS);
            XA_DOES(prepare, "b", TMNOFLAGS);
            OK(commit ? XA(commit, "b", TMNOFLAGS) : XA(rollback, "b", TMNOFLAGS));
        } else {
            OK(commit ? atmiq_commit() : atmiq_rollback());
        }
        check_progress(commit ? event.bookmark.text : "", !commit);
    }
    OK(atmiq_stream_unsubscribe(stream, NULL, 0, NULL));
    OK(atmiq_stream_subscribe(stream, WANT(.topic = "OUT", .start = ATMIQ_FROM_EPOCH), 0, NULL));
    expect_only("2");
    OK(atmiq_stream_consume(stream, CONSUMER(.max_backlog = 9), 0, NULL));
    expect_only("3");
}

TEST(a_discard_a_publish_and_an_enqueue_share_a_transaction)
{
    discard_publish_and_enqueue(0);
}

TEST(a_discard_a_publish_and_an_enqueue_share_a_branch)
{
    discard_publish_and_enqueue(1);
}

static int publish_note(const char *field, unsigned options)
{
    char text[700];
    sprintf(text, "{\"id\":1,\"%s\":\"%0600d\"}", field, 0);
    return atmiq_publish(JSON("K", text, .options = options), 0);
}

TEST(a_prepared_delta_merges_whatever_is_tried_before_its_commit)
{
    start_daemon("max_message_size = 1024\n" CONFIG);
    publish("K", "{\"id\":1,\"balance\":5}");
    open_rm();
    XA_DOES(start, "one", TMNOFLAGS);
    OK(publish_note("first", ATMIQ_DELTA));
    XA_DOES(end, "one", TMSUCCESS);
    XA_DOES(prepare, "one", TMNOFLAGS);
    for (int restarts = 0; restarts < 2; restarts++) {
        GIVES(publish_note("second", ATMIQ_DELTA), ATMIQ_CONFLICT, "max_message_size");
        GIVES(publish_note("second", 0), ATMIQ_CONFLICT, "max_message_size");
        OK(atmiq_publish(JSON("K", "{\"id\":1,\"small\":1}", .options = ATMIQ_DELTA), 0));
        kill_daemon();
        start_daemon(restarts ? "max_message_size = 512\n" CONFIG : NULL);
    }
    XA_DOES(commit, "one", TMNOFLAGS);
    CHECK_CONTAINS(command("query K"), "{\"id\":1,\"balance\":5,\"small\":1,\"first\":\"000");
    publish("K", "{\"id\":1}");
}

TEST(a_prepared_delta_does_not_take_the_place_of_a_damaged_record)
{
    if (getenv("ATMIQ_TEST_STORE"))
        skip("it damages a data folder");
    start_daemon(CONFIG);
    publish("K", "{\"id\":1,\"balance\":5}");
    command("topic purge K --yes");
    open_rm();
    XA_DOES(start, "one", TMNOFLAGS);
    OK(atmiq_publish(JSON("K", "{\"id\":1,\"note\":2}", .options = ATMIQ_DELTA), 0));
    XA_DOES(end, "one", TMSUCCESS);
    XA_DOES(prepare, "one", TMNOFLAGS);
    /* A start copies the store's log into its database. */
    stop_daemon();
    start_daemon(NULL);
    stop_daemon();
    RUNS("LC_ALL=C sed s/balance/balanze/g data/atmiq.db > damaged && cat damaged > data/atmiq.db");
    start_daemon(NULL);
    XA_DOES(commit, "one", TMNOFLAGS);
    CHECK(!strstr(command("query K"), "note"));
    CHECK_TEXT(command("subscribe K --from epoch --until-completed"), "{\"id\":1,\"note\":2}\n");
    CHECK_CONTAINS(read_file("log"), "its record is unchanged");
}

TEST(only_an_administrator_purges_or_deletes_and_the_log_says_who)
{
    if (geteuid() != 0)
        skip("only root can run a client as another user");
    /* Only a local client is known by its uid. */
    unsetenv("TEST_OVER_TLS");
    CHECK_EQ(chmod(".", 0777), 0);
    start_daemon("[[allow]]\nwho = ['user:61001']\npublish = ['*']\nsubscribe = ['*']\nadminister = ['QSPACE/*']\n"
                 "[[allow]]\nwho = ['user:61002']\nadminister = ['*']");
    publish("T", "1");
    for (int allowed = 0; allowed <= 1; allowed++)
        join(SPAWN({
            CHECK_EQ(setuid(61001 + allowed), 0);
            CHECK_CONTAINS(command("topic purge T --yes"), allowed ? "removed 1 message" : "`administer`");
            CHECK_CONTAINS(command("topic delete T --yes"), allowed ? "deleted T" : "`administer`");
        }));
    CHECK_CONTAINS(read_file("log"), "an operator removed a topic's messages topic=\"T\" count=1 by=\"uid=61002");
    CHECK_CONTAINS(read_file("log"), "an operator deleted a topic topic=\"T\" by=\"uid=61002");
}

TEST(leases_limit_the_backlog_and_run_out)
{
    start();
    enqueue("a");
    enqueue("b");
    OK(atmiq_stream_consume(stream, CONSUMER(), ATMIQ_ACK_PROCESSED, NULL));
    expect("processed");
    CHECK_EQ(event.max_backlog, 1);
    expect_only("a");
    OK(atmiq_stream_acknowledge(stream, &event.bookmark, 1, 0, NULL));
    GIVES(atmiq_stream_acknowledge(stream, &event.bookmark, 1, 0, NULL), ATMIQ_ROLLED_BACK, "not under lease");
    expect_only("b");
    OK(atmiq_stream_unsubscribe(stream, "c", 0, NULL));
    OK(atmiq_stream_consume(stream, CONSUMER(.lease = 50), 0, NULL));
    expect("b b");
}

TEST(the_example_carries_on_where_it_stopped)
{
    start();
    publish("T", "1");
    publish("T", "2");
    publish("T", "3");
    setenv("SUBSCRIBER", built("subscriber"), 1);
    CHECK_TEXT(RUNS("\"$SUBSCRIBER\" T marks 2"), "1\n2\n");
    publish("T", "4");
    CHECK_TEXT(RUNS("\"$SUBSCRIBER\" T marks 2"), "3\n4\n");
}

TEST(mistakes_are_named)
{
    struct atmiq_bookmarks *second;
    struct atmiq_bookmark foreign = {{0}}, unterminated;
    memset(foreign.text, '1', 48);
    memset(unterminated.text, '1', sizeof unterminated.text);
    GIVES(atmiq_stream_open(NULL, &stream), ATMIQ_NO_DAEMON, "");
    CHECK(!stream);
    INVALID(atmiq_stream_open(OPTIONS(.publish_store = "unsent"), &stream), "needs a client name");
    INVALID(atmiq_stream_open(OPTIONS(.reserved = {1}), &stream), "all zeroes");
    INVALID(atmiq_stream_next(NULL, &event, 0), "stream is NULL");
    start();
    const struct { struct atmiq_subscription *wrong; const char *cause; } cases[] = {
        {NULL, "subscription is NULL"},
        {WANT(), "topic is NULL"},
        {WANT(.topic = "T", .start = 9), "not a start"},
        {WANT(.topic = "T", .time = 1), "own value of start"},
        {WANT(.topic = "T", .start = ATMIQ_FROM_MOST_RECENT), "store is NULL"},
        {WANT(.topic = "T", .start = ATMIQ_FROM_BOOKMARK, .bookmark = {"x"}), "bookmark"},
        {WANT(.topic = "T", .top_n = 1), "need a query"},
        {WANT(.topic = "T", .key_count = 1), "keys is NULL"},
        {WANT(.topic = "T", .options = 1), "all zeroes"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        INVALID(atmiq_stream_subscribe(stream, cases[i].wrong, 0, NULL), cases[i].cause);
    GIVES(atmiq_stream_subscribe(stream, WANT(.topic = "T", .start = ATMIQ_FROM_BOOKMARK, .bookmark = foreign), 0, NULL), ATMIQ_BAD_BOOKMARK, "log");
    INVALID(atmiq_stream_subscribe(stream, WANT(.topic = "T", .filter = "/a >"), ATMIQ_ACK_ALL, NULL), "");
    expect_only("received processed!");
    INVALID(atmiq_stream_publish(stream, JSON("T", "1"), 0x100, NULL), "ack types");
    INVALID(atmiq_publish(JSON("T", "1", .lifetime = -1), 0), "negative");
    INVALID(atmiq_publish(&(struct atmiq_publication){.topic = "T", .length = 1}, 0), "data is NULL");
    INVALID(atmiq_publish(JSON("T", "1"), ATMIQ_NEEDS_TRANSACTION), "needs a transaction");
    INVALID(atmiq_stream_acknowledge(stream, &unterminated, 1, 0, NULL), "not terminated");
    INVALID(atmiq_stream_cancel(stream, &foreign, (size_t)-1, 0, NULL), "too many");
    INVALID(atmiq_stream_next(stream, &event, -2), "negative");
    OK(atmiq_bookmarks_open_file("marks", &store));
    GIVES(atmiq_bookmarks_open_file("marks", &second), ATMIQ_CONFLICT, "in use");
    INVALID(atmiq_bookmarks_log(store, &event, NULL), "not a message");
    OK(atmiq_stream_publish(stream, JSON("K", "{}"), 0, NULL));
    INVALID(atmiq_stream_close(stream), "");
    OK(atmiq_stream_close(NULL));
    OK(atmiq_bookmarks_close(NULL));
}

TEST(ubf_bodies_are_filtered_under_keys_that_the_publisher_gives)
{
    write_file("prices.fd", "PRICE 1002 long - -\n");
    setenv("FLDTBLDIR", ".", 1);
    setenv("FIELDTBLS", "prices.fd", 1);
    start_daemon("[topic.U]\nkey = []");
    char *address = strdup(getenv("ATMIQ_ADDR"));
    setenv("ATMIQ_ADDR", "./nothing-listens-here", 1);
    OK(atmiq_stream_open(OPTIONS(.address = address, .options = ATMIQ_UBF_AS_TEXT), &stream));
    free(address);
    const char *rows[][2] = {{"a", "200"}, {"b", "300"}, {"a", "50"}};
    for (size_t i = 0; i < COUNT(rows); i++) {
        char text[64];
        struct atmiq_publication record = {
            .topic = "U", .data = text, .buffer_type = "UBF", .key = rows[i][0], .options = ATMIQ_UBF_TEXT};
        record.length = sprintf(text, "((BFLDID32)33555434)\t%s\n", rows[i][1]);
        OK(atmiq_stream_publish(stream, &record, 0, NULL));
    }
    CHECK_EQ(flush(), 0);
    OK(atmiq_stream_query(stream, WANT(.topic = "U", .filter = "/PRICE > 100"), 0, NULL));
    expect("(");
    OK(atmiq_stream_next(stream, &event, 5000));
    CHECK_TEXT(event.key, "b");
    CHECK_CONTAINS(event.data, "\t300\n");
    expect_only(")");
}

TEST(a_subscription_that_retention_overtakes_ends)
{
    start_daemon("[topic.T]\nmax_bytes = 100");
    OK(atmiq_stream_open(NULL, &stream));
    OK(atmiq_stream_subscribe(stream, WANT(.topic = "T"), 0, NULL));
    for (int i = 0; i < 10; i++)
        publish("T", "1");
    expect_only("ended!");
    CHECK_EQ(event.status, ATMIQ_BAD_BOOKMARK);
}

TEST(two_users_of_one_daemon_bookmark_conflict)
{
    struct atmiq_bookmarks *rival;
    start();
    publish("T", "1");
    OK(atmiq_bookmarks_open_daemon("marks", &store));
    OK(atmiq_bookmarks_open_daemon("marks", &rival));
    resume();
    expect_only("1");
    OK(atmiq_bookmarks_log(store, &event, NULL));
    OK(atmiq_bookmarks_log(rival, &event, NULL));
    OK(atmiq_bookmarks_discard_message(store, &event));
    CHECK_EQ(atmiq_bookmarks_discard_message(rival, &event), ATMIQ_CONFLICT);
    OK(atmiq_bookmarks_close(rival));
}

TEST(leases_of_a_lost_connection_are_not_handed_out)
{
    start();
    enqueue("1");
    enqueue("2");
    OK(atmiq_stream_consume(stream, CONSUMER(.max_backlog = 5), 0, NULL));
    expect("1");
    kill_daemon();
    start_daemon(NULL);
    CHECK(atmiq_stream_acknowledge(stream, &event.bookmark, 1, 0, NULL) != ATMIQ_OK);
    expect_only("1 2");
}

TEST(a_flush_that_fails_does_not_say_that_nothing_was_done)
{
    /* Its timeout is too short for a handshake on a busy machine. */
    unsetenv("TEST_OVER_TLS");
    size_t count;
    start_daemon(CONFIG);
    OK(atmiq_stream_open(OPTIONS(.name = "me", .timeout = 200), &stream));
    kill_daemon();
    atmiq_stream_publish(stream, JSON("T", "1"), 0, NULL);
    GIVES(atmiq_stream_flush(stream, &refused, &count), ATMIQ_UNKNOWN, "stay queued");
}

TEST(a_bookmark_store_refuses_a_query_result)
{
    start();
    publish("K", "{\"id\":1}");
    OK(atmiq_bookmarks_open_memory(&store));
    OK(atmiq_stream_query(stream, WANT(.topic = "K"), 0, NULL));
    expect("( {\"id\":1}");
    INVALID(atmiq_bookmarks_log(store, &event, NULL), "query");
}
