/* Access rules, for the calls that only C has. tests/access has the rest. */
#include <grp.h>

#include "harness/branches.h"
#include "harness/publishers.h"
#include "harness/servers.h"

enum { ALICE = 61001, BOB = 61002, CAROL = 61003 };

#define FOR_ALICE "[[allow]]\nwho = ['user:61001']\n"
#define FOR_BOB "[[allow]]\nwho = ['user:61002']\n"
#define FOR_CAROL "[[allow]]\nwho = ['user:61003']\n"

#define SPAWN_AS(user, ...) SPAWN(become(user); __VA_ARGS__)
#define AS(user, ...) join(SPAWN_AS(user, __VA_ARGS__))

#define REFUSED(call, lack)    \
    do {                       \
        FAILS(call, TPEPERM);  \
        BECAUSE(lack);         \
    } while (0)

#define TO_QUEUE(queue) (&(TPEVCTL){TPEVQUEUE, "QSPACE", queue})
#define TO_SERVICE(service) (&(TPEVCTL){TPEVSERVICE | TPEVPERSIST, service, ""})

static void become(uid_t user)
{
    CHECK(setgroups(0, NULL) == 0 && setgid(user) == 0 && setuid(user) == 0);
}

/* Opens the test's folder to other users, or ends the test if it cannot become them. */
static void share_folder(void)
{
    if (geteuid() != 0)
        skip("only root can run a client as another user");
    umask(0);
    CHECK_EQ(chmod(".", 0777), 0);
}

static void start(const char *config)
{
    share_folder();
    start_daemon(config);
}

static void reload(const char *config)
{
    write_file("atmiq.toml", config);
    command("reload");
    CHECK_EQ(command_status, 0);
}

static void restart(void)
{
    kill_daemon();
    start_daemon(NULL);
}

static int post(const char *event)
{
    char *buffer = string(event);
    int count = tppost(event, buffer, 0, 0);
    tpfree(buffer);
    return count;
}

static int count_in_log(const char *part)
{
    int count = 0;
    for (const char *rest = read_file("log"); (rest = strstr(rest, part)); rest++)
        count++;
    return count;
}

static pid_t start_server_as(uid_t user)
{
    char name[32];
    pid_t server = SPAWN_AS(user, {
        char *arguments[] = {"server", NULL};
        _exit(ndrx_main_integra(1, arguments, advertise_all, NULL, 0));
    });
    sprintf(name, "READY%d", (int)server);
    AWAIT(call(name, "", 0) == 0);
    return server;
}

TEST(a_subscription_is_checked_against_a_space_that_a_reload_brings_back)
{
    start("[space.QSPACE]\n" FOR_ALICE "subscribe = ['*']\nenqueue = ['QSPACE/*']\n");
    AS(ALICE, CHECK(tpsubscribe("ev", NULL, TO_QUEUE("F"), 0) > 0));
    stop_daemon();
    start_daemon("[space.OTHER]\n" FOR_ALICE "subscribe = ['*']\n");
    reload("[space.OTHER]\n[space.QSPACE]\n" FOR_ALICE "subscribe = ['*']\n");
    CHECK_EQ(count_in_log("a durable subscription is suspended"), 1);
    post("ev");
    CHECK_EQ(queue_count("F", "depth"), 0);
}

TEST(each_family_of_calls_has_its_own_code_for_a_refusal)
{
    start(FOR_ALICE "enqueue = ['QSPACE/OWN']");
    AS(ALICE, {
        REFUSED(put("Q", "m"), "`enqueue` on QSPACE/Q");
        REFUSED(get("Q"), "`dequeue` on QSPACE/Q");
        REFUSED(post("E"), "`publish` on E");
        struct atmiq_message message = {0};
        CHECK_EQ(atmiq_enqueue("QSPACE", "Q", &message, 0), ATMIQ_DENIED);
        /* A refusal does nothing, so the transaction can go on. */
        begin(0);
        REFUSED(put("Q", "m"), "`enqueue`");
        OK(put("OWN", "m"));
        OK(tpcommit(0));
    });
    AS(BOB, {
        BrokerClient client;
        REFUSED(tpinit(NULL), "may not attach");
        AW_FAILS(awNewBrokerClient(NULL, NULL, "c", "default", "test", NULL, &client), NO_PERMISSION);
    });
    HOLDS("OWN", "m");
}

