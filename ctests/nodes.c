/* Spaces on three daemons: QSPACE at home, EAST and WEST on nodes of those names. */
#include <netinet/in.h>

#include "harness/branches.h"
#include "harness/servers.h"
#include "harness/shell.h"

enum site { HOME, EAST, WEST, APPLICATION };

static const char *const folders[] = {".", "east", "west"};
static const char *socket_name = "socket";
static pid_t daemons[3];

#define NODES                                                             \
    "[node.east]\naddress = 'east/socket'\nspaces = ['EAST']\n"           \
    "nodeid = 2\n[node.west]\naddress = 'west/socket'\nspaces = ['WEST']\n"

static void start(enum site site, const char *config)
{
    char *home = strdup(getenv("ATMIQ_ADDR")), *root = getcwd(NULL, 0);
    mkdir(folders[site], 0700);
    CHECK_EQ(chdir(folders[site]), 0);
    setenv("ATMIQ_ADDR", socket_name, 1);
    start_daemon(config);
    daemons[site] = daemon_pid;
    setenv("ATMIQ_ADDR", home, 1);
    CHECK_EQ(chdir(root), 0);
    free(home), free(root);
}

static void restart(enum site site)
{
    kill_and_reap(daemons[site]);
    start(site, NULL);
}

#define EAST_CONFIG "handover_timeout = '100ms'\n[space.EAST]\nnodeid = 2\nsrvid = 7\n"
#define WEST_CONFIG "handover_timeout = '100ms'\n[space.WEST]\nnodeid = 3\n"

static void set_up(const char *home_config)
{
    start(EAST, EAST_CONFIG);
    start(WEST, WEST_CONFIG);
    start(HOME, home_config);
}

static int free_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int probe = socket(AF_INET, SOCK_STREAM, 0);
    CHECK_EQ(bind(probe, (struct sockaddr *)&address, length), 0);
    CHECK_EQ(getsockname(probe, (struct sockaddr *)&address, &length), 0);
    close(probe);
    return ntohs(address.sin_port);
}

/* EAST is reached over TLS, by clients as "app" and by the home's resolver as "home". */
static void set_up_with_tls(const char *home_config)
{
    char config[2048];
    int port = free_port();
    RUNS("$ATMIQ_BIN cert pki --client app --client home");
    snprintf(config, sizeof config,
             EAST_CONFIG "[network]\nlisten = 'tls://127.0.0.1:%d'\nclient_ca = '../pki/ca.pem'\n"
             "certificate = '../pki/server.pem'\nkey = '../pki/server.key'\n"
             "[[allow]]\nwho = ['net:app']\nenqueue = ['EAST/*']\ndequeue = ['EAST/*']\n"
             "coordinate = ['atmiq']\n"
             "[[allow]]\nwho = ['net:home']\ncoordinate = ['atmiq']\nact_for = ['net:app']\n",
             port);
    start(EAST, config);
    start(WEST, WEST_CONFIG);
    snprintf(config, sizeof config,
             "%s[node.west]\naddress = 'west/socket'\nspaces = ['WEST']\n"
             "[node.east]\naddress = 'tls://127.0.0.1:%d'\nspaces = ['EAST']\n"
             "[node.east.environment]\nATMIQ_CA_FILE = 'pki/ca.pem'\n"
             "ATMIQ_CERT_FILE = 'pki/home.pem'\nATMIQ_KEY_FILE = 'pki/home.key'\n",
             home_config, port);
    start(HOME, config);
    setenv("ATMIQ_CA_FILE", "pki/ca.pem", 1);
    setenv("ATMIQ_CERT_FILE", "pki/app.pem", 1);
    setenv("ATMIQ_KEY_FILE", "pki/app.key", 1);
}

static int put_on(const char *space, const char *text, long flags)
{
    char *buffer = string(text);
    int result = tpenqueue(space, "Q", CTL(0), buffer, 0, flags);
    tpfree(buffer);
    return result;
}

