/* atmiq as the coordinator of two scripted participants, a and b. */
#include <dlfcn.h>
#include <glob.h>
#include <tx.h>

#include "harness/queues.h"

static void start_with(const char *switch_of_b)
{
    char config[1024];
    snprintf(config, sizeof config,
             "[resource.a]\nlibrary = '%1$s'\nswitch = 'static_switch'\nopen = 'a'\n"
             "[resource.b]\nlibrary = '%1$s'\nswitch = '%2$s'\nopen = 'b'\n",
             built("scripted.so"), switch_of_b);
    start_daemon(config);
    OK(put("IN", "m"));
}

static void set_up(void)
{
    start_with("static_switch");
}

static void script(const char *name, const char *call, int code)
{
    char path[32];
    snprintf(path, sizeof path, "%s.script", name);
    FILE *file = fopen(path, "a");
    fprintf(file, "%s %d\n", call, code);
    fclose(file);
}

/* The calls since the last time. */
static const char *calls(void)
{
    const char *text = read_file("calls.log");
    unlink("calls.log");
    return text;
}

static size_t prepared(void)
{
    glob_t files = {0};
    glob("?.prepared.*", 0, NULL, &files);
    size_t count = files.gl_pathc;
    globfree(&files);
    return count;
}

static void await_settled(void)
{
    AWAIT(prepared() == 0 && strcmp(command("tx list --json"), "[]\n") == 0);
}

/* Waits until each resolver has made a scan from start to end. */
static void await_scans(void)
{
    for (int i = 0; i < 2; i++) {
        unlink("scans.log");
        join(SPAWN(begin(0)));
        AWAIT(strchr(read_file("scans.log"), 'a') && strchr(read_file("scans.log"), 'b'));
    }
}

static void move(void)
{
    begin(0);
    OK(get("IN"));
    OK(put("OUT", "m"));
}

/* Checks where the message is, and puts it back on IN. */
static void moved(int committed)
{
    AWAIT(queue_count("IN", "locked") == 0);
    HOLDS("OUT", committed ? "m" : "");
    HOLDS("IN", committed ? "" : "m");
    OK(put("IN", "m"));
}

static const char *first_transaction(void)
{
    static char id[49];
    CHECK_EQ(sscanf(strchr(command("tx list"), '\n'), "%48s", id), 1);
    return id;
}

TEST(commit_has_two_phases_and_rollback_one)
{
    set_up();
    move();
    OK(tpcommit(0));
    CHECK_TEXT(calls(), "a.start b.start a.end b.end a.prepare b.prepare a.commit b.commit ");
    moved(1);
    move();
    OK(tpabort(0));
    CHECK_TEXT(calls(), "a.start b.start a.end b.end a.rollback b.rollback ");
    moved(0);
    CHECK_TEXT(command("tx list --json"), "[]\n");
}

TEST(every_pair_of_votes)
{
    set_up();
    const int votes[] = {XA_OK,      XA_RDONLY,   XA_RBROLLBACK, XA_RBTRANSIENT,
                         XAER_RMERR, XAER_RMFAIL, XAER_NOTA,     XAER_PROTO};
    for (size_t a = 0; a < COUNT(votes); a++) {
        for (size_t b = 0; b < COUNT(votes); b++) {
            int commits = a < 2 && b < 2;
            write_file("b.script", "");
            script("a", "prepare", votes[a]);
            script("b", "prepare", votes[b]);
            move();
            if (commits)
                OK(tpcommit(0));
            else
                FAILS(tpcommit(0), TPEABORT);
            const char *log = calls();
            CHECK_EQ(!!strstr(log, " a.commit"), commits && votes[a] == XA_OK);
            CHECK_EQ(!!strstr(log, " b.commit"), commits && votes[b] == XA_OK);
            CHECK_EQ(!!strstr(log, " a.rollback"), !commits && votes[a] != XA_RDONLY);
            CHECK_EQ(prepared(), 0);
            moved(commits);
        }
    }
}

