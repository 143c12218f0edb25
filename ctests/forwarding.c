/* Automatic queues, poison messages, and reloading their definitions. */
#include "harness/servers.h"

#define WITH_QCONF "server_grace = '1s'\n[space.QSPACE]\nqconf = 'q.conf'\n"

static void start_with(const char *definitions)
{
    char text[512];
    snprintf(text, sizeof text, "@,svcnm=-,autoq=n\n%s", definitions);
    write_file("q.conf", text);
    start_daemon(WITH_QCONF);
}

static int request(const char *queue, const char *text)
{
    TPQCTL ctl = {.flags = TPQREPLYQ | TPQFAILUREQ | TPQCORRID, .replyqueue = "REPLY",
                  .failurequeue = "FAILED", .urcode = 5};
    strncpy(ctl.corrid, text, sizeof ctl.corrid - 1);
    return put_with(queue, text, &ctl, 0);
}

static TPQCTL arrives(const char *queue, const char *expected)
{
    TPQCTL ctl = {.flags = TPQWAIT};
    GETS(get_with(queue, &ctl, 0), expected);
    return ctl;
}

TEST(success_puts_the_reply_on_the_reply_queue)
{
    start_daemon("[space.QSPACE.queue.'@']\n[space.QSPACE.queue.WORK]\nforward_to = '@'");
    start_server();
    OK(put("WORK", "unanswered"));
    OK(request("WORK", "one"));
    TPQCTL ctl = arrives("REPLY", "one");
    CHECK_TEXT(ctl.corrid, "one");
    CHECK(ctl.urcode == 42 && ctl.flags & TPQCORRID && !(ctl.flags & TPQREPLYQ));
    CHECK_EQ(queue_count("WORK", "depth"), 0);
    HOLDS("SIDE", "unanswered one");

    ctl = (TPQCTL){.flags = TPQREPLYQ | TPQREPLYQOS, .replyqueue = "REPLY", .reply_qos = TPQQOSNONPERSISTENT};
    OK(put_with("WORK", "light", &ctl, 0));
    CHECK_EQ(arrives("REPLY", "light").delivery_qos, TPQQOSNONPERSISTENT);
}

TEST(spent_tries_fill_the_failure_queue_and_the_error_queue)
{
    start_with("T,svcnm=WORK,autoq=T,tries=3\nY,svcnm=WORK,autoq=y,tries=2,errorq=OWN");
    start_server();
    OK(request("T", "fail"));
    TPQCTL failure = arrives("FAILED", "sorry");
    CHECK(strcmp(failure.corrid, "fail") == 0 && failure.urcode == 5);
    CHECK_CONTAINS(read_file("log"), "atmiq differs: with no errorq");
    CHECK(!strstr(read_file("log"), "waitinit"));
    kill_daemon();
    start_daemon(NULL);
    TPQCTL parked = arrives("ERRORQ", "fail");
    CHECK(strcmp(parked.replyqueue, "REPLY") == 0 && parked.flags & TPQCORRID);
    HOLDS("SIDE", "");

    OK(request("Y", "mute"));
    arrives("FAILED", "mute");
    HOLDS("OWN", "mute");
    HOLDS("SIDE", "mute mute");
    HOLDS("REPLY", "");
    CHECK_TEXT(served(), "fail fail fail mute mute ");
}

TEST(the_failure_queue_can_ask_for_the_request_and_a_missing_reply_queue_loses_nothing)
{
    start_daemon("[space.QSPACE]\nerror_queue = 'DEAD'\n[space.QSPACE.queue.SIDE]\n[space.QSPACE.queue.FAILED]\n"
                 "[space.QSPACE.queue.Q]\nforward_to = 'WORK'\nfailure_gets_request = true");
    start_server();
    OK(request("Q", "fail"));
    arrives("FAILED", "fail");
    OK(request("Q", "answered"));
    arrives("DEAD", "fail");
    CHECK_EQ(arrives("DEAD", "answered").urcode, 42);
    CHECK_EQ(queue_count("Q", "depth"), 0);
}

