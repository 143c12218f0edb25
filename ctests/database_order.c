/* The database commits first: no message is seen, and no sole worker freed, before its rows. */
#include <atmiq.h>

#include "harness/statements.h"

static void open_and_credit(int accounts)
{
    char statement[64];
    begin(0);
    for (int id = 1; id <= accounts; id++) {
        sprintf(statement, "INSERT INTO account VALUES (%d, 0)", id);
        request(statement);
        sprintf(statement, "UPDATE account SET n = n + 10 WHERE id = %d", id);
        request(statement);
    }
    OK(tpcommit(0));
}

/* The database may be down when a reply comes, but never behind. */
static void check_when_up(const char *query)
{
    for (;;) {
        PGconn *connection = PQconnectdb("");
        PGresult *result = PQexec(connection, query);
        int has_answer = PQntuples(result) == 1;
        if (has_answer && *PQgetvalue(result, 0, 0) != 't')
            FAIL("a reply was seen before: %s", query);
        PQclear(result);
        PQfinish(connection);
        if (has_answer)
            return;
        usleep(5000);
    }
}

static void read_replies(int accounts)
{
    char query[96];
    for (int step = 0; step < 2 * accounts; step++) {
        AWAIT(get_waiting("OUT") == 0);
        int id = 0;
        sscanf(got, step % 2 ? "UPDATE account SET n = n + 10 WHERE id = %d" : "INSERT INTO account VALUES (%d", &id);
        CHECK_EQ(id, step / 2 + 1);
        sprintf(query, "SELECT count(*) = 1 FROM account WHERE id = %d AND n >= %d", id, step % 2 * 10);
        check_when_up(query);
    }
}

static void check_accounts(int accounts)
{
    CHECK_EQ(atoi(sql("SELECT count(*) FROM account")), accounts);
    CHECK_EQ(atoi(sql("SELECT count(DISTINCT id) FROM account WHERE n = 10")), accounts);
    HOLDS("OUT", "");
    HOLDS("ERRORQ", "");
    await_no_branch();
}

TEST(a_forward_sees_the_rows_of_the_one_before_it)
{
    set_up_bank(RESOURCE FORWARDING);
    start_database_server();
    start_database_server();
    open_and_credit(50);
    read_replies(50);
    check_accounts(50);
}

TEST(every_account_is_credited_once_and_before_its_reply_whatever_is_killed)
{
    enum { ACCOUNTS = 60 };
    set_up_bank(RESOURCE FORWARDING "tries = 1000");
    pid_t servers[] = {start_database_server(), start_database_server()};
    open_and_credit(ACCOUNTS);
    pid_t reader = SPAWN(read_replies(ACCOUNTS));
    unsigned seed = 7;
    int kills = 0;
    for (int rows; (rows = atoi(sql("SELECT count(*) FROM account"))) < ACCOUNTS - 5; kills++) {
        AWAIT(atoi(sql("SELECT count(*) FROM account")) > rows + 1);
        usleep(rand_r(&seed) % 5000);
        switch (kills < 3 ? kills : rand_r(&seed) % 4) {
        case 0:
            crash_postgres();
            start_postgres();
            break;
        case 1:
            kill_daemon();
            start_daemon(NULL);
            break;
        default:
            for (size_t i = 0; i < COUNT(servers); i++)
                kill_and_reap(servers[i]);
            for (size_t i = 0; i < COUNT(servers); i++)
                servers[i] = start_database_server();
        }
    }
    join(reader);
    CHECK(kills >= 3);
    check_accounts(ACCOUNTS);
}

static const char *first_transaction(void)
{
    static char id[64];
    CHECK_EQ(sscanf(strstr(command("tx list --json"), "\"id\""), "\"id\": \"%48[0-9a-f]", id), 1);
    return id;
}

