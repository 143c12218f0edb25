/* Logging on from C. The other programs that run over TLS are listed in the Makefile. */
#include <aweb.h>
#include <stddef.h>

#include "harness/queues.h"

static void start(void)
{
    setenv("TEST_OVER_TLS", "1", 1);
    start_daemon(NULL);
}

static void add_user(const char *password)
{
    char line[256];
    snprintf(line, sizeof line, "echo '%s' | \"$ATMIQ_BIN\" passwd passwords ann", password);
    CHECK_EQ(system(line), 0);
    CHECK_TEXT(command("reload"), "");
}

static const char *sender(void)
{
    static TPQCTL ctl;
    OK(put_with("Q", "x", CTL(0), 0));
    ctl = (TPQCTL){0};
    OK(get_with("Q", &ctl, 0));
    return ctl.cltid.clientdata;
}

TEST(tpinit_logs_on_with_passwd)
{
    start();
    add_user("sesame");
    TPINIT info = {.usrname = "ann", .passwd = "wrong"};
    FAILS(tpinit(&info), TPEPERM);
    BECAUSE("the user or the password is wrong");
    FAILS(put_with("Q", "x", CTL(0), 0), TPEPERM);
    strcpy(info.passwd, "sesame");
    OK(tpinit(&info));
    CHECK_CONTAINS(sender(), "net=ann,");
    OK(tpterm());
    CHECK_CONTAINS(sender(), "net=tester,");
}

TEST(tpinit_logs_on_with_data)
{
    const char password[] = "longer than the thirty-one bytes that passwd holds";
    start();
    add_user(password);
    TPINIT small = {.usrname = "ann", .datalen = sizeof password};
    FAILS(tpinit(&small), TPEINVAL);
    BECAUSE("datalen");
    char *buffer = tpalloc("TPINIT", NULL, sizeof(TPINIT) + sizeof password);
    memcpy(buffer, &small, sizeof small);
    memcpy(buffer + offsetof(TPINIT, data), password, sizeof password);
    OK(tpinit((TPINIT *)buffer));
    tpfree(buffer);
    CHECK_CONTAINS(sender(), "net=ann,");
}

TEST(a_brokers_host_is_reached_over_tls)
{
    start();
    char *host = strdup(getenv("ATMIQ_ADDR") + strlen("tls://")), *given;
    setenv("ATMIQ_ADDR", "absent", 1);
    BrokerClient client;
    CHECK(!awNewBrokerClient(host, NULL, "far", "default", "test", NULL, &client));
    CHECK(!awGetClientBrokerHost(client, &given));
    CHECK_TEXT(given, host);
    CHECK(!awDestroyClient(client));
    free(given);
    free(host);
}

TEST(a_child_leaves_its_parents_connection_alone)
{
    start();
    OK(tpopen());
    OK(tpbegin(60, 0));
    OK(put_with("Q", "parent", CTL(0), 0));
    join(SPAWN({
        OK(put_with("Q", "child", CTL(0), 0));
        OK(tpterm());
    }));
    OK(tpcommit(0));
    CHECK_EQ(queue_count("Q", "depth"), 2);
}

TEST(the_library_starts_no_thread_and_raises_no_sigpipe)
{
    start();
    signal(SIGPIPE, SIG_DFL);
    OK(tpinit(NULL));
    freeze_daemon();
    pid_t killer = SPAWN({
        /* Once the request has filled the socket, its sender sleeps. */
        char path[64];
        snprintf(path, sizeof path, "/proc/%d/stat", getppid());
        AWAIT(strstr(read_file(path), ") S "));
        kill(daemon_pid, SIGKILL);
    });
    char *buffer = tpalloc("CARRAY", NULL, 16 << 20);
    FAILS(tpenqueue("QSPACE", "Q", CTL(0), buffer, 16 << 20, 0), TPENOENT);
    tpfree(buffer);
    join(killer);
    CHECK_CONTAINS(read_file("/proc/self/status"), "Threads:\t1\n");
    CHECK(signal(SIGPIPE, SIG_DFL) == SIG_DFL);
}