static int get_from(const char *space, long queue_flags, long flags)
{
    TPQCTL ctl = {.flags = queue_flags};
    char *buffer = NULL;
    long length = 0;
    int result = tpdequeue(space, "Q", &ctl, &buffer, &length, flags);
    last_diagnostic = ctl.diagnostic;
    snprintf(got, sizeof got, "%.*s", (int)length, buffer ? buffer : "");
    tpfree(buffer);
    return result;
}

/* Empties the three queues, and gives what they held as "HOME|EAST|WEST". */
static const char *take_all(void)
{
    static char all[1024];
    const char *spaces[] = {"QSPACE", "EAST", "WEST"};
    all[0] = '\0';
    for (size_t i = 0; i < COUNT(spaces); i++) {
        while (get_from(spaces[i], 0, TPNOTRAN) == 0)
            strcat(all, got);
        if (tperrno != TPEDIAGNOSTIC || last_diagnostic != QMENOMSG)
            FAIL("emptying %s: %s", spaces[i], tpstrerror(tperrno));
        strcat(all, i < 2 ? "|" : "");
    }
    return all;
}

static void await_settled(void)
{
    AWAIT(strcmp(RUNS("for site in . east west; do "
                      "ATMIQ_ADDR=$site/socket $ATMIQ_BIN tx list --json --local; done"),
                 "[]\n[]\n[]\n") == 0);
}

static void list_addresses(void)
{
    setenv("ATMIQ_ADDR", "socket, standby, east/socket, west/socket", 1);
}

TEST(calls_go_by_name_and_by_node_id)
{
    set_up(NODES);
    char *buffer = string("numbered");
    long length;
    OK(put_on("EAST", "named", 0));
    OK(tpenqueueex(2, 7, "Q", CTL(0), buffer, 0, 0));
    CHECK_TEXT(RUNS("ATMIQ_ADDR=east/socket $ATMIQ_BIN get EAST/Q --peek | tr -d '\\0'"), "named");
    OK(tpdequeueex(2, 7, "Q", CTL(0), &buffer, &length, 0));
    CHECK_TEXT(buffer, "named");
    GETS(get_from("EAST", 0, 0), "numbered");

    FAILS(tpenqueueex(2, 8, "Q", CTL(0), buffer, 0, 0), TPENOENT);
    BECAUSE("node east: no queue space (nodeid 2, srvid 8)");
    FAILS(put_on("NORTH", "x", 0), TPENOENT);
    BECAUSE("this daemon serves QSPACE; node east serves EAST; node west serves WEST");
    tpfree(buffer);

    CHECK_TEXT(RUNS("echo -n hi | $ATMIQ_BIN put WEST/Q >id; $ATMIQ_BIN get WEST/Q"), "hi");
    CHECK_TEXT(take_all(), "||");
}

TEST(batches_are_routed)
{
    set_up(NODES);
    struct atmiq_message messages[2] = {{.data = "a", .length = 1}, {.data = "b", .length = 1}};
    size_t count;
    CHECK_EQ(atmiq_begin(0), ATMIQ_OK);
    CHECK_EQ(atmiq_enqueue_batch("EAST", "Q", messages, 2, 0), ATMIQ_OK);
    CHECK_EQ(atmiq_enqueue("WEST", "Q", messages, 0), ATMIQ_OK);
    CHECK_EQ(atmiq_commit(), ATMIQ_OK);
    CHECK_EQ(atmiq_begin(0), ATMIQ_OK);
    CHECK_EQ(atmiq_dequeue_batch("EAST", "Q", messages, 2, 100, &count, 0), ATMIQ_OK);
    CHECK_EQ(count, 2);
    atmiq_free((void *)messages[0].data), atmiq_free((void *)messages[1].data);
    CHECK_EQ(atmiq_rollback(), ATMIQ_OK);
    CHECK_TEXT(take_all(), "|ab|a");
}

