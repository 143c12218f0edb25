/* Callers and real server processes. */
#include <ubf.h>

#include "harness/asleep.h"
#include "harness/servers.h"

static pid_t set_up(void (*own)(TPSVCINFO *))
{
    own_service = own;
    start_daemon(NULL);
    return start_server();
}

static int send_text(const char *service, const char *text, long flags)
{
    char *buffer = string(text);
    int cd = tpacall(service, buffer, 0, flags);
    tpfree(buffer);
    return cd;
}

static int reply(int *cd, long flags)
{
    char *buffer = NULL;
    long length = 0;
    int result = tpgetrply(cd, &buffer, &length, flags);
    snprintf(got, sizeof got, "%.*s", (int)length, buffer ? buffer : "");
    tpfree(buffer);
    return result;
}

static void let_go(void)
{
    OK(put_with("GO", "", CTL(0), TPNOTRAN));
}

static void await_held(void)
{
    AWAIT(queue_count("GO", "waiting") == 1);
}

TEST(a_call_brings_back_the_reply_and_the_return_code)
{
    pid_t server = set_up(NULL);
    GETS(call("ECHO", "hello", 0), "hello");
    CHECK_EQ(tpurcode, 7);
    FAILS(call("WORK", "fail", 0), TPESVCFAIL);
    CHECK_TEXT(got, "sorry");
    CHECK_EQ(tpurcode, 42);
    FAILS(call("ABSENT", "", 0), TPENOENT);
    BECAUSE("no server offers the service ABSENT");
    FAILS(call("", "", 0), TPEINVAL);
    FAILS(call("ECHO", "", TPNOREPLY), TPEINVAL);
    FAILS(tpcall("ECHO", NULL, 0, NULL, NULL, 0), TPEINVAL);
    stop_server(server);
    CHECK_TEXT(served(), "hello fail done ");
    FAILS(call("ECHO", "", 0), TPENOENT);
}

TEST(empty_typed_and_largest_messages_go_both_ways)
{
    enum { LARGEST = 64 << 20 };
    pid_t server = set_up(NULL);
    char *large = tpalloc("CARRAY", NULL, LARGEST + 1), *out = string("kept");
    long length = -1, number = 5;
    OK(tpcall("ECHO", NULL, 0, &out, &length, TPNOCHANGE));
    CHECK(length == 0 && strcmp(out, "kept") == 0);
    FAILS(tpcall("ECHO", large, 1, &out, &length, TPNOCHANGE), TPEOTYPE);
    FAILS(tpcall("ECHO", large, LARGEST + 1, &out, &length, 0), TPEINVAL);
    large[LARGEST - 1] = 'z';
    OK(tpcall("ECHO", large, LARGEST, &out, &length, 0));
    CHECK(length == LARGEST && out[LARGEST - 1] == 'z');

    char *fields = tpalloc("UBF", NULL, 0);
    OK(Badd((UBFH *)fields, Bmkfldid(BFLD_LONG, 1), (char *)&number, 0));
    OK(tpcall("ECHO", fields, 0, &out, &length, 0));
    CHECK_EQ(Bcmp((UBFH *)fields, (UBFH *)out), 0);
    tpfree(fields), tpfree(large), tpfree(out);
    stop_server(server);
}

static void describe(TPSVCINFO *request)
{
    char *text = tprealloc(request->data, 100000);
    sprintf(text, "%s %s %ld %#lx %d %d", request->name, request->fname, request->len,
            request->flags, tpgprio(), strstr(request->cltid.clientdata, "name=services") != NULL);
    note(text);
    /* Another buffer, so that the moved request is the library's to free. */
    tpreturn(TPSUCCESS, 0, string(text), 0, 0);
}

TEST(a_service_is_told_about_its_request)
{
    pid_t server = set_up(describe);
    GETS(call("OWN", "abc", 0), "OWN own_service 4 0 50 1");
    begin(0);
    OK(tpsprio(-10, 0));
    GETS(call("OWN", "", 0), "OWN own_service 1 0x10 40 1");
    CHECK_EQ(tpgprio(), 40);
    FAILS(send_text("OWN", "", TPNOREPLY), TPEINVAL);
    CHECK_EQ(send_text("OWN", "", TPNOREPLY | TPNOTRAN), 0);
    AWAIT(strstr(served(), "1 0x4 50 1"));
    stop_server(server);
}