TEST(a_call_needs_call_but_an_automatic_queue_only_enqueue)
{
    start(FOR_ALICE "call = ['EC*']\nenqueue = ['QSPACE/AUTO']\n"
                    "[space.QSPACE.queue.'@']\n[space.QSPACE.queue.AUTO]\nforward_to = 'WORK'\n");
    start_server();
    AS(ALICE, {
        GETS(call("ECHO", "called", 0), "called");
        REFUSED(call("WORK", "called", 0), "`call` on WORK");
        REFUSED(tpacall("WORK", NULL, 0, TPNOREPLY), "`call` on WORK");
        OK(put("AUTO", "queued"));
    });
    GETS(get_waiting("SIDE"), "queued");
}

static void advertise_request(TPSVCINFO *request)
{
    int result = tpadvertise(request->data, ECHO);
    tpreturn(TPSUCCESS, 0, string(result == 0 ? "offered" : tpstrerror(tperrno)), 0, 0);
}

#define USUAL_SERVICES "advertise = ['ECHO', 'WORK', 'OWN', 'READY*']\n"

TEST(a_server_needs_advertise_for_each_service)
{
    start(FOR_ALICE USUAL_SERVICES FOR_ALICE "advertise = ['MORE*']\n" FOR_BOB "advertise = ['ECHO']");
    AS(BOB, {
        char *arguments[] = {"server", NULL};
        CHECK(ndrx_main_integra(1, arguments, advertise_all, NULL, 0) != 0);
    });
    CHECK_CONTAINS(read_file("log"), "access: user:61002 lacks the permission `advertise`");
    FAILS(call("ECHO", "m", 0), TPENOENT);

    own_service = advertise_request;
    start_server_as(ALICE);
    OK(call("OWN", "PAY", 0));
    CHECK_CONTAINS(got, "TPEPERM");
    CHECK_CONTAINS(got, "`advertise` on PAY");
    FAILS(call("PAY", "m", 0), TPENOENT);
    GETS(call("OWN", "MORE", 0), "offered");

    reload(FOR_ALICE "advertise = ['OWN', 'MORE*']");
    FAILS(call("ECHO", "m", 0), TPENOENT);
    GETS(call("OWN", "MORE2", 0), "offered");
    GETS(call("MORE", "m", 0), "m");
    reload(FOR_ALICE USUAL_SERVICES);
    GETS(call("ECHO", "m", 0), "m");
}

static void forward_request(TPSVCINFO *request)
{
    char service[32];
    snprintf(service, sizeof service, "%s", request->data);
    tpforward(service, request->data, 0, 0);
}

TEST(a_service_has_its_servers_permissions_even_in_anothers_transaction)
{
    start(FOR_ALICE USUAL_SERVICES "call = ['ECHO']\nenqueue = ['QSPACE/SIDE']\n" FOR_BOB "call = ['*']");
    own_service = forward_request;
    start_server_as(ALICE);
    GETS(call("OWN", "ECHO", 0), "ECHO");
    FAILS(call("OWN", "WORK", 0), TPESVCERR);
    BECAUSE("user:61001 lacks the permission `call` on WORK");
    AS(BOB, {
        begin(0);
        OK(call("WORK", "m", 0));
        REFUSED(put("SIDE", "m"), "`enqueue`");
        OK(tpcommit(0));
    });
    HOLDS("SIDE", "m");
}

#define FEEDS "subscribe = ['OPEN*']\nenqueue = ['QSPACE/OWN']\ncall = ['ECHO']\n"

