/* Calls that go straight to a server that the daemon has lent to a busy caller. */
#include <fcntl.h>

#include "harness/asleep.h"
#include "harness/servers.h"

enum { LARGE = 200000 };

/* In a server, whose first call is never direct. A channel takes one more descriptor. */
static int is_lent(void)
{
    static int usual;
    int open_ones = 0;
    for (int descriptor = 0; descriptor < 32; descriptor++)
        open_ones += fcntl(descriptor, F_GETFD) != -1;
    usual = usual ? usual : open_ones;
    return open_ones > usual;
}

/* Does what a request says only if it came directly. */
static void obey(TPSVCINFO *request)
{
    const char *order = text_of(request);
    if (!is_lent())
        tpreturn(TPSUCCESS, 0, string("indirect"), 0, 0);
    if (!strcmp(order, "describe")) {
        char *text = tpalloc("STRING", NULL, 200);
        sprintf(text, "%s %#lx %d %d", request->name, request->flags, tpgprio(),
                strstr(request->cltid.clientdata, "name=direct") != NULL);
        tpreturn(TPFAIL, 42, text, 0, 0);
    }
    if (!strcmp(order, "large"))
        tpreturn(TPSUCCESS, 0, memset(tpalloc("CARRAY", NULL, LARGE), 'x', LARGE), LARGE, 0);
    if (!strncmp(order, "to ", 3))
        tpforward(order + 3, string("forwarded"), 0, 0);
    if (!strcmp(order, "die"))
        raise(SIGKILL);
    if (!strcmp(order, "open"))
        begin(0);
    if (!strcmp(order, "withdraw"))
        OK(tpunadvertise("OWN"));
    if (!strcmp(order, "crash the daemon"))
        kill(daemon_pid, SIGKILL);
    if (!strcmp(order, "nest"))
        GETS(call("ECHO", "nested", 0), "nested");
    if (!strcmp(order, "hold among calls")) {
        OK(get_with("GO", CTL(.flags = TPQWAIT), TPNOTIME));
        for (int count = 0; count < 40; count++)
            OK(call("OTHER", "", 0));
    } else if (!strncmp(order, "hold", 4))
        OK(get_with("GO", CTL(.flags = TPQWAIT), TPNOTIME));
    if (!strcmp(order, "hold and forward"))
        tpforward("ECHO", string("late"), 0, 0);
    tpreturn(TPSUCCESS, 0, string("direct"), 0, 0);
}

static pid_t set_up(const char *config)
{
    own_service = obey;
    start_daemon(config);
    return start_server();
}

/* Repeats the call until it goes directly, and gives that one's result. */
static int call_directly(const char *order)
{
    int result;
    while ((result = call("OWN", order, 0)) == 0 && !strcmp(got, "indirect"))
        ;
    return result;
}

static void send_one_way(const char *service, const char *text)
{
    char *buffer = string(text);
    OK(tpacall(service, buffer, 0, TPNOREPLY));
    tpfree(buffer);
}

TEST(a_direct_call_is_like_any_other)
{
    pid_t server = set_up(NULL);
    do
        OK(tpsprio(70, TPABSOLUTE));
    while (call("OWN", "describe", 0) == 0);
    CHECK_EQ(tperrno, TPESVCFAIL);
    CHECK_TEXT(got, "OWN 0 70 1");
    CHECK_EQ(tpurcode, 42);
    TPINIT *init = (TPINIT *)tpalloc("TPINIT", NULL, TPINITNEED(0));
    strcpy(init->cltname, "another");
    OK(tpinit(init));
    tpfree((char *)init);
    FAILS(call_directly("describe"), TPESVCFAIL);
    CHECK_TEXT(got, "OWN 0 50 0");
    FAILS(call_directly("open"), TPESVCERR);
    BECAUSE("left a transaction of its own open");
    await_asleep(server);
    AWAIT(strstr(command("services --json"), "\"busy\": 1") == NULL);
    stop_server(server);
}

TEST(a_call_in_a_transaction_goes_through_the_daemon)
{
    set_up(NULL);
    GETS(call_directly(""), "direct");
    begin(0);
    GETS(call("WORK", "undone", 0), "undone");
    OK(tpabort(0));
    CHECK_EQ(queue_count("SIDE", "depth"), 0);
}