TEST(commit_and_rollback_cover_every_daemon)
{
    set_up(NODES);
    for (int commits = 0; commits < 2; commits++) {
        OK(put_on("EAST", "m", 0));
        begin(0);
        GETS(get_from("EAST", 0, 0), "m");
        OK(put_on("QSPACE", "h", 0));
        OK(put_on("WEST", "w", 0));
        OK(put_on("WEST", "n", TPNOTRAN));
        CHECK_TEXT(take_all(), "||n");
        OK(commits ? tpcommit(0) : tpabort(0));
        CHECK_TEXT(take_all(), commits ? "h||w" : "|m|");
        CHECK_TEXT(command("tx list --json"), "[]\n");
    }
    begin(0);
    OK(put_on("EAST", "e", 0));
    OK(put_on("WEST", "w", 0));
    OK(tpcommit(TPTXCOMMITDLOG));
    await_settled();
    CHECK_TEXT(take_all(), "|e|w");
}

TEST(one_node_alone_and_an_empty_branch_need_no_second_phase)
{
    set_up(NODES);
    /* With the resolvers stopped, a branch that was prepared and left to them would stay. */
    freeze_resolvers();
    begin(0);
    OK(put_on("EAST", "e", 0));
    OK(tpcommit(TPTXCOMMITDLOG));
    begin(0);
    OK(put_on("QSPACE", "h", 0));
    DIAGNOSED(get_from("WEST", 0, 0), QMENOMSG);
    OK(tpcommit(TPTXCOMMITDLOG));
    CHECK_TEXT(command("tx list --json"), "[]\n");
    CHECK_TEXT(take_all(), "h|e|");
}

TEST(a_failure_on_a_node_makes_the_transaction_abort_only)
{
    set_up(NODES);
    OK(put_on("EAST", "m", 0));
    for (int spared = 0; spared < 2; spared++) {
        char *buffer = tpalloc("CARRAY", NULL, 8);
        long length, flags = TPNOCHANGE | (spared ? TPNOABORT : 0);
        begin(0);
        OK(put_on("QSPACE", "h", 0));
        FAILS(tpdequeue("EAST", "Q", CTL(0), &buffer, &length, flags), TPEOTYPE);
        CHECK_EQ(tpcommit(0) == -1 ? tperrno : 0, spared ? 0 : TPEABORT);
        tpfree(buffer);
    }
    CHECK_TEXT(take_all(), "h|m|");
}

TEST(a_timeout_frees_a_nodes_messages_and_ends_a_wait_there)
{
    set_up(NODES);
    OK(put_on("EAST", "m", 0));
    begin(2);
    GETS(get_from("EAST", 0, 0), "m");
    FAILS(get_from("WEST", TPQWAIT, 0), TPETIME);
    GETS(get_from("EAST", TPQWAIT, TPNOTRAN), "m");
    FAILS(put_on("EAST", "late", 0), TPETRAN);
    FAILS(tpcommit(0), TPEABORT);
    await_settled();
    CHECK_TEXT(take_all(), "||");
}

TEST(a_suspended_transaction_keeps_its_branches_or_hands_them_over)
{
    set_up(NODES);
    TPTRANID id;
    begin(0);
    OK(put_on("EAST", "a", 0));
    OK(tpsuspend(&id, 0));
    begin(0);
    OK(put_on("EAST", "b", 0));
    OK(tpcommit(0));
    CHECK_TEXT(take_all(), "|b|");
    join(SPAWN(OK(tpopen()); FAILS(tpresume(&id, 0), TPEPROTO); BECAUSE("TPTXNOOPTIM")));
    OK(tpresume(&id, 0));
    OK(put_on("EAST", "c", 0));
    OK(tpsuspend(&id, TPTXNOOPTIM));
    join(SPAWN(OK(tpopen()); OK(tpresume(&id, 0)); OK(put_on("WEST", "d", 0)); OK(tpcommit(0))));
    CHECK_TEXT(take_all(), "|ac|d");
}

TEST(a_child_is_outside_its_parents_branches)
{
    set_up(NODES);
    begin(0);
    OK(put_on("EAST", "p", 0));
    join(SPAWN(OK(put_on("EAST", "c", 0)); begin(0); OK(put_on("EAST", "x", 0))));
    CHECK_TEXT(take_all(), "|c|");
    OK(put_on("QSPACE", "h", 0));
    OK(tpcommit(0));
    CHECK_TEXT(take_all(), "h|p|");
}

