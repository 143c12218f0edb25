/* A transaction's publishes join the log with its decision, and wait there for its database. */
#include <atmiq.h>

#include "harness/statements.h"

#define KEYED "[topic.accounts]\nkey = ['/id']\n"
#define FED "[subscription.copy]\ntopic = 'news'\nto = 'QSPACE/COPY'\n"

static void publish(const char *topic, const char *text, uint32_t options)
{
    struct atmiq_publication one = {.topic = topic, .data = text, .length = strlen(text), .options = options};
    strcpy(one.buffer_type, *text == '{' ? "JSON" : "STRING");
    CHECK_EQ(atmiq_publish(&one, 0), ATMIQ_OK);
}

static const char *replay(const char *topic)
{
    return command("subscribe %s --from epoch --until-completed", topic);
}

static const char *first_transaction(void)
{
    static char id[64];
    CHECK_EQ(sscanf(strstr(command("tx list --json"), "\"id\""), "\"id\": \"%48[0-9a-f]", id), 1);
    return id;
}

static void begin_with_a_row(void)
{
    begin(0);
    sql_on(atmiq_pg_connection(NULL), "INSERT INTO account VALUES (1, 5)");
}

static void commit_while_the_database_fails(void)
{
    freeze_resolvers();
    OK(tpcommit(TPTXCOMMITDLOG));
    crash_postgres();
    thaw_resolvers();
}

static void commit_and_roll_the_row_back_by_hand(void)
{
    char statement[256];
    freeze_resolvers();
    OK(tpcommit(TPTXCOMMITDLOG));
    sprintf(statement, "ROLLBACK PREPARED '%.200s'", sql("SELECT gid FROM pg_prepared_xacts"));
    sql(statement);
    thaw_resolvers();
    AWAIT(!strstr(command("tx list"), "committing"));
    CHECK_CONTAINS(command("tx list"), "mixed");
}

static void roll_back_and_forget(void)
{
    const char *id = first_transaction();
    command("tx rollback %s", id);
    CHECK_EQ(command_status, 0);
    command("tx forget %s", id);
    CHECK_EQ(command_status, 0);
}

static void crash_daemon(void)
{
    kill_daemon();
    start_daemon(NULL);
}

static int delete_where(const char *filter)
{
    struct atmiq_stream *stream;
    CHECK_EQ(atmiq_stream_open(NULL, &stream), ATMIQ_OK);
    int status = atmiq_stream_delete_where(stream, "accounts", filter, 0, NULL);
    if (status != ATMIQ_OK)
        CHECK_CONTAINS(atmiq_error(), "see `atmiq tx list`");
    atmiq_stream_close(stream);
    return status;
}

static long commits(void)
{
    long count;
    CHECK_EQ(sscanf(strstr(command("status --json"), "\"commits\""), "\"commits\": %ld", &count), 1);
    return count;
}

TEST(publishes_cost_no_sync_beside_the_decision)
{
    set_up_bank(RESOURCE KEYED FED "filter = '/wanted = 1'");
    HOLDS("COPY", "");
    long before = commits();
    for (int round = 0; round < 20; round++) {
        begin_with_a_row();
        publish("news", "opened", 0);
        publish("accounts", "{\"id\":1}", 0);
        OK(tpcommit(0));
    }
    /* On a slow machine, tidying may not wait for a commit to ride with. */
    long count = commits() - before;
    if (count < 20 || count > 23)
        FAIL("20 transactions took %ld syncs", count);
    CHECK_TEXT(command("query accounts"), "{\"id\":1}\n");
}

TEST(overlapping_commits_publish_in_the_order_of_their_rows)
{
    set_up_bank(RESOURCE KEYED FED);
    sql("INSERT INTO account VALUES (1, 0)");
    pid_t clients[4];
    for (size_t i = 0; i < COUNT(clients); i++)
        clients[i] = SPAWN(for (int round = 0; round < 25; round++) {
            begin(30);
            const char *count = "UPDATE account SET n = n + 1 RETURNING '{\"id\":1,\"n\":' || n || '}'";
            const char *record = sql_on(atmiq_pg_connection(NULL), count);
            publish("accounts", record, i % 2 ? ATMIQ_DELTA : 0);
            publish("news", record, 0);
            OK(tpcommit(round % 2 ? TPTXCOMMITDLOG : 0));
        });
    for (size_t i = 0; i < COUNT(clients); i++)
        join(clients[i]);
    char expected[2048] = "";
    for (int n = 1; n <= 100; n++)
        sprintf(expected + strlen(expected), "{\"id\":1,\"n\":%d}\n", n);
    AWAIT(queue_count("COPY", "depth") == 100);
    CHECK_TEXT(replay("accounts"), expected);
    CHECK_TEXT(replay("news"), expected);
    for (char *line = strtok(expected, "\n"); line; line = strtok(NULL, "\n"))
        CHECK_CONTAINS(command("get QSPACE/COPY"), line);
}