TEST(what_a_channel_cannot_carry_comes_by_the_daemon)
{
    set_up(NULL);
    char *order = string("large"), *reply = NULL;
    long length = 0;
    while (length != LARGE)
        OK(tpcall("OWN", order, 0, &reply, &length, 0));
    CHECK_EQ(reply[LARGE - 1], 'x');
    GETS(call_directly("to ECHO"), "forwarded");
    FAILS(call_directly("to ABSENT"), TPESVCERR);
    BECAUSE("no server offers the service ABSENT");
    GETS(call_directly(""), "direct");
    OK(tpcall("ECHO", reply, LARGE, &reply, &length, 0));
    CHECK_EQ(length, LARGE);
    tpfree(order), tpfree(reply);
}

TEST(a_server_that_dies_fails_the_one_call_that_it_had_read)
{
    pid_t server = set_up(NULL);
    FAILS(call_directly("die"), TPESVCERR);
    BECAUSE("died");
    CHECK_EQ(waitpid(server, NULL, 0), server);
    server = start_server();
    GETS(call_directly(""), "direct");
    kill_and_reap(server);
    AWAIT(strstr(command("services"), "OWN") == NULL);
    FAILS(call("OWN", "", 0), TPENOENT);
    int cd = 0;
    char *reply = NULL;
    FAILS(tpgetrply(&cd, &reply, &(long){0}, TPGETANY), TPEBADDESC);
}

static void ignore(int signal)
{
    (void)signal;
}

TEST(a_call_that_is_given_up_goes_on_and_its_reply_reaches_nobody)
{
    set_up(NULL);
    CHECK_EQ(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore}, NULL), 0);
    pid_t caller = getpid(), signaller = SPAWN({
        AWAIT(queue_count("GO", "waiting") == 1);
        await_asleep(caller);
        /* One may fall between two sleeps. */
        AWAIT(kill(caller, SIGUSR1) != 0);
    });
    FAILS(call_directly("hold and forward"), TPGOTSIG);
    BECAUSE("still running");
    signal(SIGUSR1, SIG_IGN);
    kill_and_reap(signaller);
    OK(put("GO", ""));
    AWAIT(access("served.log", F_OK) == 0 && strstr(served(), "late"));
    OK(tptoutset(1));
    FAILS(call_directly("hold"), TPETIME);
    OK(tptoutset(60));
    OK(put("GO", ""));
    GETS(call("ECHO", "next", 0), "next");
}

TEST(a_lent_server_is_taken_back_for_other_work_in_its_order)
{
    set_up("[space.QSPACE.queue.'@']\n[space.QSPACE.queue.IN]\nforward_to = 'ECHO'\n");
    for (int round = 0; round < 3; round++) {
        GETS(call_directly(""), "direct");
        write_file("served.log", "");
        send_one_way("ECHO", "first");
        GETS(call("ECHO", "second", 0), "second");
        CHECK_TEXT(served(), "first second ");
    }
    pid_t busy = SPAWN({
        GETS(call_directly(""), "direct");
        write_file("borrowed", "");
        while (access("enough", F_OK) != 0)
            OK(call("OWN", "", 0));
    });
    AWAIT(access("borrowed", F_OK) == 0);
    GETS(call("ECHO", "other", 0), "other");
    OK(put_with("IN", "queued", CTL(.flags = TPQREPLYQ, .replyqueue = "OUT"), 0));
    GETS(get_waiting("OUT"), "queued");
    write_file("enough", "");
    join(busy);
}

static int advertise_other(int argc, char **argv)
{
    (void)argc, (void)argv;
    return tpadvertise("OTHER", ECHO);
}

static pid_t start_other_server(void)
{
    pid_t server = launch_server_with(advertise_other);
    AWAIT(call("OTHER", "", 0) == 0);
    return server;
}

TEST(a_server_that_borrows_another_still_knows_that_it_is_recalled)
{
    set_up(NULL);
    start_other_server();
    pid_t caller = SPAWN({
        GETS(call_directly("hold among calls"), "direct");
        GETS(call("ECHO", "second", 0), "second");
    });
    AWAIT(queue_count("GO", "waiting") == 1);
    send_one_way("ECHO", "first");
    OK(put("GO", ""));
    join(caller);
    CHECK_CONTAINS(served(), "first second ");
}