TEST(replies_are_collected_in_any_order_or_given_up)
{
    set_up(NULL);
    int held = send_text("WORK", "hold", 0), first = send_text("ECHO", "1", 0), cd = 999;
    int cancelled = send_text("ECHO", "2", 0), failed = send_text("WORK", "fail", 0);
    CHECK(held > 0 && first > 0 && first != held);
    FAILS(reply(&cd, 0), TPEBADDESC);
    FAILS(reply(&held, TPNOBLOCK), TPEBLOCK);
    OK(tpsblktime(1, TPBLK_NEXT));
    FAILS(reply(&held, 0), TPETIME);
    OK(tpcancel(cancelled));
    FAILS(tpcancel(cancelled), TPEBADDESC);
    let_go();
    GETS(reply(&first, 0), "1");
    GETS(reply(&cd, TPGETANY), "hold");
    CHECK_EQ(cd, held);
    FAILS(reply(&cd, TPGETANY), TPESVCFAIL);
    CHECK_EQ(cd, failed);
    FAILS(reply(&cd, TPGETANY), TPEBADDESC);
    CHECK_TEXT(served(), "hold 1 2 fail ");
}

TEST(waiting_calls_go_by_priority_and_one_that_times_out_waiting_never_runs)
{
    set_up(NULL);
    OK(send_text("WORK", "hold", TPNOREPLY));
    await_held();
    OK(send_text("ECHO", "plain", TPNOREPLY));
    OK(tpsprio(1000, 0));
    OK(send_text("ECHO", "urgent", TPNOREPLY));
    CHECK_EQ(tpgprio(), 100);
    OK(tpsprio(1, TPABSOLUTE));
    int last = send_text("ECHO", "low", 0);
    FAILS(tpsprio(101, TPABSOLUTE), TPEINVAL);
    OK(tpsblktime(1, TPBLK_NEXT));
    FAILS(call("ECHO", "late", 0), TPETIME);
    let_go();
    OK(reply(&last, 0));
    CHECK_TEXT(served(), "hold urgent plain low ");
}

TEST(a_call_that_times_out_running_says_so_and_its_reply_goes_nowhere)
{
    set_up(NULL);
    OK(tpsblktime(1, TPBLK_NEXT));
    FAILS(call("WORK", "hold", 0), TPETIME);
    BECAUSE("still running");
    let_go();
    GETS(call("ECHO", "next", 0), "next");
}

TEST(copies_share_the_load_and_come_back_after_a_restart)
{
    set_up(NULL);
    start_server();
    for (int round = 0; round < 2; round++) {
        int first = send_text("WORK", "hold", 0), second = send_text("WORK", "hold", 0);
        AWAIT(queue_count("GO", "waiting") == 2);
        let_go(), let_go();
        OK(reply(&first, 0));
        OK(reply(&second, 0));
        round ? stop_daemon() : kill_daemon();
        start_daemon(NULL);
        GETS(call("ECHO", "again", 0), "again");
    }
}

TEST(a_reply_that_a_restart_lost_is_an_error)
{
    set_up(NULL);
    int cd = send_text("ECHO", "lost", 0);
    kill_daemon();
    start_daemon(NULL);
    FAILS(reply(&cd, 0), TPESVCERR);
    FAILS(reply(&cd, 0), TPEBADDESC);
}

TEST(a_server_that_dies_in_a_call_fails_it_at_once)
{
    set_up(NULL);
    FAILS(call("WORK", "die", TPNOTIME), TPESVCERR);
    BECAUSE("died during the call");
    HOLDS("SIDE", "die");
    start_server();
    begin(0);
    FAILS(call("WORK", "die", TPNOTIME | TPNOABORT), TPESVCERR);
    FAILS(tpcommit(0), TPEABORT);
    HOLDS("SIDE", "");
}

