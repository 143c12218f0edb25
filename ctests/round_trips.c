/* What a client does not wait for, and that nobody polls for long. */
#include <sys/wait.h>

#include "harness/asleep.h"
#include "harness/servers.h"

static void reply_and_die(TPSVCINFO *request)
{
    note("began");
    AWAIT(access("frozen", F_OK) == 0);
    tpreturn(TPSUCCESS, 0, request->data, 0, 0);
    raise(SIGKILL);
}

TEST(tpreturn_does_not_wait_for_the_daemon_and_its_reply_outlives_the_server)
{
    own_service = reply_and_die;
    server_flags = ATMI_SRVLIB_NOLONGJUMP;
    start_daemon(NULL);
    pid_t server = start_server();
    char *buffer = string("last words");
    long length;
    int cd = tpacall("OWN", buffer, 0, 0);
    AWAIT(access("served.log", F_OK) == 0);
    freeze_daemon();
    write_file("frozen", "");
    CHECK_EQ(waitpid(server, NULL, 0), server);
    thaw_daemon();
    *buffer = '\0';
    OK(tpgetrply(&cd, &buffer, &length, 0));
    CHECK_TEXT(buffer, "last words");
    tpfree(buffer);
}

TEST(a_server_and_a_reader_that_have_been_busy_go_to_sleep)
{
    start_daemon(NULL);
    pid_t server = start_server();
    pid_t reader = SPAWN({
        for (int calls = 0; calls < 300; calls++)
            GETS(call("ECHO", "again", 0), "again");
        GETS(get_waiting("Q"), "wake up");
    });
    AWAIT(queue_count("Q", "waiting") == 1);
    await_asleep(server);
    await_asleep(reader);
    OK(put("Q", "wake up"));
    join(reader);
    stop_server(server);
}

TEST(a_large_reply_can_overwrite_its_own_request)
{
    enum { SIZE = 1 << 20 };
    start_daemon(NULL);
    pid_t server = start_server();
    char *buffer = tpalloc("CARRAY", NULL, SIZE);
    for (long round = 0, length; round < 6; round++) {
        long size = SIZE >> round % 3 * 2;
        for (long i = 0; i < size; i++)
            buffer[i] = (char)((i + round) % 251);
        OK(tpcall("ECHO", buffer, size, &buffer, &length, 0));
        CHECK_EQ(length, size);
        for (long i = 0; i < size; i++)
            CHECK_EQ(buffer[i], (char)((i + round) % 251));
    }
    tpfree(buffer);
    stop_server(server);
}