static void fail_with_the_time(TPSVCINFO *info)
{
    char text[32];
    sprintf(text, "%f", seconds());
    OK(put_with("TIMES", text, CTL(0), TPNOTRAN));
    tpreturn(TPFAIL, 0, info->data, 0, 0);
}

TEST(waits_grow_to_their_maximum_and_survive_a_restart_with_the_tries)
{
    own_service = fail_with_the_time;
    start_with("Q,svcnm=OWN,autoq=T,tries=4,waitinit=1,waitretry=2,waitretrymax=3");
    start_server();
    double last = seconds();
    OK(put("Q", "m"));
    const double waits[] = {1, 2, 3, 3};
    for (size_t i = 0; i < COUNT(waits); i++) {
        OK(get_waiting("TIMES"));
        CHECK(atof(got) - last >= waits[i] - 0.01);
        last = atof(got);
        if (i == 1) {
            AWAIT(queue_count("Q", "delayed") == 1);
            kill_daemon();
            start_daemon(NULL);
        }
    }
    arrives("ERRORQ", "m");
    HOLDS("TIMES", "");
    CHECK_CONTAINS(read_file("log"), "atmiq differs: Enduro/X 8 does not apply waitinit");
}

TEST(a_service_that_nobody_offers_can_cost_tries_and_no_message_goes_round_for_ever)
{
#define FAILING "forward_to = '@', tries = 2, wait_for_server = false"
    start_daemon("[space.QSPACE.queue]\n'@' = {}\nA = {" FAILING ", error_queue = 'B'}\n"
                 "B = {" FAILING ", error_queue = 'A'}\nFAILED = {" FAILING ", error_queue = 'B'}");
    OK(request("A", "m"));
    /* The request, and its one failure, which the automatic failure queue gave up on. */
    AWAIT(queue_count("ERRORQ", "depth") == 2);
    HOLDS("ERRORQ", "m m");
    CHECK_CONTAINS(read_file("log"), "no server offers the service A");
}

TEST(an_option_that_enduro_x_ignores_is_obeyed_with_a_warning)
{
    start_with("");
    OK(put("Q", "second"));
    CHECK(!strstr(read_file("log"), "Enduro/X ignores"));
    OK(put_with("Q", "first", CTL(.flags = TPQTOP), 0));
    HOLDS("Q", "first second");
    CHECK_CONTAINS(read_file("log"), "Enduro/X ignores");
}

TEST(a_server_that_is_restarting_costs_no_tries)
{
    start_daemon("server_grace = '1m'\n[space.QSPACE.queue.'@']\n[space.QSPACE.queue.Q]\nforward_to = 'WORK'");
    stop_server(start_server());
    OK(request("Q", "1"));
    stop_daemon();
    start_daemon(NULL);
    OK(request("Q", "2"));
    start_server();
    arrives("REPLY", "1");
    arrives("REPLY", "2");
}

TEST(a_server_that_dies_or_overruns_costs_a_try_and_its_work)
{
    start_with("Q,svcnm=WORK,autoq=T,tries=2,txtout=1");
    for (int i = 0; i < 4; i++)
        start_server();
    OK(request("Q", "die"));
    arrives("FAILED", "die");
    OK(request("Q", "hold"));
    arrives("FAILED", "hold");
    OK(put("GO", ""));
    OK(request("Q", "next"));
    arrives("REPLY", "next");
    HOLDS("ERRORQ", "die hold");
    HOLDS("SIDE", "next");
    CHECK_TEXT(served(), "die die hold hold next ");
}

static void hold_until_told(TPSVCINFO *info)
{
    OK(put("SIDE", info->data));
    note(info->data);
    AWAIT(access("go", F_OK) == 0);
    tpreturn(TPSUCCESS, 0, info->data, 0, 0);
}