/* Leaves a committed transaction whose database is down, and whose client has gone. */
static void commit_while_the_database_fails(void)
{
    OK(put("JOBS", "job"));
    begin(0);
    OK(get("JOBS"));
    sql_on(atmiq_pg_connection(NULL), "INSERT INTO account VALUES (1, 5)");
    OK(put("DONE", "done"));
    struct atmiq_publication news = {.topic = "news", .data = "opened", .length = 6};
    CHECK_EQ(atmiq_publish(&news, 0), ATMIQ_OK);
    freeze_resolvers();
    OK(tpcommit(TPTXCOMMITDLOG));
    crash_postgres();
    thaw_resolvers();
    AWAIT(strstr(command("tx list"), "db: not finished yet"));
}

static const char *news(void)
{
    return command("subscribe news --from epoch --until-completed");
}

TEST(messages_and_publishes_wait_through_a_restart_for_a_database_that_is_down)
{
    set_up_bank(RESOURCE "[topic.news]");
    commit_while_the_database_fails();
    for (int restarts = 0; restarts < 2; restarts++) {
        HOLDS("DONE", "");
        HOLDS("JOBS", "");
        CHECK_CONTAINS(command("tx list --json"), "\"publishes\": 1");
        CHECK_CONTAINS(command("tx list"), "QSPACE/JOBS +0 -1, QSPACE/DONE +1 -0");
        kill_daemon();
        start_daemon(NULL);
    }
    pid_t reader = SPAWN(CHECK_TEXT(news(), "opened\n"); CHECK_TEXT(sql("SELECT n FROM account"), "5"));
    start_postgres();
    join(reader);
    GETS(get_waiting("DONE"), "done");
    CHECK_TEXT(sql("SELECT n FROM account"), "5");
    kill_daemon();
    start_daemon(NULL);
    CHECK_TEXT(news(), "opened\n");
    CHECK_EQ(queue_count("JOBS", "depth") + queue_count("DONE", "depth"), 0);
}

TEST(an_operator_can_release_what_waits_and_the_rows_still_commit)
{
    set_up_bank(RESOURCE "[topic.news]");
    commit_while_the_database_fails();
    command("tx release %s", first_transaction());
    CHECK_EQ(command_status, 0);
    CHECK_CONTAINS(command("tx release %s", first_transaction()), "nothing that waits");
    kill_daemon();
    start_daemon(NULL);
    HOLDS("DONE", "done");
    start_postgres();
    AWAIT(is_true("SELECT count(*) = 1 FROM account"));
    await_no_branch();
    HOLDS("DONE", "");
    CHECK_TEXT(news(), "opened\n");
}

TEST(a_worker_stays_taken_through_a_restart_until_its_rows_are_committed)
{
    set_up_bank(RESOURCE FORWARDING);
    start_database_server();
    freeze_resolvers();
    open_and_credit(1);
    AWAIT(strstr(command("tx list"), "committing"));
    crash_postgres();
    thaw_resolvers();
    kill_daemon();
    start_daemon(NULL);
    AWAIT(strstr(command("status"), "QSPACE/IN waits for resource db to commit"));
    CHECK_EQ(queue_count("IN", "ready"), 1);
    start_postgres();
    read_replies(1);
    check_accounts(1);
}

TEST(one_server_goes_on_until_each_worker_waits_for_its_rows)
{
    set_up_bank(RESOURCE FORWARDING "workers = 6");
    start_database_server();
    freeze_resolvers();
    for (int requests = 0; requests < 8; requests++)
        request("INSERT INTO account VALUES (1, 0)");
    AWAIT(is_true("SELECT count(*) = 6 FROM pg_prepared_xacts"));
    CHECK_EQ(queue_count("IN", "ready"), 2);
    CHECK_EQ(queue_count("OUT", "ready"), 0);
    thaw_resolvers();
    AWAIT(queue_count("OUT", "ready") == 8);
    CHECK(is_true("SELECT count(*) = 8 FROM account"));
    await_no_branch();
}

TEST(a_database_that_is_down_costs_no_try)
{
    set_up_bank(RESOURCE FORWARDING);
    start_database_server();
    crash_postgres();
    open_and_credit(3);
    AWAIT(strstr(command("status"), "QSPACE/IN waits for resource db: xa_start"));
    start_postgres();
    read_replies(3);
    check_accounts(3);
}