TEST(a_later_publish_neither_overtakes_nor_is_hidden_from_a_query)
{
    set_up_bank(RESOURCE KEYED);
    for (int round = 0; round < 10; round++) {
        begin_with_a_row();
        publish("accounts", "{\"id\":1,\"v\":1}", 0);
        OK(tpcommit(TPTXCOMMITDLOG));
        publish("accounts", "{\"id\":1,\"v\":2}", 0);
        CHECK_TEXT(command("query accounts"), "{\"id\":1,\"v\":2}\n");
    }
}

TEST(a_database_that_is_down_holds_up_only_the_readers_of_its_topics)
{
    set_up_bank(RESOURCE KEYED FED);
    publish("news", "before", 0);
    publish("accounts", "{\"id\":1,\"owner\":\"ann\"}", 0);
    begin_with_a_row();
    publish("news", "opened", 0);
    publish("accounts", "{\"id\":1,\"balance\":5}", ATMIQ_DELTA);
    commit_while_the_database_fails();
    publish("news", "after", 0);
    publish("other", "free", 0);
    crash_daemon();
    publish("accounts", "{\"id\":1,\"owner\":\"bob\"}", ATMIQ_DELTA);

    pid_t newcomer = SPAWN(CHECK_TEXT(command("subscribe news --count 2"), "opened\nafter\n"));
    pid_t replayer = SPAWN(CHECK_TEXT(replay("news"), "before\nopened\nafter\n"));
    pid_t query = SPAWN(CHECK_CONTAINS(command("query accounts"), "see `atmiq tx list`");
                        CHECK(command_status != 0));
    CHECK_TEXT(replay("other"), "free\n");
    CHECK_TEXT(command("subscribe news --from epoch --resume reader --count 1"), "before\n");
    join(query);
    HOLDS("COPY", "before");
    CHECK_CONTAINS(command("tx list --json"), "\"publishes\": 2");
    AWAIT(strstr(command("subscriptions"), "pid"));

    start_postgres();
    join(newcomer);
    join(replayer);
    CHECK_TEXT(sql("SELECT n FROM account"), "5");
    CHECK_TEXT(command("subscribe news --resume reader --until-completed"), "opened\nafter\n");
    CHECK_TEXT(command("query accounts"), "{\"id\":1,\"owner\":\"bob\",\"balance\":5}\n");
    HOLDS("COPY", "opened after");
}

TEST(a_release_that_a_crash_takes_back_shows_nothing_twice)
{
    set_up_bank(RESOURCE);
    begin_with_a_row();
    publish("news", "opened", 0);
    OK(tpcommit(0));
    const char *bookmark = strstr(command("subscribe news --from epoch --until-completed --json"), "bookmark");
    char after[128];
    CHECK_EQ(sscanf(bookmark, "bookmark\":\"%127[^\"]", after), 1);
    crash_daemon();
    CHECK_TEXT(replay("news"), "opened\n");
    CHECK_TEXT(command("subscribe news --from %s --until-completed", after), "");
    publish("news", "next", 0);
    CHECK_TEXT(command("subscribe news --from %s --until-completed", after), "next\n");
}

TEST(retention_and_purges_stop_at_what_is_withheld_and_go_on_later)
{
    set_up_bank(RESOURCE "[topic.small]\nmax_bytes = 40\n[topic.news]");
    publish("news", "before", 0);
    begin_with_a_row();
    publish("news", "opened", 0);
    publish("small", "one", 0);
    publish("small", "two", 0);
    commit_while_the_database_fails();
    publish("small", "six", 0);
    CHECK_CONTAINS(command("topic purge news --yes --json"), "\"held\": true");
    CHECK_CONTAINS(command("topic delete news --yes"), "atmiq tx list");
    CHECK(command_status != 0);
    CHECK_CONTAINS(command("topics --json"), "\"bytes\": 105");
    start_postgres();
    AWAIT(strstr(command("topics --json"), "\"bytes\": 35"));
    CHECK_TEXT(replay("small"), "six\n");
    CHECK_TEXT(replay("news"), "opened\n");
}

TEST(an_operators_rollback_leaves_the_topic_as_if_nothing_was_published)
{
    set_up_bank(RESOURCE KEYED FED);
    for (int id = 1; id <= 4; id++) {
        char record[64];
        sprintf(record, "{\"id\":%d,\"a\":0}", id);
        publish("accounts", record, 0);
    }
    begin_with_a_row();
    publish("news", "opened", 0);
    for (int id = 1; id <= 5; id++) {
        char record[64];
        sprintf(record, "{\"id\":%d,\"a\":1,\"void\":1}", id);
        publish("accounts", record, ATMIQ_DELTA);
    }
    commit_and_roll_the_row_back_by_hand();
    publish("news", "after", 0);
    /* More than a page lies between the withheld entries and those that were built on them. */
    begin(0);
    for (int i = 0; i < 600; i++)
        publish("accounts", "{\"id\":9}", 0);
    OK(tpcommit(0));
    publish("accounts", "{\"id\":2,\"a\":1}", ATMIQ_DELTA);
    publish("accounts", "{\"id\":2,\"b\":2}", ATMIQ_DELTA);
    publish("accounts", "{\"id\":3,\"c\":3}", 0);
    crash_daemon();
    roll_back_and_forget();
    GETS(get_waiting("COPY"), "after");

    for (int restarts = 0; restarts < 2; restarts++) {
        CHECK_TEXT(replay("news"), "after\n");
        CHECK_TEXT(command("query accounts --order-by /id"),
                   "{\"id\":1,\"a\":0}\n{\"id\":2,\"a\":1,\"b\":2}\n{\"id\":3,\"c\":3}\n{\"id\":4,\"a\":0}\n{\"id\":9}\n");
        CHECK_TEXT(command("subscribe accounts --from epoch --until-completed --filter /id=2"),
                   "{\"id\":2,\"a\":0}\n{\"id\":2,\"a\":1}\n{\"id\":2,\"a\":1,\"b\":2}\n");
        crash_daemon();
    }
    HOLDS("COPY", "");
}