TEST(a_daemon_that_stops_while_forwarding_forwards_again)
{
    own_service = hold_until_told;
    start_with("Q,svcnm=OWN,autoq=T");
    start_server();
    for (int clean = 0; clean <= 1; clean++) {
        unlink("served.log");
        unlink("go");
        OK(request("Q", "m"));
        AWAIT(*served());
        CHECK_CONTAINS(command("tx list"), "forwarder of QSPACE/Q");
        clean ? stop_daemon() : kill_daemon();
        write_file("go", "");
        start_daemon("server_grace = '1m'\n[space.QSPACE]\nqconf = 'q.conf'");
        arrives("REPLY", "m");
        CHECK_TEXT(served(), "m m ");
        HOLDS("SIDE", "m");
    }
}

TEST(workers_and_sync_say_how_many_are_forwarded_at_once)
{
    own_service = hold_until_told;
    start_with("N,svcnm=OWN,autoq=T,workers=4\nY,svcnm=OWN,autoq=T,workers=4,sync=y\n"
               "C,svcnm=OWN,autoq=T,workers=4,sync=c");
    start_server();
    start_server();
    /* With two servers: N takes all four, Y one more than it could send, and C one. */
    const struct { const char *queue; long locked; } cases[] = {{"N", 4}, {"Y", 3}, {"C", 1}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        unlink("go");
        unlink("served.log");
        begin(0);
        for (char text[] = "1"; *text <= '6'; ++*text)
            OK(request(cases[i].queue, text));
        OK(tpcommit(0));
        AWAIT(strlen(served()) == (i == 2 ? 2 : 4));
        CHECK_EQ(queue_count(cases[i].queue, "locked"), cases[i].locked);
        CHECK(strchr(served(), '1') && !strpbrk(served(), "3456"));
        write_file("go", "");
        AWAIT(queue_count("REPLY", "depth") == 6);
        const char *replies = drain("REPLY");
        if (i == 2)
            CHECK_TEXT(replies, "1 2 3 4 5 6");
    }
}

TEST(a_request_waits_uncalled_while_a_destination_is_full)
{
    start_daemon("[space.QSPACE.queue.SIDE]\n[space.QSPACE.queue.'@']\nmax_messages = 1\n"
                 "[space.QSPACE.queue.ERRORQ]\nmax_messages = 1\n"
                 "[space.QSPACE.queue.Q]\nmax_messages = 9\nforward_to = 'ECHO'\nworkers = 4");
    start_server();
    const char *destinations[] = {"REPLY", "FAILED", "ERRORQ"};
    for (size_t i = 0; i < COUNT(destinations); i++) {
        unlink("served.log");
        OK(put(destinations[i], "in the way"));
        OK(request("Q", "1"));
        OK(request("Q", "2"));
        OK(call("ECHO", "direct", 0));
        CHECK_TEXT(served(), "direct ");
        GETS(get(destinations[i]), "in the way");
        AWAIT(queue_count("REPLY", "depth") == 1);
        CHECK_EQ(queue_count("Q", "ready"), 1);
        arrives("REPLY", "1");
        arrives("REPLY", "2");
    }
}

TEST(those_behind_a_waiting_request_go_on_once_it_has_gone)
{
    start_daemon("[space.QSPACE.queue.REPLY]\nmax_messages = 1\n[space.QSPACE.queue.Q]\nforward_to = 'ECHO'");
    start_server();
    OK(put("REPLY", "in the way"));
    OK(request("Q", "waits"));
    OK(put("Q", "behind"));
    GETS(get("Q"), "waits");
    AWAIT(strcmp(served(), "behind ") == 0);
}