TEST(a_feed_runs_with_its_makers_permissions)
{
    start(FOR_ALICE FEEDS FOR_BOB "enqueue = ['*']");
    start_server();
    AS(BOB, REFUSED(tpsubscribe(".*", NULL, TO_QUEUE("OWN"), 0), "`subscribe`"));
    AS(ALICE, {
        REFUSED(tpsubscribe(".*", NULL, TO_QUEUE("OTHER"), 0), "`enqueue` on QSPACE/OTHER");
        REFUSED(tpsubscribe(".*", NULL, TO_SERVICE("WORK"), 0), "`call` on WORK");
        OK(tpsubscribe(".*", NULL, TO_QUEUE("OWN"), 0));
        OK(tpsubscribe(".*", NULL, TO_SERVICE("ECHO"), 0));
    });
    CHECK_EQ(post("SECRET"), 0);
    CHECK_EQ(post("OPEN1"), 2);
    AWAIT(strstr(served(), "OPEN1"));
    restart();
    CHECK_EQ(post("SECRET"), 0);
    CHECK_EQ(post("OPEN2"), 2);
    reload(FOR_ALICE "subscribe = ['*']");
    CHECK_EQ(post("OPEN3"), 0);
    CHECK_EQ(count_in_log("a durable subscription is suspended"), 2);
    reload(FOR_ALICE FEEDS);
    CHECK_EQ(post("OPEN4"), 2);
    HOLDS("OWN", "OPEN1 OPEN2 OPEN4");
}

static long saved_handle(void)
{
    return atol(read_file("handle"));
}

static void subscribe_and_save_handle(void)
{
    char text[32];
    long handle = tpsubscribe("OPEN", NULL, TO_QUEUE("OWN"), 0);
    OK(handle);
    snprintf(text, sizeof text, "%ld", handle);
    write_file("handle", text);
}

TEST(a_feed_is_removed_by_its_maker_or_an_administrator)
{
    start(FOR_ALICE FEEDS FOR_BOB FEEDS FOR_CAROL "administer = ['*']");
    AS(ALICE, subscribe_and_save_handle());
    AS(BOB, {
        REFUSED(tpunsubscribe(saved_handle(), 0), "`act_for` on user:61001");
        long same = tpsubscribe("OPEN", NULL, TO_QUEUE("OWN"), 0);
        CHECK(same > 0 && same != saved_handle());
        CHECK_EQ(tpunsubscribe(same, 0), 1);
    });
    CHECK_EQ(post("OPEN"), 1);
    AS(CAROL, CHECK_EQ(tpunsubscribe(saved_handle(), 0), 1));
    CHECK_EQ(post("OPEN"), 0);
    CHECK_CONTAINS(read_file("log"), "owner=\"user:61001\" by=\"uid=61003,");
}

#define BRANCHES "coordinate = ['atmiq']\nenqueue = ['*']\n"

static void work_in(const char *name)
{
    open_rm();
    XA_DOES(start, name, TMNOFLAGS);
    OK(put("Q", name));
    XA_DOES(end, name, TMSUCCESS);
}

static void prepare(const char *name)
{
    work_in(name);
    XA_DOES(prepare, name, TMNOFLAGS);
}