TEST(every_pair_of_answers_to_commit)
{
    set_up();
    const struct { int code, error; } answers[] = {
        {XA_OK, 0},                 {XA_HEURCOM, 0},            {XA_RETRY, 0},
        {XAER_RMFAIL, 0},           {XA_HEURHAZ, TPEHAZARD},    {XAER_NOTA, TPEHAZARD},
        {XA_HEURRB, TPEHEURISTIC},  {XA_HEURMIX, TPEHEURISTIC}, {XAER_RMERR, TPEHEURISTIC},
    };
    for (size_t a = 0; a < COUNT(answers); a++) {
        for (size_t b = 0; b < COUNT(answers); b++) {
            int worst = answers[a > b ? a : b].error;
            script("a", "commit", answers[a].code);
            script("b", "commit", answers[b].code);
            move();
            if (worst) {
                FAILS(tpcommit(0), worst);
                CHECK_CONTAINS(command("tx list"), "mixed");
                CHECK_TEXT(command("tx forget %s", first_transaction()), "");
            } else {
                OK(tpcommit(0));
            }
            CHECK(!strstr(calls(), " a.rollback"));
            CHECK_EQ(prepared(), 0);
            moved(1);
        }
    }
    await_settled();
}

TEST(every_answer_to_rollback_from_either_participant)
{
    set_up();
    OK(tpopen());
    const struct { int code, error; } answers[] = {
        {XA_RBROLLBACK, TPEABORT},  {XAER_NOTA, TPEABORT},      {XA_HEURRB, TPEABORT},
        {XAER_RMERR, TPEABORT},     {XAER_RMFAIL, TPEABORT},    {XA_HEURHAZ, TPEHAZARD},
        {XA_HEURCOM, TPEHEURISTIC}, {XA_HEURMIX, TPEHEURISTIC},
    };
    for (size_t i = 0; i < 2 * COUNT(answers); i++) {
        script("b", "prepare", XAER_RMFAIL);
        /* Or a resolver's scan could take the scripted answer. */
        freeze_resolvers();
        script(i % 2 ? "a" : "b", "rollback", answers[i / 2].code);
        move();
        FAILS(tpcommit(0), answers[i / 2].error);
        thaw_resolvers();
        if (answers[i / 2].error != TPEABORT)
            CHECK_TEXT(command("tx forget %s", first_transaction()), "");
        await_settled();
        moved(0);
    }
}

TEST(failures_before_the_vote)
{
    set_up();
    for (int i = 0; i < 2; i++) {
        const char *name = i ? "a" : "b";
        script(name, "open", XAER_RMERR);
        FAILS(tpopen(), TPERMERR);
        BECAUSE(i ? "resource a: xa_open gave XAER_RMERR" : "resource b: xa_open");
        FAILS(tpbegin(0, 0), TPEPROTO);
        OK(tpopen());

        script(name, "start", XAER_RMERR);
        FAILS(tpbegin(0, 0), TPETRAN);
        CHECK_EQ(tpgetlev(), 0);
        script(name, "start", XAER_RMFAIL);
        script(name, "end", XA_RBDEADLOCK);
        move();
        FAILS(tpcommit(0), TPEABORT);
        BECAUSE("xa_end gave XA_RBDEADLOCK");
        CHECK(!strstr(calls(), "prepare"));
        moved(0);
        OK(tpclose());
    }
}

TEST(a_lone_participant_commits_in_one_phase)
{
    set_up();
    setenv("ATMIQ_RESOURCES", "c", 1);
    FAILS(tpopen(), TPERMERR);
    setenv("ATMIQ_RESOURCES", "b", 1);
    begin(0);
    OK(tpcommit(0));
    CHECK_TEXT(calls(), "b.start b.end b.commit1 ");
    const int codes[][2] = {{XA_RBINTEGRITY, TPEABORT}, {XAER_RMERR, TPEABORT}, {XA_HEURRB, TPEABORT},
                            {XAER_RMFAIL, TPEHAZARD},   {XA_HEURMIX, TPEHEURISTIC}};
    for (size_t i = 0; i < COUNT(codes); i++) {
        script("b", "commit", codes[i][0]);
        begin(0);
        FAILS(tpcommit(0), codes[i][1]);
    }
    calls();
    begin(1);
    AWAIT(!strstr(command("tx list"), "active"));
    FAILS(tpcommit(0), TPEABORT);
    CHECK_TEXT(calls(), "b.start b.end b.rollback ");
}