TEST(no_success_is_seen_of_a_branch_that_was_rolled_back_by_hand)
{
    char statement[256];
    set_up_bank(RESOURCE FORWARDING);
    start_database_server();
    freeze_resolvers();
    request("INSERT INTO account VALUES (1, 0)");
    AWAIT(strstr(command("tx list"), "committing"));
    sprintf(statement, "ROLLBACK PREPARED '%.200s'", sql("SELECT gid FROM pg_prepared_xacts"));
    sql(statement);
    thaw_resolvers();
    AWAIT(strstr(command("tx list"), "mixed"));
    HOLDS("OUT", "");

    /* The request is still there, so it can be run again. */
    command("tx rollback %s", first_transaction());
    OK(get_waiting("OUT"));
    CHECK_TEXT(sql("SELECT count(*) FROM account"), "1");
    command("tx forget %s", first_transaction());
    HOLDS("OUT", "");
}

TEST(a_branch_that_is_gone_after_a_crash_is_judged_by_the_database)
{
    char statement[256];
    set_up_bank(RESOURCE);
    for (int commits = 1; commits >= 0; commits--) {
        begin(0);
        sprintf(statement, "INSERT INTO account VALUES (%d, 0)", commits);
        sql_on(atmiq_pg_connection(NULL), statement);
        OK(put("DONE", "opened"));
        freeze_resolvers();
        OK(tpcommit(TPTXCOMMITDLOG));
        sprintf(statement, "%s PREPARED '%.200s'", commits ? "COMMIT" : "ROLLBACK",
                sql("SELECT gid FROM pg_prepared_xacts"));
        kill_daemon();
        sql(statement);
        start_daemon(NULL);
        AWAIT(!strstr(command("tx list"), "committing"));
        CHECK_EQ(!strstr(command("tx list"), "went against the decision"), commits);
        HOLDS("DONE", commits ? "opened" : "");
    }
    CHECK(!strstr(read_file("log"), "presumed"));
}

TEST(a_database_with_no_room_to_prepare_costs_no_try)
{
    char statement[64];
    set_up_bank(RESOURCE FORWARDING);
    start_database_server();
    int slots = atoi(sql("SHOW max_prepared_transactions"));
    for (int slot = 0; slot < slots; slot++) {
        sprintf(statement, "BEGIN; PREPARE TRANSACTION 'other %d'", slot);
        sql(statement);
    }
    open_and_credit(3);
    AWAIT(strstr(command("status"), "QSPACE/IN waits for resource db"));
    for (int slot = 0; slot < slots; slot++) {
        sprintf(statement, "ROLLBACK PREPARED 'other %d'", slot);
        sql(statement);
    }
    read_replies(3);
    check_accounts(3);
}

TEST(a_message_on_a_node_waits_for_the_database_too)
{
    char *home = strdup(getenv("ATMIQ_ADDR"));
    CHECK_EQ(mkdir("east", 0700), 0);
    CHECK_EQ(chdir("east"), 0);
    setenv("ATMIQ_ADDR", "socket", 1);
    start_daemon("[space.EAST]\n[space.EAST.queue.Q]");
    CHECK_EQ(chdir(".."), 0);
    setenv("ATMIQ_ADDR", home, 1);
    free(home);
    set_up_bank(RESOURCE "[node.east]\naddress = 'east/socket'\nspaces = ['EAST']");

    begin(0);
    sql_on(atmiq_pg_connection(NULL), "INSERT INTO account VALUES (1, 5)");
    char *paid = string("paid");
    OK(tpenqueue("EAST", "Q", CTL(.flags = 0), paid, 0, 0));
    tpfree(paid);
    freeze_resolvers();
    OK(tpcommit(TPTXCOMMITDLOG));
    crash_postgres();
    thaw_resolvers();
    AWAIT(strstr(command("tx list"), "db: not finished yet"));
    CHECK(!strstr(command("get EAST/Q --peek"), "paid"));
    start_postgres();
    AWAIT(strstr(command("get EAST/Q --peek"), "paid"));
    CHECK_TEXT(sql("SELECT n FROM account"), "5");
}