TEST(a_branch_needs_coordinate_and_is_its_starters)
{
    start(FOR_ALICE BRANCHES FOR_BOB BRANCHES FOR_CAROL "enqueue = ['*']");
    AS(CAROL, {
        XID found;
        open_rm();
        CHECK_EQ(XA(start, "c", TMNOFLAGS), XAER_RMERR);
        CHECK_EQ(atmiq_xa_switch.xa_recover_entry(&found, 1, RMID, TMSTARTRSCAN), XAER_RMFAIL);
    });
    CHECK_EQ(count_in_log("`coordinate` on atmiq"), 2);
    AS(ALICE, prepare("a1"), prepare("a2"));
    restart();
    AS(ALICE, work_in("idle"));
    AS(BOB, {
        prepare("b");
        CHECK_TEXT(in_doubt(), "b");
        CHECK_EQ(XA(start, "idle", TMJOIN), XAER_RMERR);
        CHECK_EQ(XA(prepare, "idle", TMNOFLAGS), XAER_RMFAIL);
        CHECK_EQ(XA(commit, "idle", TMONEPHASE), XAER_RMFAIL);
        /* Neither XAER_NOTA nor XAER_RMERR, which would tell a coordinator that it is over. */
        CHECK_EQ(XA(commit, "a1", TMNOFLAGS), XAER_RMFAIL);
        CHECK_EQ(XA(rollback, "a1", TMNOFLAGS), XAER_RMFAIL);
        CHECK_EQ(XA(forget, "a1", TMNOFLAGS), XAER_RMFAIL);
    });
    AS(ALICE, {
        open_rm();
        CHECK_TEXT(in_doubt(), "a1 a2");
        XA_DOES(start, "idle", TMJOIN);
        XA_DOES(end, "idle", TMSUCCESS);
        XA_DOES(rollback, "idle", TMNOFLAGS);
    });
    reload(FOR_ALICE FOR_CAROL "coordinate = ['atmiq']\nact_for = ['user:61001']");
    AS(ALICE, open_rm(); XA_DOES(commit, "a1", TMNOFLAGS));
    AS(CAROL, {
        open_rm();
        CHECK_TEXT(in_doubt(), "a2");
        XA_DOES(commit, "a2", TMNOFLAGS);
    });
    HOLDS("Q", "a1 a2");
}

TEST(a_client_is_told_only_of_the_resources_that_it_may_coordinate)
{
    char copy[512];
    share_folder();
    snprintf(copy, sizeof copy, "cp '%s' scripted.so", built("scripted.so"));
    CHECK_EQ(system(copy), 0);
    write_file("calls.log", "");
    start(FOR_ALICE "coordinate = ['b']\nenqueue = ['*']\n"
                    "[resource.a]\nlibrary = './scripted.so'\nswitch = 'static_switch'\nopen = 'a'\n"
                    "[resource.b]\nlibrary = './scripted.so'\nswitch = 'static_switch'\nopen = 'b'\n");
    AS(ALICE, {
        begin(0);
        OK(put("Q", "m"));
        OK(tpcommit(0));
    });
    CHECK_TEXT(read_file("calls.log"), "b.start b.end b.prepare b.commit ");
    HOLDS("Q", "m");
    AS(ALICE, {
        setenv("ATMIQ_RESOURCES", "a", 1);
        FAILS(tpopen(), TPERMERR);
        BECAUSE("`coordinate`");
    });
}

TEST(operators_need_administer_and_are_named_in_the_log)
{
    start(FOR_ALICE BRANCHES "administer = ['*/*']\n" FOR_BOB "administer = ['*']");
    AS(ALICE, {
        prepare("x");
        CHECK_CONTAINS(force("commit", "x"), "`administer` on \"*\"");
        CHECK_CONTAINS(command("reload"), "`administer` on \"*\"");
        CHECK(command_status != 0);
    });
    HOLDS("Q", "");
    AS(BOB, {
        force("commit", "x");
        CHECK_EQ(command_status, 0);
        command("reload");
        CHECK_EQ(command_status, 0);
    });
    HOLDS("Q", "x");
    CHECK_CONTAINS(read_file("log"), "action=Commit by=\"uid=61002,");
    CHECK_CONTAINS(read_file("log"), "reloaded the configuration by=\"uid=61002,");
}

TEST(refusals_are_logged_sparingly_escaped_and_without_bodies)
{
    start(FOR_ALICE FOR_BOB);
    AS(ALICE, for (int i = 0; i < 100; i++) FAILS(put("\" by=\"root", "the body"), TPEPERM));
    AS(BOB, FAILS(get("Q"), TPEPERM));
    AS(CAROL, for (int i = 0; i < 100; i++) FAILS(tpinit(NULL), TPEPERM));
    stop_daemon();
    CHECK_EQ(count_in_log("refused client=\"uid=61001,"), 10);
    CHECK_EQ(count_in_log("`enqueue` on QSPACE/\\\" by=\\\"root\""), 10);
    CHECK_EQ(count_in_log("account=\"user:61001\" count=90"), 1);
    CHECK_EQ(count_in_log("user:61002 lacks the permission `dequeue` on QSPACE/Q"), 1);
    CHECK_EQ(count_in_log("may not attach"), 10);
    CHECK_EQ(count_in_log("the body"), 0);
}