TEST(a_participant_that_is_down_is_committed_later_even_after_a_restart)
{
    set_up();
    for (int i = 0; i < 40; i++)
        script("a", "commit", XAER_RMFAIL);
    move();
    FAILS(tpcommit(0), TPEHAZARD);
    BECAUSE("was committed, but resource a: not finished yet (XAER_RMFAIL)");
    HOLDS("OUT", "");
    CHECK_CONTAINS(command("tx list"), "committing");
    CHECK_CONTAINS(command("tx rollback %s", first_transaction()), "already decided");
    CHECK_CONTAINS(command("tx forget %s", first_transaction()), "would then be rolled back");
    stop_daemon();
    write_file("a.script", "resolver dies");
    start_daemon(NULL);
    await_settled();
    moved(1);
    CHECK_CONTAINS(read_file("log"), "its resolver ended");
    CHECK(!strstr(calls(), "rollback"));
}

TEST(a_commit_can_return_once_it_is_logged)
{
    set_up();
    CHECK_EQ(tpscmt(TP_CMT_LOGGED), TP_CMT_COMPLETE);
    FAILS(tpscmt(0), TPEINVAL);
    OK(tpopen());
    for (int i = 0; i < 2; i++) {
        freeze_resolvers();
        move();
        OK(tpcommit(i ? TPTXCOMMITDLOG : 0));
        CHECK_TEXT(calls(), "a.start b.start a.end b.end a.prepare b.prepare ");
        HOLDS("OUT", "");
        thaw_resolvers();
        await_settled();
        moved(1);
        CHECK_CONTAINS(calls(), "*b.commit");
        CHECK_EQ(tpscmt(TP_CMT_COMPLETE), i ? TP_CMT_COMPLETE : TP_CMT_LOGGED);
    }
}

/* Gives a client that has frozen in a step of its commit. It exits with its tperrno. */
static pid_t frozen_at(const char *name, const char *line)
{
    write_file(name, line);
    pid_t client = SPAWN({
        move();
        _exit(tpcommit(0) == -1 ? tperrno : 0);
    });
    await_frozen(client);
    return client;
}

TEST(resolvers_finish_what_a_crash_at_any_step_leaves)
{
    set_up();
    const struct { const char *file, *line; int commits; } steps[] = {
        {"a.script", "prepare stop", 0}, {"b.script", "prepare stop", 0},
        {"b.script", "prepare stop-after", 0}, {"a.script", "commit stop", 1},
        {"b.script", "commit stop", 1}, {"b.script", "commit stop-after", 1},
    };
    enum { CLIENT = 1, DAEMON = 2 };
    for (size_t i = 0; i < COUNT(steps); i++) {
        for (int victims = CLIENT; victims <= (CLIENT | DAEMON); victims++) {
            pid_t client = frozen_at(steps[i].file, steps[i].line);
            if (victims & DAEMON)
                kill_daemon();
            if (victims & CLIENT)
                kill_and_reap(client);
            if (victims & DAEMON)
                start_daemon(NULL);
            await_settled();
            if (!(victims & CLIENT))
                CHECK_EQ(thaw_and_wait(client), steps[i].commits ? 0 : TPEABORT);
            CHECK_EQ(prepared(), 0);
            CHECK(!strstr(calls(), steps[i].commits ? "rollback" : "commit"));
            moved(steps[i].commits);
        }
    }
}