TEST(a_stop_signal_lets_the_call_in_progress_finish)
{
    pid_t server = set_up(NULL);
    int cd = send_text("WORK", "hold", 0);
    await_held();
    CHECK_EQ(kill(server, SIGTERM), 0);
    let_go();
    GETS(reply(&cd, 0), "hold");
    join(server);
}

TEST(the_callers_transaction_reaches_the_service)
{
    set_up(NULL);
    const struct { const char *text; long flags; int aborts, commit; const char *left; } cases[] = {
        {"a", 0, 0, 0, "a"},          {"b", 0, 1, 0, ""},
        {"c", TPNOTRAN, 1, 0, "c"},   {"fail", 0, 0, -1, ""},
        {"fail", TPNOABORT, 0, 0, "fail"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        begin(0);
        call("WORK", cases[i].text, cases[i].flags);
        FAILS(call("ABSENT", "", 0), TPENOENT);
        CHECK_EQ(cases[i].aborts ? tpabort(0) : tpcommit(0), cases[i].commit);
        HOLDS("SIDE", cases[i].left);
    }
}

TEST(a_transaction_does_not_commit_past_a_call_that_has_not_ended_well)
{
    set_up(NULL);
    TPTRANID id;
    begin(0);
    int cd = send_text("WORK", "uncollected", 0);
    FAILS(tpsuspend(&id, 0), TPEPROTO);
    FAILS(tpcommit(0), TPEABORT);
    FAILS(reply(&cd, 0), TPEBADDESC);

    begin(0);
    OK(tpcancel(send_text("WORK", "fail", 0)));
    OK(call("ECHO", "after it", 0));
    FAILS(tpcommit(0), TPEABORT);

    begin(0);
    OK(tpcancel(send_text("WORK", "hold", 0)));
    await_held();
    FAILS(tpcommit(0), TPEABORT);
    let_go();

    begin(1);
    FAILS(call("WORK", "hold", TPNOTIME), TPETIME);
    FAILS(tpcommit(0), TPEABORT);
    let_go();
    OK(call("ECHO", "after it", 0));
    HOLDS("SIDE", "");
}

static void by_request(TPSVCINFO *request)
{
    const char *what = request->data;
    TPTRANID id;
    if (!strcmp(what, "forward"))
        tpforward("WORK", string("forwarded"), 0, 0);
    if (!strcmp(what, "astray"))
        tpforward("ABSENT", request->data, 0, 0);
    if (!strcmp(what, "nested"))
        OK(call("WORK", "inner", 0));
    if (!strcmp(what, "return"))
        return;
    if (!strcmp(what, "soft"))
        tpreturn(TPFAIL, TPELIMIT, NULL, 0, TPSOFTERR);
    if (!strcmp(what, "foreign"))
        tpreturn(TPSUCCESS, 0, (char *)&id, 0, 0);
    if (!strcmp(what, "exit"))
        tpreturn(TPEXIT, 0, NULL, 0, 0);
    if (!strcmp(what, "open")) {
        begin(0);
        OK(put("SIDE", "left open"));
    }
    if (!strcmp(what, "aside")) {
        FAILS(tpcommit(0), TPEPROTO);
        FAILS(tpterm(), TPEPROTO);
        OK(tpsuspend(&id, 0));
        begin(0);
        OK(put("SIDE", "own"));
        OK(tpcommit(0));
        OK(tpresume(&id, 0));
        OK(put("SIDE", "callers"));
    }
    if (!strcmp(what, "change")) {
        FAILS(tpadvertise("ECHO", WORK), TPEMATCH);
        FAILS(tpadvertise("A/B", WORK), TPEINVAL);
        FAILS(tpunadvertise("ABSENT"), TPENOENT);
        OK(tpunadvertise("ECHO"));
        char name[16];
        for (int i = 0; sprintf(name, "NEW%d", i), i < 45; i++)
            OK(tpadvertise(name, ECHO));
        FAILS(tpadvertise(name, ECHO), TPELIMIT);
    }
    tpreturn(TPSUCCESS, 0, NULL, 0, 0);
}

TEST(a_service_can_forward_call_on_and_step_out_of_the_transaction)
{
    set_up(by_request);
    start_server();
    for (int commit = 0; commit <= 1; commit++) {
        begin(0);
        GETS(call("OWN", "forward", 0), "forwarded");
        OK(call("OWN", "nested", 0));
        OK(call("OWN", "aside", 0));
        OK(commit ? tpcommit(0) : tpabort(0));
        HOLDS("SIDE", commit ? "forwarded inner own callers" : "own");
    }
}

TEST(a_service_that_ends_badly_fails_its_call_and_not_its_server)
{
    pid_t server = set_up(by_request);
    const char *ways[][2] = {{"astray", "no server offers"}, {"return", "did not call tpreturn"},
                             {"foreign", "not from tpalloc"}, {"open", "left a transaction"}};
    for (size_t i = 0; i < COUNT(ways); i++) {
        FAILS(call("OWN", ways[i][0], 0), TPESVCERR);
        BECAUSE(ways[i][1]);
    }
    HOLDS("SIDE", "");
    FAILS(call("OWN", "soft", 0), TPELIMIT);
    FAILS(call("OWN", "exit", 0), TPESVCFAIL);
    join(server);
}

TEST(services_can_change_while_the_server_runs_and_only_there)
{
    set_up(by_request);
    OK(call("OWN", "change", 0));
    FAILS(call("ECHO", "", 0), TPENOENT);
    GETS(call("NEW44", "new", 0), "new");
    FAILS(tpadvertise("X", ECHO), TPEPROTO);
    tpreturn(TPSUCCESS, 0, NULL, 0, 0);
    BECAUSE("outside a service");
}

static void carry_on(TPSVCINFO *request)
{
    tpreturn(TPSUCCESS, 0, request->data, 0, 0);
    note("returned");
}

TEST(without_long_jumps_tpreturn_returns)
{
    server_flags = ATMI_SRVLIB_NOLONGJUMP;
    pid_t server = set_up(carry_on);
    GETS(call("OWN", "x", 0), "x");
    stop_server(server);
    CHECK_TEXT(served(), "returned done ");
}

int tpsvrinit(int argc, char **argv)
{
    if (getopt(argc, argv, "x:") != 'x')
        return -1;
    note(optarg);
    return tpadvertise("ECHO", ECHO);
}

TEST(ndrx_main_takes_its_options_and_waits_for_the_daemon)
{
    char *good[] = {"server", "-i", "5", "-sONE,TWO:ECHO", "-e", "errors", "--", "-x", "option", NULL};
    pid_t server = SPAWN(exit(ndrx_main(9, good)));
    AWAIT(strstr(read_file("errors"), "waiting for the daemon"));
    start_daemon(NULL);
    AWAIT(call("TWO", "alias", 0) == 0);
    stop_server(server);
    CHECK_TEXT(served(), "option alias ");
    CHECK_EQ(ndrx_main(1, (char *[]){"server", NULL}), 1);
    BECAUSE("tpsvrinit failed");
    CHECK_EQ(ndrx_main(3, (char *[]){"server", "-x", "--", NULL}), 1);
    BECAUSE("not a server option");
}

static long sleeps_of(pid_t process)
{
    char path[32];
    sprintf(path, "/proc/%d/status", process);
    return atol(strchr(strstr(read_file(path), "\nvoluntary_ctxt_switches"), '\t'));
}

TEST(an_idle_server_sits_out_a_stalled_daemon)
{
    char *arguments[] = {"server", "-e", "errors", "--", "-x", "option", NULL};
    start_daemon(NULL);
    pid_t server = SPAWN(exit(ndrx_main(6, arguments)));
    AWAIT(call("ECHO", "before", 0) == 0);
    /* By the time that this is answered, so is the end of the server's job. */
    command("status");
    await_asleep(server);
    command("status");
    freeze_daemon();
    /* It wakes to give up its request for a job, to ring the daemon, and to find no verdict.
     * It may first ring for the request itself. */
    long before = sleeps_of(server);
    AWAIT(sleeps_of(server) >= before + 4);
    thaw_daemon();
    GETS(call("ECHO", "after", 0), "after");
    stop_server(server);
    CHECK(!strstr(read_file("errors"), "waiting for the daemon"));
}