static void send_east(TPSVCINFO *request)
{
    int fails = put_on("EAST", request->data, 0) == -1 || strcmp(request->data, "f") == 0;
    tpreturn(fails ? TPFAIL : TPSUCCESS, 0, request->data, 0, 0);
}

TEST(a_services_work_on_a_node_follows_its_transaction)
{
    write_file("q.conf", "@\nAUTO,svcnm=OWN,autoq=T,tries=1");
    set_up(NODES "[space.QSPACE]\nqconf = 'q.conf'");
    own_service = send_east;
    start_server();
    for (int commits = 0; commits < 2; commits++) {
        begin(0);
        OK(call("OWN", "s", 0));
        CHECK_TEXT(take_all(), "||");
        OK(commits ? tpcommit(0) : tpabort(0));
        await_settled();
        CHECK_TEXT(take_all(), commits ? "|s|" : "||");
    }
    OK(put("AUTO", "f"));
    OK(put("AUTO", "a"));
    AWAIT(queue_count("AUTO", "depth") == 0);
    await_settled();
    CHECK_TEXT(take_all(), "|a|");
    HOLDS("ERRORQ", "f");

    /* The home does not decide a foreign branch, so it can vouch for no other. */
    open_rm();
    XA_DOES(start, "t", TMNOFLAGS);
    FAILS(call("OWN", "x", 0), TPESVCERR);
    CHECK_EQ(XA(end, "t", TMSUCCESS), XA_RBROLLBACK);
    XA_DOES(rollback, "t", TMNOFLAGS);
    await_settled();
    CHECK_TEXT(take_all(), "||");
}

TEST(another_coordinator_must_open_each_daemon)
{
    set_up(NODES);
    open_rm();
    XA_DOES(start, "t", TMNOFLAGS);
    FAILS(put_on("EAST", "x", 0), TPENOENT);
    BECAUSE("node east, which another coordinator must open");
    OK(put_on("EAST", "n", TPNOTRAN));
    CHECK_EQ(atmiq_xa_switch.xa_open_entry("addr=east/socket", 8, TMNOFLAGS), XA_OK);
    CHECK_EQ(atmiq_xa_switch.xa_start_entry(xid("t"), 8, TMNOFLAGS), XA_OK);
    OK(put_on("EAST", "e", 0));
    XA_DOES(end, "t", TMSUCCESS);
    CHECK_EQ(atmiq_xa_switch.xa_end_entry(xid("t"), 8, TMSUCCESS), XA_OK);
    CHECK_TEXT(take_all(), "|n|");
    CHECK_EQ(atmiq_xa_switch.xa_commit_entry(xid("t"), 8, TMONEPHASE), XA_OK);
    CHECK_TEXT(take_all(), "|e|");
}

TEST(a_node_that_is_down_or_restarts_costs_only_its_own_work)
{
    set_up(NODES);
    OK(put_on("EAST", "a", 0));
    kill_and_reap(daemons[EAST]);
    begin(0);
    FAILS(put_on("EAST", "x", 0), TPENOENT);
    BECAUSE("node east: ");
    OK(put_on("WEST", "w", 0));
    start(EAST, NULL);
    OK(put_on("EAST", "b", 0));
    OK(tpcommit(0));

    for (int works_on = 0; works_on < 2; works_on++) {
        begin(0);
        OK(put_on("QSPACE", "x", 0));
        OK(put_on("EAST", "x", 0));
        restart(EAST);
        if (works_on)
            FAILS(put_on("EAST", "x", TPNOABORT), TPETRAN);
        FAILS(tpcommit(0), TPEABORT);
        BECAUSE("node east");
    }

    /* Outside a transaction, a known route needs no home. */
    kill_and_reap(daemons[HOME]);
    OK(put_on("EAST", "c", 0));
    start(HOME, NULL);
    CHECK_TEXT(take_all(), "|abc|w");
}