TEST(resolvers_leave_live_transactions_and_other_coordinators_alone)
{
    set_up();
    /* Another product's branch, and one of another atmiq store. */
    const XID others[] = {{1, 24, 8, ""}, {0x61746d71, 24, 8, ""}};
    for (size_t i = 0; i < COUNT(others); i++) {
        FILE *file = fopen(i ? "a.prepared.other" : "b.prepared.other", "w");
        fwrite(&others[i], sizeof(XID), 1, file);
        fclose(file);
    }
    for (int decided = 0; decided <= 1; decided++) {
        pid_t client = frozen_at("b.script", decided ? "commit stop" : "prepare stop-after");
        await_scans();
        CHECK_EQ(thaw_and_wait(client), 0);
        CHECK(!strchr(calls(), '*'));
        moved(1);
    }
    CHECK_EQ(prepared(), 2);
}

TEST(an_operator_can_roll_back_a_transaction_whose_client_hangs)
{
    set_up();
    pid_t client = frozen_at("b.script", "prepare stop-after");
    CHECK_TEXT(command("tx rollback %s", first_transaction()), "");
    await_settled();
    CHECK_EQ(thaw_and_wait(client), TPEABORT);
    moved(0);
}

TEST(an_operator_can_finish_a_commit_whose_client_hangs)
{
    set_up();
    pid_t client = frozen_at("a.script", "commit stop");
    CHECK_TEXT(command("tx commit %s", first_transaction()), "");
    await_settled();
    CHECK_EQ(thaw_and_wait(client), 0);
    await_settled();
    moved(1);
}

TEST(resolvers_soon_finish_a_commit_whose_publisher_hangs)
{
    set_up();
    OK(tpsubscribe("sold", NULL, &(TPEVCTL){.flags = TPEVQUEUE, .name1 = "QSPACE", .name2 = "OUT"}, 0));
    write_file("a.script", "commit stop");
    pid_t client = SPAWN({
        begin(0);
        OK(tppost("sold", strcpy(tpalloc("STRING", NULL, 2), "m"), 0, 0));
        _exit(tpcommit(0) == -1 ? tperrno : 0);
    });
    await_frozen(client);
    GETS(get_waiting("OUT"), "m");
    CHECK_EQ(prepared(), 0);
    CHECK_EQ(thaw_and_wait(client), 0);
    await_settled();
}

TEST(a_heuristic_that_agrees_is_no_damage_even_if_its_client_dies)
{
    set_up();
    write_file("a.script", "commit 7\ncommit 7\nrollback 7\n");
    pid_t client = frozen_at("b.script", "commit 7\ncommit 7\nrollback 7\nforget stop\n");
    kill_and_reap(client);
    await_settled();
    CHECK(!strstr(calls(), "rollback"));
}

TEST(a_branch_that_is_missing_at_its_first_commit_is_a_hazard)
{
    set_up();
    TPTRANID id;
    move();
    OK(tpsuspend(&id, TPTXNOOPTIM));
    CHECK_EQ(system("rm a.prepared.*"), 0);
    OK(tpresume(&id, 0));
    FAILS(tpcommit(0), TPEHAZARD);
    stop_daemon();
    start_daemon(NULL);
    CHECK_CONTAINS(command("tx list"), "a: outcome unknown (XAER_NOTA)");
}

TEST(a_branch_that_was_presumed_committed_and_turns_up_is_committed)
{
    set_up();
    pid_t client = frozen_at("a.script", "commit stop");
    CHECK_EQ(system("mkdir elsewhere && mv a.prepared.* elsewhere"), 0);
    kill_and_reap(client);
    await_settled();
    CHECK_CONTAINS(read_file("log"), "presumed committed");
    stop_daemon();
    CHECK_EQ(system("mv elsewhere/* ."), 0);
    start_daemon(NULL);
    await_settled();
    CHECK(!strstr(calls(), "rollback"));
}