#define EVENTS "publish = ['T::Out']\nsubscribe = ['T::In']\n"
#define BROKER "[broker]\nadl = ['types.adl']\n"

TEST(broker_events_go_by_their_type)
{
    share_folder();
    start_broker(FOR_ALICE EVENTS);
    source = new_client("source", NULL);
    sink = new_client("sink", "T::*");
    AS(ALICE, {
        BrokerBoolean can;
        BrokerClient own = new_client("own", "T::In");
        AW(awNewSubscription(own, "T::*", NULL));
        AW_FAILS_WITH(awNewSubscription(own, "T::Out", NULL), NO_PERMISSION, "`subscribe` on T::Out");
        AW_FAILS_WITH(awPublishEvent(own, numbered("T::In", 1)), NO_PERMISSION, "`publish` on T::In");
        AW_FAILS(awDeliverEvent(own, "sink", numbered("T::In", 2)), NO_PERMISSION);
        publish(own, "T::Out", 3);
        AW(awDeliverEvent(own, "sink", numbered("T::Out", 4)));
        AW(awCanPublish(own, "T::In", &can));
        CHECK(!can);
        AW(awCanSubscribe(own, "T::In", &can));
        CHECK(can);
        BrokerEvent event;
        AW_FAILS(awNewBrokerEvent(own, "U::Other", &event), NO_PERMISSION);
        AW(awDisconnectClient(own));
    });
    RECEIVES(sink, "3 4");
    restart();
    source = reconnect("source");
    publish(source, "T::In", 5);
    publish(source, "T::Deep::Down", 6);
    BrokerEvent forbidden = numbered("U::Other", 7);
    AW(awDeliverEvent(source, "own", forbidden));
    awDeleteEvent(forbidden);
    reload(BROKER FOR_ALICE "subscribe = ['T::Deep::*']");
    publish(source, "T::In", 8);
    publish(source, "T::Deep::Down", 9);
    AS(ALICE, RECEIVES(reconnect("own"), "5 9"));
}

TEST(a_broker_client_is_its_makers)
{
    share_folder();
    start_broker(FOR_ALICE EVENTS FOR_BOB EVENTS FOR_CAROL EVENTS "act_for = ['user:*']\n"
                 "[broker.group.narrow]\nusers = ['group:61002']\n");
    AS(ALICE, {
        BrokerClient client;
        AW_FAILS(awNewBrokerClient(NULL, NULL, "n", "narrow", "test", NULL, &client), NO_PERMISSION);
        AW(awDisconnectClient(new_client("own", "T::In")));
    });
    restart();
    command("put BROKER/ERRORQ types.adl");
    CHECK_EQ(command_status, 0);
    AS(BOB, {
        BrokerClient client;
        member("narrow", "n", NULL);
        AW_FAILS_WITH(awReconnectBrokerClient(NULL, NULL, "own", NULL, &client), NO_PERMISSION,
                      "`act_for` on user:61001");
        AW_FAILS_WITH(awNewBrokerClient(NULL, NULL, "ERRORQ", "default", "test", NULL, &client),
                      NO_PERMISSION, "`dequeue` on BROKER/ERRORQ");
        CHECK_CONTAINS(command("get BROKER/own"), "`dequeue`");
    });
    CHECK_EQ(queue_count("ERRORQ", "depth"), 1);
    AS(ALICE, AW(awDisconnectClient(reconnect("own"))));
    pid_t deputy = SPAWN_AS(CAROL, {
        int length;
        BrokerClient client = reconnect("own");
        raise(SIGSTOP);
        AW_FAILS(awGetClientQueueLength(client, &length), CONNECTION_CLOSED);
    });
    await_frozen(deputy);
    reload(BROKER FOR_CAROL EVENTS);
    CHECK_EQ(thaw_and_wait(deputy), 0);
}