TEST(a_node_with_two_addresses_is_found_at_either)
{
    set_up("[node.east]\naddress = 'east/socket, east/spare'\nspaces = ['EAST']\n"
           "[node.west]\naddress = 'west/socket'\nspaces = ['WEST']");
    TPTRANID id;
    begin(0);
    OK(put_on("EAST", "a", 0));
    OK(tpsuspend(&id, TPTXNOOPTIM));
    kill_and_reap(daemons[EAST]);
    OK(tpsblktime(1, TPBLK_NEXT));
    FAILS(put_on("EAST", "x", 0), TPENOENT);
    BECAUSE("east/spare");

    socket_name = "spare";
    start(EAST, NULL);
    OK(tpresume(&id, 0));
    OK(put_on("EAST", "b", 0));
    OK(put_on("WEST", "w", 0));
    OK(tpcommit(0));
    CHECK_TEXT(take_all(), "|ab|w");
}

TEST(a_client_follows_a_space_that_moves)
{
    set_up(NODES);
    OK(put_on("EAST", "old", 0));
    kill_and_reap(daemons[EAST]);
    kill_and_reap(daemons[WEST]);
    kill_and_reap(daemons[HOME]);
    start(WEST, "[space.WEST]\n[space.EAST]");
    start(HOME, "[node.west]\naddress = 'west/socket'\nspaces = ['EAST', 'WEST']");
    OK(put_on("EAST", "new", 0));
    CHECK_TEXT(take_all(), "|new|");
}

TEST(daemons_that_are_only_listed_take_all_but_two_phase_work)
{
    set_up("");
    list_addresses();
    OK(put_on("WEST", "w", 0));
    begin(0);
    OK(put_on("EAST", "a", 0));
    OK(put_on("EAST", "b", 0));
    OK(tpcommit(0));
    CHECK_TEXT(command("get EAST/Q"), "a");
    CHECK_CONTAINS(command("ls"), "WEST/Q");
    CHECK_EQ(command_status, 0);

    begin(0);
    GETS(get_from("EAST", 0, 0), "b");
    OK(put_on("QSPACE", "b", 0));
    FAILS(tpcommit(0), TPEABORT);
    BECAUSE("[node.NAME] with address = \"east/socket\"");
    FAILS(put_on("NORTH", "x", 0), TPENOENT);
    CHECK_TEXT(take_all(), "|b|w");
}

TEST(listings_show_nodes_and_their_branches)
{
    set_up(NODES);
    TPTRANID id;
    char branch[49];
    OK(put_on("EAST", "m", 0));
    CHECK_CONTAINS(RUNS("$ATMIQ_BIN ls | awk '{ print $1, $2, $NF }'"), "EAST/Q 1 east\n");
    CHECK_CONTAINS(command("ls --json"), "\"node\": \"east\"");
    CHECK_TEXT(command("ls --json --local"), "[]\n");
    begin(0);
    OK(put_on("EAST", "n", 0));
    OK(tpsuspend(&id, TPTXNOOPTIM));
    CHECK_CONTAINS(command("tx list --local"), "east: prepared");
    CHECK_CONTAINS(command("tx list"), "EAST/Q +1 -0");
    CHECK_CONTAINS(strstr(command("tx list --json"), "\"branch_of\": \""), id.tmxid);

    CHECK_EQ(sscanf(RUNS("$ATMIQ_BIN tx list | grep ' east$'"), "%48s", branch), 1);
    CHECK_TEXT(command("tx rollback %s", branch), "");
    OK(tpresume(&id, 0));
    FAILS(tpcommit(0), TPEHEURISTIC);
    CHECK_CONTAINS(command("tx list"), "mixed");

    kill_and_reap(daemons[WEST]);
    CHECK_CONTAINS(command("ls"), "EAST/Q");
    CHECK_CONTAINS(command("ls"), "node west did not answer");
    CHECK_EQ(command_status, 4);
    CHECK_CONTAINS(command("ls --nodes"), "east  up          2  EAST");
    CHECK_CONTAINS(command("ls --nodes"), "west  down        -  WEST");
    CHECK_TEXT(command("tx forget %s", id.tmxid), "");
}

