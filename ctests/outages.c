/* What waits while a service has no server. */
#include "harness/asleep.h"
#include "harness/servers.h"

#define CONFIG "server_grace = '100ms'\n[space.QSPACE.queue.'@']\n[space.QSPACE.queue.IN]\nforward_to = "

static int post(const char *text)
{
    char *buffer = string(text);
    int count = tppost("sold", buffer, 0, 0);
    tpfree(buffer);
    return count;
}

static void send_one_way(const char *text)
{
    char *buffer = string(text);
    OK(tpacall("WORK", buffer, 0, TPNOREPLY));
    tpfree(buffer);
}

static void subscribe(void)
{
    OK(tpsubscribe("sold", NULL, &(TPEVCTL){.flags = TPEVSERVICE | TPEVPERSIST, .name1 = "WORK"}, 0));
}

/* The daemon will send it a job, which it will not read. */
static void freeze_idle_server(pid_t server)
{
    /* By the time that this is answered, so is the end of the server's last job. */
    command("status");
    await_asleep(server);
    CHECK_EQ(kill(server, SIGSTOP), 0);
    await_frozen(server);
}

/* Stops a server that is in a call of WORK("hold"), before it takes the next. */
static void stop_holding_server(pid_t server)
{
    AWAIT(strstr(served(), "hold"));
    CHECK_EQ(kill(server, SIGTERM), 0);
    OK(put("GO", "go"));
    join(server);
}

TEST(an_automatic_queue_keeps_its_backlog_and_says_why)
{
    start_daemon(CONFIG "'WORK'");
    stop_server(start_server());
    OK(put("IN", "a"));
    OK(put("IN", "b"));
    AWAIT(strstr(read_file("log"), "waits for a server of WORK"));
    CHECK_CONTAINS(command("status"), "QSPACE/IN waits for a server of WORK");
    start_server();
    AWAIT(queue_count("IN", "depth") == 0);
    HOLDS("SIDE", "a b");
    CHECK(!strstr(command("status"), "waits"));
}

static void PASS_ON(TPSVCINFO *request)
{
    tpforward("LATE", request->data, 0, 0);
}

static int offer_late(int argc, char **argv)
{
    (void)argc, (void)argv;
    return tpadvertise("LATE", WORK);
}

TEST(nor_does_a_forward_to_a_missing_server_cost_a_try)
{
    start_daemon(CONFIG "'OWN'");
    own_service = PASS_ON;
    start_server();
    OK(put("IN", "a"));
    AWAIT(strstr(command("status"), "QSPACE/IN waits for a server of LATE"));
    launch_server_with(offer_late);
    GETS(get_waiting("SIDE"), "a");
    HOLDS("ERRORQ", "");
}

static void ASK(TPSVCINFO *request)
{
    tpreturn(call("LATE", request->data, 0) == -1 ? TPFAIL : TPSUCCESS, 0, NULL, 0, 0);
}

TEST(nor_does_a_call_of_a_missing_server)
{
    start_daemon(CONFIG "'OWN'");
    own_service = ASK;
    start_server();
    OK(put("IN", "a"));
    AWAIT(strstr(command("status"), "QSPACE/IN waits for a server of LATE"));
    launch_server_with(offer_late);
    GETS(get_waiting("SIDE"), "a");
    HOLDS("ERRORQ", "");
}

TEST(one_way_calls_and_events_survive_a_restart_of_their_server)
{
    start_daemon(CONFIG "'WORK'");
    pid_t server = start_server();
    subscribe();
    send_one_way("hold");
    send_one_way("call");
    CHECK_EQ(post("early"), 1);
    stop_holding_server(server);
    CHECK_EQ(post("late"), 1);
    start_server();
    AWAIT(queue_count("SIDE", "depth") == 4);
    HOLDS("SIDE", "hold call early late");
}