TEST(a_suspension_keeps_the_branches)
{
    set_up();
    setenv("ATMIQ_RESOURCES", "a", 1);
    TPTRANID id;
    TPCONTEXT_T context;
    move();
    OK(tpsuspend(&id, 0));
    join(SPAWN({
        FAILS(tpresume(&id, 0), TPEPROTO);
        BECAUSE("TPTXNOOPTIM");
    }));
    OK(tpresume(&id, 0));
    OK(tpsuspend(&id, TPTXTMSUSPEND));
    OK(tpresume(&id, 0));
    OK(tpgetctxt(&context, 0));
    OK(tpsetctxt(context, 0));
    OK(tpcommit(0));
    CHECK_TEXT(calls(), "a.start a.end a.start+join a.end+suspend a.start+resume "
                        "a.end a.start+join a.end a.prepare a.commit ");
    moved(1);

    move();
    OK(tpsuspend(&id, 0));
    OK(tpclose());
    CHECK_TEXT(calls(), "a.start a.end a.rollback ");
    moved(0);
}

TEST(prepared_branches_can_be_handed_to_another_process)
{
    set_up();
    setenv("ATMIQ_RESOURCES", "a", 1);
    for (int commit = 0; commit <= 1; commit++) {
        TPTRANID id;
        move();
        OK(tpsuspend(&id, TPTXNOOPTIM));
        join(SPAWN({
            setenv("ATMIQ_RESOURCES", "none", 1);
            OK(tpterm());
            OK(tpresume(&id, 0));
            OK(commit ? tpcommit(0) : tpabort(0));
            CHECK(!commit || prepared() == 0);
        }));
        await_settled();
        CHECK_CONTAINS(calls(), commit ? "a.prepare *a.commit " : "a.prepare *a.rollback ");
        moved(commit);
    }
}

TEST(a_switch_can_register_itself)
{
    start_with("dynamic_switch");
    int (*work)(int, XID *) = dlsym(dlopen(built("scripted.so"), RTLD_NOW), "scripted_work");
    XID first, again;
    TPTRANID id;
    CHECK_EQ(work(2, &first), TMER_INVAL);
    move();
    OK(tpcommit(0));
    CHECK_TEXT(calls(), "a.start a.end a.prepare a.commit ");
    moved(1);

    move();
    CHECK_EQ(work(1, &first), TMER_TMERR);
    CHECK_EQ(work(2, NULL), TMER_INVAL);
    CHECK_EQ(work(2, &first), TM_OK);
    CHECK_EQ(work(2, &again), TMER_PROTO);
    CHECK_EQ(ax_unreg(2, 0), TMER_PROTO);
    for (int suspends = 0; suspends <= 1; suspends++) {
        OK(tpsuspend(&id, suspends ? TPTXTMSUSPEND : 0));
        OK(tpresume(&id, 0));
        CHECK_EQ(work(2, &again), suspends ? TM_RESUME : TM_JOIN);
        CHECK_EQ(memcmp(&first, &again, sizeof first), 0);
    }
    OK(tpcommit(0));
    CHECK(!strstr(read_file("calls.log"), "b.start"));
    CHECK_CONTAINS(calls(), "b.end a.prepare b.prepare a.commit b.commit ");

    CHECK_EQ(work(2, &first), TM_OK);
    CHECK_EQ(first.formatID, -1);
    CHECK_EQ(tx_begin(), TX_OUTSIDE);
    FAILS(tpbegin(0, 0), TPEPROTO);
    CHECK_EQ(ax_unreg(2, 0), TM_OK);
    CHECK_EQ(tx_begin(), TX_OK);
    await_scans();
}