TEST(a_configuration_that_leads_two_ways_is_refused)
{
    const char *cases[][2] = {
        {"address = ' '\nnodeid = 2", "`address` is empty"},
        {"address = 'x'", "give its `spaces`, its `nodeid` or both"},
        {"address = 'x'\nnodeid = 40000", "from 1 to 32767"},
        {"address = 'x'\nnodeid = 1", "space QSPACE has the same nodeid"},
        {"address = 'x'\nspaces = ['QSPACE']", "serves space QSPACE itself"},
        {"address = 'x'\nspaces = ['S']\n[node.a]\naddress = 'y'\nspaces = ['S']", "node a has space S"},
        {"address = 'x'\nnodeid = 2\n[node.a]\naddress = 'y'\nnodeid = 2", "node a has the same nodeid"},
        {"address = 'x'\nnodeid = 2\n[resource.b]\npostgresql = ''", "a resource has the same name"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        char config[256];
        snprintf(config, sizeof config, "\n[node.b]\n%s", cases[i][0]);
        write_file("bad.toml", config);
        const char *said = command("serve --config bad.toml --data data");
        CHECK_CONTAINS(said, cases[i][1]);
        CHECK_CONTAINS(said, "bad.toml:2");
    }
}

/* Moves a message from EAST to the home and WEST. The scripted resource's branch is prepared
 * and committed after EAST's and before WEST's, so it can stop the commit between any two. */
static int move_with_a_pause(const char *script)
{
    XID branch;
    OK(tpopen());
    write_file("a.script", script);
    OK(tpbegin(0, 0));
    GETS(get_from("EAST", 0, 0), "m");
    OK(put_on("QSPACE", "m", 0));
    int pauses_last = strstr(script, "last") != NULL;
    if (pauses_last)
        OK(put_on("WEST", "m", 0));
    CHECK_EQ(ax_reg(1, &branch, TMNOFLAGS), TM_OK);
    if (!pauses_last)
        OK(put_on("WEST", "m", 0));
    return tpcommit(0) == -1 ? tperrno : 0;
}

static void kill_at_each_step(enum site victim, int has_tls)
{
    const struct { const char *script; int commits[4]; } steps[] = {
        /* Whether it commits if HOME, EAST, WEST or the APPLICATION dies there. */
        {"end stop\n", {0, 0, 0, 0}},           /* nothing is prepared */
        {"prepare stop\n", {0, 1, 0, 0}},       /* EAST is */
        {"prepare stop\nlast\n", {0, 1, 1, 0}}, /* both are */
        {"commit stop\n", {1, 1, 1, 1}},        /* decided, and EAST has committed */
        {"commit stop\nlast\n", {1, 1, 1, 1}},  /* both have */
    };
    char config[1024];
    snprintf(config, sizeof config,
             "recovery_interval = '1h'\n%s"
             "[resource.a]\nlibrary = '%s'\nswitch = 'dynamic_switch'\nopen = 'a'\n",
             has_tls ? "" : NODES, built("scripted.so"));
    (has_tls ? set_up_with_tls : set_up)(config);
    for (size_t i = 0; i < COUNT(steps); i++) {
        /* A daemon is back before the commit goes on, or only once it is over. */
        for (int stays_down = 0; stays_down < (victim == APPLICATION ? 1 : 2); stays_down++) {
            int commits = steps[i].commits[victim];
            OK(put_on("EAST", "m", 0));
            pid_t application = SPAWN(_exit(move_with_a_pause(steps[i].script)));
            await_frozen(application);
            kill_and_reap(victim == APPLICATION ? application : daemons[victim]);
            if (victim != APPLICATION) {
                if (!stays_down)
                    start(victim, NULL);
                int code = thaw_and_wait(application);
                CHECK(commits ? code == 0 || code == TPEHAZARD : code == TPEABORT);
                if (stays_down)
                    start(victim, NULL);
            }
            await_settled();
            CHECK_TEXT(take_all(), commits ? "m||m" : "|m|");
        }
    }
}

TEST(the_application_dies_at_each_step)
{
    kill_at_each_step(APPLICATION, 0);
}

TEST(the_home_dies_at_each_step)
{
    kill_at_each_step(HOME, 0);
}

TEST(the_first_node_dies_at_each_step)
{
    kill_at_each_step(EAST, 0);
}

TEST(the_second_node_dies_at_each_step)
{
    kill_at_each_step(WEST, 0);
}

TEST(over_tls_the_application_dies_at_each_step)
{
    kill_at_each_step(APPLICATION, 1);
}

TEST(over_tls_the_node_dies_at_each_step)
{
    kill_at_each_step(EAST, 1);
}

TEST(over_tls_a_node_applies_its_own_rules_and_may_restart)
{
    set_up_with_tls("");
    OK(put_on("EAST", "a", 0));
    restart(EAST);
    begin(0);
    OK(put_on("EAST", "b", 0));
    OK(put_on("WEST", "w", 0));
    OK(tpcommit(0));
    join(SPAWN({
        setenv("ATMIQ_CERT_FILE", "pki/home.pem", 1);
        setenv("ATMIQ_KEY_FILE", "pki/home.key", 1);
        FAILS(put_on("EAST", "x", 0), TPEPERM);
        BECAUSE("node east");
    }));
    CHECK_TEXT(take_all(), "|ab|w");
}

TEST(a_dead_client_that_used_only_nodes_is_cleaned_up_at_once)
{
    set_up("recovery_interval = '1h'\n" NODES);
    OK(put_on("EAST", "m", 0));
    pid_t application = SPAWN({
        begin(0);
        GETS(get_from("EAST", 0, 0), "m");
        OK(put_on("WEST", "m", 0));
        kill(daemons[WEST], SIGSTOP);
        tpcommit(0);
    });
    AWAIT(strstr(RUNS("ATMIQ_ADDR=east/socket $ATMIQ_BIN tx list"), "prepared"));
    kill_and_reap(application);
    kill(daemons[WEST], SIGCONT);
    await_settled();
    CHECK_TEXT(take_all(), "|m|");
}

static pid_t start_mover(void)
{
    return SPAWN(for (;; usleep(1000)) {
        if (tpopen() == -1 || tpbegin(0, 0) == -1)
            continue;
        int moved = get_from("EAST", 0, 0) == 0 && put_on("QSPACE", got, 0) == 0 &&
                    put_on("WEST", got, 0) == 0;
        moved ? tpcommit(0) : tpabort(0);
    });
}

static long left_in_east(void)
{
    const char *listing = RUNS("ATMIQ_ADDR=east/socket $ATMIQ_BIN ls");
    return atol(strstr(listing, "EAST/Q") + strlen("EAST/Q"));
}

TEST(each_message_moves_once_under_random_kills)
{
    enum { MESSAGES = 800, MOVERS = 3 };
    set_up("recovery_interval = '500ms'\n" NODES);
    begin(0);
    for (int i = 0; i < MESSAGES; i++) {
        char text[16];
        sprintf(text, "%d", i);
        OK(put_on("EAST", text, 0));
    }
    OK(tpcommit(0));
    pid_t movers[MOVERS];
    for (int i = 0; i < MOVERS; i++)
        movers[i] = start_mover();

    int kills = 0;
    srand(1);
    for (long left; (left = left_in_east()) > 0; kills++) {
        int victim = rand() % (APPLICATION + MOVERS);
        if (victim < APPLICATION) {
            restart(victim);
        } else {
            kill_and_reap(movers[victim - APPLICATION]);
            movers[victim - APPLICATION] = start_mover();
        }
        AWAIT(left_in_east() <= (left > 10 ? left - 10 : 0));
    }
    CHECK(kills >= 5);
    for (int i = 0; i < MOVERS; i++)
        kill_and_reap(movers[i]);
    await_settled();

    const char *spaces[] = {"QSPACE", "WEST"};
    begin(0);
    for (size_t s = 0; s < COUNT(spaces); s++) {
        char seen[MESSAGES] = {0};
        for (int i = 0; i < MESSAGES; i++) {
            OK(get_from(spaces[s], 0, 0));
            CHECK_EQ(seen[atoi(got)]++, 0);
        }
    }
    OK(tpcommit(0));
    CHECK_TEXT(take_all(), "||");
}