TEST(waiting_for_a_free_server_does_not_count_against_the_timeout)
{
    start_with("Q,svcnm=ECHO,autoq=T,txtout=1");
    start_server();
    char *hold = string("hold");
    OK(tpacall("WORK", hold, 0, TPNOREPLY));
    OK(put_with("GO", "", CTL(.flags = TPQTIME_REL, .deq_time = 2), 0));
    OK(request("Q", "patient"));
    arrives("REPLY", "patient");
    tpfree(hold);
}

static void pass_on(TPSVCINFO *info)
{
    note("passed");
    tpforward("NEXT", info->data, 0, 0);
}

static int offer_next(int argc, char **argv)
{
    (void)argc, (void)argv;
    return tpadvertise("NEXT", ECHO);
}

TEST(after_a_restart_tpforward_waits_for_the_next_server_too)
{
    own_service = pass_on;
    start_daemon("server_grace = '1m'\n[space.QSPACE.queue.'@']\n[space.QSPACE.queue.Q]\nforward_to = 'OWN'");
    stop_daemon();
    start_daemon(NULL);
    start_server();
    OK(request("Q", "m"));
    OK(call("ECHO", "after it", 0));
    SPAWN(ndrx_main_integra(0, NULL, offer_next, NULL, 0));
    arrives("REPLY", "m");
}

TEST(a_server_that_was_busy_while_the_store_was_reopened_serves_on)
{
    own_service = hold_until_told;
    start_with("Q,svcnm=OWN,autoq=T");
    start_server();
    OK(request("Q", "m"));
    AWAIT(*served());
    limit_daemons_files(1);
    DIAGNOSED(put("OTHER", "x"), QMEOS);
    limit_daemons_files(RLIM_INFINITY);
    AWAIT(put("OTHER", "x") == 0);
    write_file("go", "");
    arrives("REPLY", "m");
    HOLDS("SIDE", "m");
}

TEST(a_message_that_keeps_being_rolled_back_goes_to_the_error_queue)
{
    start_daemon("[space.QSPACE.queue.PLAIN]\n[space.QSPACE.queue.Q]\nmax_rollbacks = 3");
    OK(put("Q", "poison"));
    OK(put("Q", "good"));
    OK(put("PLAIN", "patient"));
    for (int i = 0; i < 3; i++) {
        pid_t reader = SPAWN({
            begin(0);
            GETS(get("Q"), "poison");
            OK(get("PLAIN"));
            if (i != 1)
                OK(tpabort(0));
        });
        join(reader);
        AWAIT(queue_count("Q", "locked") == 0);
        kill_daemon();
        start_daemon(NULL);
    }
    HOLDS("Q", "good");
    HOLDS("ERRORQ", "poison");
    HOLDS("PLAIN", "patient");
}

TEST(definitions_reload_and_a_bad_file_changes_nothing)
{
    write_file("q.conf", "Q\nGONE");
    start_daemon(WITH_QCONF);
    start_server();
    OK(put("Q", "1"));
    OK(put("Q", "2"));
    DIAGNOSED(put("NEW", "x"), QMEBADQUEUE);

    write_file("q.conf", "NEW\r\nQ,autoq=maybe");
    CHECK_CONTAINS(command("reload"), "q.conf:2: autoq: \"maybe\" is not n, y or T");
    CHECK_EQ(command_status, 1);
    DIAGNOSED(put("NEW", "x"), QMEBADQUEUE);
    write_file("q.conf", "NEW\nQ,mode=lifo");
    CHECK_TEXT(command("reload"), "");
    OK(put("NEW", "x"));
    OK(put("GONE", "x"));

    write_file("q.conf", "Q,mode=lifo,svcnm=ECHO,autoq=y");
    CHECK_EQ(kill(daemon_pid, SIGHUP), 0);
    AWAIT(queue_count("Q", "depth") == 0);
    CHECK_TEXT(served(), "2 1 ");
    write_file("atmiq.toml", "max_clients = 5");
    CHECK_CONTAINS(command("reload"), "`max_clients` needs a restart");
}