TEST(rollbacks_of_one_key_in_the_order_of_their_commits_bring_its_record_back)
{
    set_up_bank(RESOURCE KEYED);
    publish("accounts", "{\"id\":1,\"a\":0}", 0);
    char *before = strdup(command("query accounts --json"));
    for (int round = 0; round < 2; round++) {
        begin_with_a_row();
        publish("accounts", round ? "{\"id\":1,\"b\":1}" : "{\"id\":1,\"a\":1}", ATMIQ_DELTA);
        commit_and_roll_the_row_back_by_hand();
    }
    roll_back_and_forget();
    roll_back_and_forget();
    CHECK_TEXT(replay("accounts"), "{\"id\":1,\"a\":0}\n");
    CHECK_TEXT(command("query accounts --json"), before);
    free(before);
}

TEST(a_rollback_keeps_a_later_delete_and_undoes_the_expiry_of_its_own_record)
{
    set_up_bank(RESOURCE KEYED);
    publish("accounts", "{\"id\":1}", 0);
    publish("accounts", "{\"id\":2}", 0);
    begin_with_a_row();
    struct atmiq_publication brief = {
        .topic = "accounts", .data = "{\"id\":1,\"a\":1}", .length = 14, .buffer_type = "JSON", .lifetime = 1};
    CHECK_EQ(atmiq_publish(&brief, 0), ATMIQ_OK);
    publish("accounts", "{\"id\":2,\"a\":1}", 0);
    commit_and_roll_the_row_back_by_hand();
    /* Two entries of 40 bytes, two of 54, and the expiry. */
    AWAIT(strstr(command("topics --json"), "\"bytes\": 234"));
    struct atmiq_stream *stream;
    CHECK_EQ(atmiq_stream_open(NULL, &stream), ATMIQ_OK);
    CHECK_EQ(atmiq_stream_delete_keys(stream, "accounts", (const char *[]){"2"}, 1, 0, NULL), ATMIQ_OK);
    AWAIT(strstr(command("topics --json"), "\"bytes\": 280"));
    atmiq_stream_close(stream);
    roll_back_and_forget();
    CHECK_TEXT(replay("accounts"), "{\"id\":1}\n{\"id\":2}\n");
    CHECK_TEXT(command("query accounts"), "{\"id\":1}\n");
    CHECK_CONTAINS(command("topics --json"), "\"bytes\": 120");
}

TEST(a_delete_by_filter_never_judges_a_withheld_record)
{
    set_up_bank(RESOURCE KEYED);
    publish("accounts", "{\"id\":1,\"closed\":0}", 0);
    publish("accounts", "{\"id\":2,\"closed\":1}", 0);
    begin_with_a_row();
    publish("accounts", "{\"id\":3,\"closed\":1}", 0);
    OK(tpcommit(TPTXCOMMITDLOG));
    CHECK_EQ(delete_where("/id = 3"), ATMIQ_OK);

    begin_with_a_row();
    publish("accounts", "{\"id\":1,\"closed\":1}", 0);
    commit_and_roll_the_row_back_by_hand();
    CHECK_EQ(delete_where("/closed = 1"), ATMIQ_BUSY);
    pid_t deleter = SPAWN(CHECK_EQ(delete_where("/closed = 1"), ATMIQ_OK));
    roll_back_and_forget();
    join(deleter);
    CHECK_TEXT(command("query accounts"), "{\"id\":1,\"closed\":0}\n");
}

TEST(a_pattern_does_not_pass_an_event_that_waits)
{
    set_up_bank(RESOURCE "[subscription.copy]\npattern = '^n'\nto = 'QSPACE/COPY'\n");
    begin_with_a_row();
    char *event = string("opened");
    CHECK(tppost("news", event, 0, 0) >= 0);
    tpfree(event);
    commit_while_the_database_fails();
    publish("notes", "after", 0);
    HOLDS("COPY", "");
    start_postgres();
    GETS(get_waiting("COPY"), "opened");
    GETS(get_waiting("COPY"), "after");
}
