/* The options of servers from buildserver: Enduro/X's sysopt, and Tuxedo's CLOPT. */
#include "harness/fields.h"
#include "harness/homes.h"
#include "harness/notices.h"

/* ALPHA and BETA are built in, and tpsvrinit advertises OWN. */
#define SOURCE                                                                                       \
    INCLUDES "#include <stdlib.h>\n#include <unistd.h>\n"                                            \
    SERVICE("ALPHA", "\"alpha\"") SERVICE("BETA", "\"beta\"") SERVICE("spare", "\"spare\"")          \
    "void RELAY(TPSVCINFO *call) { tpforward(\"OWN\", call->data, 0, 0); }\n"                        \
    "void own(TPSVCINFO *call) { char type[9]; tptypes(call->data, type, NULL);\n"                   \
    "    tpreturn(TPSUCCESS, *type, call->data, 0, 0); }\n"                                          \
    "int tpsvrinit(int argc, char **argv) { const char *group = getenv(\"NDRX_RTGRP\");\n"           \
    "    printf(\"next %s, group %s\\n\", argv[optind] ? argv[optind] : \"\", group ? group : \"\");\n" \
    "    fflush(stdout); userlog(\"up\"); return tpadvertise(\"OWN\", own); }\n"

#define BUILD "buildserver -f s.c -s ALPHA,BETA -s :spare -s :RELAY"

static void set_up(const char *build)
{
    write_file("s.c", SOURCE);
    RUNS(build);
    start_daemon(NULL);
}

static int is_offered(const char *service)
{
    return tpacall(service, NULL, 0, TPNOREPLY) == 0;
}

/* Each of the tests' servers offers ALPHA or OWN. */
static pid_t start_with(const char *variables, const char *options)
{
    char script[400];
    snprintf(script, sizeof script, "%s exec ./SERVER %s >output 2>errors", variables, options);
    pid_t server = start_server(script);
    while (!is_offered("ALPHA") && !is_offered("OWN"))
        if (usleep(2000), waitpid(server, NULL, WNOHANG) != 0)
            FAIL("%s: %s", options, read_file("errors"));
    return server;
}

static void check_offers(const char *const cases[][2], size_t count)
{
    const char *services[] = {"A", "ALPHA", "B", "BETA", "OWN"};
    for (size_t i = 0; i < count; i++) {
        char offered[64] = "";
        pid_t server = start_with("", cases[i][0]);
        for (size_t j = 0; j < COUNT(services); j++)
            if (is_offered(services[j]))
                strcat(strcat(offered, *offered ? " " : ""), services[j]);
        stop_server(server);
        if (strcmp(offered, cases[i][1]) != 0)
            FAIL("%s offers %s, not %s", cases[i][0], offered, cases[i][1]);
    }
}

TEST(enduro_x_options_choose_the_services)
{
    const char *const cases[][2] = {
        {"-k key -i 5 -r -G --", "ALPHA BETA OWN"},
        {"-s A/B:OWN --", "A ALPHA B BETA OWN"},
        {"-B -S A,B:spare --", "A B OWN"},
        {"-N -sALPHA -sA:OWN --", "A ALPHA"},
        {"-Ns OWN", "OWN"},
        {"-n BETA -nOWN --", "ALPHA"},
    };
    set_up(ENDUROX BUILD);
    check_offers(cases, COUNT(cases));
    stop_server(start_with("", "-x own,lost:JSON2UBF -n BETA -n GONE --"));
    CHECK_TEXT(read_file("errors"), "SERVER: -x: there is no function lost\nSERVER: -n: there is no service GONE\n");
    STOPS("./SERVER -p 1 --", "\"-p\" is not a server option");
    STOPS("./SERVER -s A:lost --", "there is no function lost");
    STOPS("./SERVER -x own:JSON2VIEW --", "write FUNCTION:JSON2UBF");
}

TEST(tuxedo_options_choose_the_services)
{
    const char *const cases[][2] = {
        {"", "ALPHA BETA OWN"},
        {"-C dom=bank -g 1 -i 5 -u host -m 0 -A -t -p L1,60:5,10 -l p --", "ALPHA BETA OWN"},
        {"-s ALPHA --", "ALPHA OWN"},
        {"-i 5 --", "OWN"},
        {"-s A,B:spare -A", "A ALPHA B BETA OWN"},
        {"-s @list --", "A B BETA OWN"},
    };
    set_up(TUXEDO BUILD);
    write_file("list", "\xef\xbb\xbf# services\r\n\r\n BETA \r\nA, B:spare # two\r\n:RELAY");
    check_offers(cases, COUNT(cases));
    CHECK_TEXT(RUNS("ATMIQ_ADDR=none ./SERVER -v"), "ALPHA:ALPHA\nBETA:BETA\n:spare\n:RELAY\n");
    STOPS("./SERVER -s @none --", "none: cannot read it");
    STOPS("./SERVER -n BETA --", "-n BETA: it is not a number");
    STOPS("./SERVER -p many --", "-p many: write");
    STOPS("./SERVER -N --", "\"-N\" is not a server option");
}

TEST(enduro_x_options_act_on_the_process)
{
    set_up(ENDUROX BUILD);
    stop_server(start_with("", "-e both -g G1 -- own"));
    CHECK_TEXT(read_file("both"), "next own, group G1\n");
    stop_server(start_with("NDRX_SVCLOPT='-o out  -e err -- own'", ""));
    CHECK_TEXT(read_file("out"), "next own, group \n");
    CHECK_TEXT(read_file("err"), "");
}