TEST(tx_calls_share_the_transaction_with_tp_calls)
{
    set_up();
    TXINFO info;
    CHECK_EQ(tx_begin(), TX_PROTOCOL_ERROR);
    CHECK_EQ(tx_info(&info), TX_PROTOCOL_ERROR);
    CHECK_EQ(tx_open(), TX_OK);
    CHECK_EQ(tx_commit(), TX_PROTOCOL_ERROR);
    CHECK_EQ(tx_info(&info), 0);
    CHECK_EQ(info.xid.formatID, -1);
    CHECK_EQ(tx_set_transaction_control(2), TX_EINVAL);
    CHECK_EQ(tx_set_commit_return(2), TX_EINVAL);
    CHECK_EQ(tx_set_transaction_timeout(-1), TX_EINVAL);

    move();
    CHECK_EQ(tx_begin(), TX_PROTOCOL_ERROR);
    CHECK_EQ(tx_close(), TX_PROTOCOL_ERROR);
    CHECK_EQ(tx_set_transaction_control(TX_CHAINED), TX_OK);
    CHECK_EQ(tx_commit(), TX_OK);
    CHECK_EQ(tx_info(&info), 1);
    CHECK(info.xid.formatID != -1 && info.transaction_control == TX_CHAINED);
    FAILS(get_with("OUT", CTL(0), TPNOCHANGE), TPEOTYPE);
    CHECK(tx_info(&info) == 1 && info.transaction_state == TX_ROLLBACK_ONLY);
    CHECK_EQ(tx_commit(), TX_ROLLBACK);
    script("a", "commit", XA_HEURHAZ);
    CHECK_EQ(tx_commit(), TX_HAZARD);
    script("a", "commit", XA_HEURRB);
    script("b", "start", XAER_RMERR);
    CHECK_EQ(tx_commit(), TX_MIXED_NO_BEGIN);

    CHECK_EQ(tx_set_transaction_control(TX_UNCHAINED), TX_OK);
    CHECK_EQ(tx_set_commit_return(TX_COMMIT_DECISION_LOGGED), TX_OK);
    CHECK_EQ(tpscmt(TP_CMT_COMPLETE), TP_CMT_LOGGED);
    CHECK_EQ(tx_set_transaction_timeout(1), TX_OK);
    CHECK_EQ(tx_begin(), TX_OK);
    AWAIT(tx_info(&info) == 1 && info.transaction_state == TX_TIMEOUT_ROLLBACK_ONLY);
    CHECK_EQ(tx_rollback(), TX_OK);
    CHECK_EQ(tx_close(), TX_OK);
    moved(1);
}

TEST(a_library_that_cannot_be_loaded_is_named_and_stops_nothing_else)
{
    start_daemon("[resource.a]\nlibrary = 'libabsent.so'\nswitch = 'x'\nopen = 'password=secret'");
    FAILS(tpopen(), TPERMERR);
    BECAUSE("resource a: libabsent.so: cannot open");
    OK(put("Q", "x"));
    AWAIT(strstr(read_file("log"), "its resolver ended"));
    CHECK(!strstr(read_file("log"), "secret"));
}

TEST(another_daemon_can_be_a_participant)
{
    char address[128];
    snprintf(address, sizeof address, "%s", getenv("ATMIQ_ADDR"));
    CHECK(mkdir("far", 0700) == 0 && chdir("far") == 0);
    setenv("ATMIQ_ADDR", "socket", 1);
    start_daemon("[space.FAR]");
    CHECK_EQ(chdir(".."), 0);
    setenv("ATMIQ_ADDR", address, 1);
    start_daemon("[resource.far]\nlibrary = 'libatmiq.so.1'\nswitch = 'atmiq_xa_switch'\n"
                 "open = 'addr=far/socket'");
    char *data = tpalloc("STRING", NULL, 0);
    long length;
    for (int commit = 0; commit <= 1; commit++) {
        begin(0);
        OK(put("OUT", "near"));
        OK(tpenqueue("FAR", "OUT", CTL(0), data, 0, 0));
        OK(commit ? tpcommit(0) : tpabort(0));
        HOLDS("OUT", commit ? "near" : "");
        CHECK_EQ(tpdequeue("FAR", "OUT", CTL(0), &data, &length, 0), commit ? 0 : -1);
    }
    tpfree(data);
}