TEST(a_persistent_subscription_outlasts_the_daemon_too_and_doubles_nothing)
{
    enum { EVENTS = 700 };
    char text[16];
    start_daemon(CONFIG "'WORK'");
    pid_t server = start_server();
    subscribe();
    CHECK_EQ(post("hold"), 1);
    begin(0);
    for (int i = 0; i < EVENTS; i++) {
        sprintf(text, "%d", i);
        CHECK_EQ(post(text), 1);
    }
    OK(tpcommit(0));
    stop_holding_server(server);
    kill_daemon();
    start_daemon(NULL);
    start_server();
    GETS(get("SIDE"), "hold");
    for (int i = 0; i < EVENTS; i++) {
        OK(get_waiting("SIDE"));
        CHECK_EQ(atoi(got), i);
    }
    HOLDS("SIDE", "");
}

TEST(a_call_or_event_that_its_server_never_read_goes_to_the_next)
{
    start_daemon(CONFIG "'WORK'");
    subscribe();
    for (int is_event = 0; is_event < 2; is_event++) {
        pid_t server = start_server();
        freeze_idle_server(server);
        if (is_event)
            CHECK_EQ(post("first"), 1);
        else
            send_one_way("first");
        send_one_way("second");
        kill_and_reap(server);
        server = start_server();
        AWAIT(queue_count("SIDE", "depth") == 2);
        HOLDS("SIDE", "first second");
        stop_server(server);
    }
    CHECK(!strstr(command("status"), "dropped"));
}

TEST(calls_that_wait_for_a_server_outlast_the_daemon_and_run_once)
{
    void (*ends[])(void) = {stop_daemon, kill_daemon};
    start_daemon(CONFIG "'WORK'");
    subscribe();
    for (size_t i = 0; i < COUNT(ends); i++) {
        pid_t server = start_server();
        freeze_idle_server(server);
        CHECK_EQ(post("event"), 1);
        send_one_way("call");
        kill_and_reap(server);
        AWAIT(call("ECHO", "", 0) == -1 && tperrno == TPENOENT);
        /* That answer waited for no disk. This one follows the storing of the call. */
        command("status");
        ends[i]();
        start_daemon(NULL);
        server = start_server();
        AWAIT(queue_count("SIDE", "depth") == 2);
        HOLDS("SIDE", "event call");
        stop_server(server);
        kill_daemon();
        start_daemon(NULL);
    }
    start_server();
    OK(call("WORK", "last", 0));
    HOLDS("SIDE", "last");
}

TEST(a_call_behind_a_busy_server_outlasts_a_stop_of_the_daemon)
{
    start_daemon(CONFIG "'WORK'");
    pid_t server = start_server();
    send_one_way("hold");
    send_one_way("next");
    AWAIT(queue_count("GO", "waiting") == 1);
    CHECK_EQ(kill(server, SIGSTOP), 0);
    await_frozen(server);
    stop_daemon();
    CHECK_CONTAINS(read_file("log"), "were dropped service=WORK count=1");
    kill_and_reap(server);
    start_daemon(NULL);
    start_server();
    AWAIT(queue_count("SIDE", "depth") == 2);
    HOLDS("SIDE", "hold next");
}

TEST(what_a_dead_server_may_have_run_is_counted_and_logged_and_not_run_again)
{
    start_daemon(CONFIG "'WORK'");
    subscribe();
    pid_t server = start_server();
    send_one_way("hold call");
    AWAIT(queue_count("GO", "waiting") == 1);
    kill_and_reap(server);
    AWAIT(strstr(command("status"), "1 call dropped"));
    server = start_server();
    CHECK_EQ(post("hold event"), 1);
    AWAIT(queue_count("GO", "waiting") == 1);
    kill_and_reap(server);
    AWAIT(strstr(command("status"), "2 calls dropped"));
    CHECK_CONTAINS(read_file("log"), "were dropped service=WORK count=1");
    start_server();
    OK(call("WORK", "last", 0));
    HOLDS("SIDE", "hold call hold event last");
}