TEST(tuxedo_options_act_on_the_process)
{
    set_up(TUXEDO BUILD);
    unsetenv("NDRX_ULOG");
    signal(SIGHUP, SIG_DFL);
    pid_t server = start_with("", "-Ar -n 1 -g 7 -e said -U bank -- own");
    int own_niceness = getpriority(PRIO_PROCESS, 0), status;
    CHECK_EQ(getpriority(PRIO_PROCESS, (id_t)server), own_niceness < 19 ? own_niceness + 1 : 19);
    CHECK_EQ(kill(server, SIGHUP), 0);
    CHECK_TEXT(reply_of("BETA"), "beta");
    stop_server(server);
    CHECK_TEXT(read_file("output"), "next own, group \n");
    CHECK_CONTAINS(read_file("said"), "served BETA for uid=");
    CHECK_CONTAINS(RUNS("cat bank.*"), ": up");

    server = start_with("", "-A -h");
    CHECK(kill(server, SIGHUP) == 0 && waitpid(server, &status, 0) == server);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGHUP);
}

TEST(the_ulog_tells_a_server_what_it_lacks)
{
    write_file("bare.c", INCLUDES SERVICE("ALPHA", "\"alpha\""));
    set_up(ENDUROX BUILD);
    stop_server(start_with("ATMIQ_NOTICES=off", "--"));
    CHECK_TEXT(notices(), "");
    const struct { const char *build; int skips_hook; } cases[] = {
        {"true", 0},
        {TUXEDO BUILD " -t", 1},
        {ENDUROX BUILD " -t", 1},
        {TUXEDO "CFLAGS=-fvisibility=hidden buildserver -t -f bare.c -s ALPHA", 0},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        RUNS(cases[i].build);
        stop_server(start_with("", "--"));
        const char *said = notices();
        CHECK_CONTAINS(said, "no AUTOTRAN, SVCTIMEOUT, PRIO or routing");
        CHECK_EQ(strstr(said, "tpsvrthrinit") != NULL, cases[i].skips_hook);
    }
}

TEST(a_server_with_the_packages_main_has_its_sources_options)
{
    set_up("export PKG_CONFIG_PATH=$TEST_STAGE/lib/pkgconfig; "
           "cc -o SERVER s.c $(pkg-config --cflags --libs atmiq-server); "
           "cc -o tuxedo s.c $(pkg-config --cflags --libs atmiq-server atmiq-tuxedo)");
    STOPS("./tuxedo -n OWN --", "it is not a number");
    stop_server(start_with("", "-e said -r"));
    CHECK_TEXT(read_file("said"), "next -e, group \n");
    /* With a word that is no server option, all are the application's. */
    stop_server(start_with("", "-c conf -o file"));
    CHECK_TEXT(read_file("output"), "next -c, group \n");
    CHECK_CONTAINS(read_file("errors"), "-o is left to the application");
}

/* Leaves the reply in `got`, and in tpurcode the first letter of the type that OWN was given. */
static int call_with_json(const char *service, const char *json)
{
    char *buffer = strcpy(tpalloc("JSON", NULL, 0), json);
    int result = tpcall(service, buffer, 0, &buffer, &(long){0}, 0);
    snprintf(got, sizeof got, "%s", buffer);
    tpfree(buffer);
    return result;
}

TEST(a_json_request_is_converted_and_its_reply_converted_back)
{
    const char *json = "{\"AGE\":-3,\"BLOB\":\"AP8=\",\"GRADE\":\"A\",\"ITEM\":[{\"NAME\":\"\xc4\x81\"},{}],"
                       "\"PRICE\":0.30000000000000004,\"RATE\":0.1,\"TOTAL\":[9223372036854775807,2,3]}";
    use_table();
    set_up(ENDUROX BUILD);
    pid_t server = start_with("", "-x own,RELAY:JSON2UBF -S RELAY --");
    GETS(call_with_json("OWN", json), json);
    CHECK_EQ(tpurcode, 'U');
    GETS(call_with_json("RELAY", json), json);
    GETS(call_with_json("OWN", "{\"AGE\":\"7\",\"NAME\":8,\"TOTAL\":9.0,\"RATE\":null}"),
         "{\"AGE\":7,\"NAME\":\"8\",\"TOTAL\":9}");
    const char *mistakes[][2] = {
        {"[]", "not a JSON object"},          {"{\"LOST\":1}", "no field table has \"LOST\""},
        {"{\"AGE\":32768}", "AGE is a short"}, {"{\"TOTAL\":1.5}", "TOTAL is a long"},
        {"{\"BLOB\":\"?\"}", "BLOB is a carray"},
    };
    for (size_t i = 0; i < COUNT(mistakes); i++) {
        FAILS(call_with_json("OWN", mistakes[i][0]), TPESVCERR);
        BECAUSE(mistakes[i][1]);
    }
    stop_server(server);
}

TEST(a_ubf_request_is_converted_and_another_type_is_not)
{
    use_table();
    set_up(ENDUROX BUILD);
    pid_t server = start_with("", "-x own:UBF2JSON --");
    UBFH *fields = holding("AGE\t3\nNAME\ta\nNAME\tb\n");
    OK(tpcall("OWN", (char *)fields, 0, (char **)&fields, &(long){0}, TPNOCHANGE));
    CHECK_EQ(tpurcode, 'J');
    HAS(fields, "AGE\t3\nNAME\ta\nNAME\tb\n");
    GETS(call_with_json("OWN", "[1]"), "[1]");
    tpfree((char *)fields);
    stop_server(server);
}