TEST(a_forward_waits_its_turn_and_leaves_the_line_with_its_caller)
{
    set_up(NULL);
    pid_t other = start_other_server();
    await_asleep(other);
    CHECK_EQ(kill(other, SIGSTOP), 0);
    await_frozen(other);
    write_file("served.log", "");
    send_one_way("OTHER", "zero");
    OK(tptoutset(1));
    FAILS(call_directly("to OTHER"), TPETIME);
    OK(tptoutset(60));
    pid_t caller = SPAWN({
        GETS(call_directly(""), "direct");
        send_one_way("OTHER", "first");
        GETS(call_directly("to OTHER"), "forwarded");
    });
    AWAIT(strstr(command("services --json"), "\"queued\": 2"));
    CHECK_EQ(kill(other, SIGCONT), 0);
    join(caller);
    CHECK_TEXT(served(), "zero first forwarded ");
}

static void work_on_after_replying(TPSVCINFO *request)
{
    int stays = is_lent() && *text_of(request);
    tpreturn(TPSUCCESS, 0, string(stays ? "direct" : "indirect"), 0, 0);
    if (stays)
        pause();
}

TEST(a_call_does_not_wait_for_a_server_that_works_on_after_its_reply)
{
    own_service = work_on_after_replying;
    server_flags = ATMI_SRVLIB_NOLONGJUMP;
    start_daemon(NULL);
    pid_t one = start_server(), two = start_server();
    GETS(call_directly("stay"), "direct");
    GETS(call("OWN", "", TPNOTIME), "indirect");
    kill_and_reap(one), kill_and_reap(two);
}

TEST(a_lent_server_gets_no_call_of_its_own_making)
{
    set_up(NULL);
    start_server();
    GETS(call_directly("nest"), "direct");
}

TEST(a_service_that_is_withdrawn_gets_no_more_direct_calls)
{
    set_up(NULL);
    GETS(call_directly("withdraw"), "direct");
    FAILS(call("OWN", "", 0), TPENOENT);
    BECAUSE("no server offers");
}

TEST(a_lent_server_finds_the_next_daemon)
{
    set_up(NULL);
    GETS(call_directly("crash the daemon"), "direct");
    kill_daemon();
    start_daemon(NULL);
    GETS(call("ECHO", "back", 0), "back");
}

TEST(every_call_is_served_once_while_servers_are_stopped)
{
    pid_t server = set_up(NULL);
    pid_t caller = SPAWN({
        char text[16];
        int count = 0;
        for (; access("enough", F_OK) != 0; count++) {
            sprintf(text, "%07d", count);
            GETS(call("ECHO", text, 0), text);
        }
        FILE *log = fopen("served.log", "r");
        for (int expected = 0; expected < count; expected += strcmp(text, "done") != 0) {
            CHECK_EQ(fscanf(log, "%15s", text), 1);
            CHECK(!strcmp(text, "done") || atoi(text) == expected);
        }
    });
    for (struct stat log = {0}; log.st_size < 8 * 3000;) {
        long before = log.st_size;
        AWAIT(stat("served.log", &log) == 0 && log.st_size > before + 8 * 300);
        pid_t next = start_server();
        stop_server(server);
        server = next;
    }
    write_file("enough", "");
    join(caller);
}

#define MAY_CALL(services) "[[allow]]\nwho = ['user:nobody']\ncall = [" services "]\n"

TEST(a_loan_covers_only_what_the_rules_allow_for_as_long_as_they_do)
{
    if (geteuid() != 0)
        skip("only root can run a client as another user");
    umask(0);
    CHECK_EQ(chmod(".", 0777), 0);
    set_up(MAY_CALL("'OWN'"));
    pid_t caller = SPAWN({
        drop_root();
        GETS(call_directly(""), "direct");
        FAILS(call("ECHO", "", 0), TPEPERM);
        GETS(call_directly("to ECHO"), "forwarded");
        GETS(call_directly(""), "direct");
        write_file("borrowed", "");
        for (int result = 0; result == 0;) {
            int was_reloaded = access("reloaded", F_OK) == 0;
            result = call("OWN", "", 0);
            CHECK(result == 0 ? !was_reloaded : tperrno == TPEPERM);
        }
    });
    AWAIT(access("borrowed", F_OK) == 0);
    write_file("atmiq.toml", MAY_CALL("'WORK'"));
    command("reload");
    write_file("reloaded", "");
    join(caller);
}
