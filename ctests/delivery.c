/* Headers, long correlation ids, groups, unique ids, fates, selectors and leases, from C. */
#include "harness/branches.h"
#include "harness/fields.h"
#include "harness/servers.h"

#define MESSAGE(text, ...) \
    (&(struct atmiq_message){.data = text, .length = strlen(text), .buffer_type = "STRING", __VA_ARGS__})
#define HEADER(...) .headers = &(struct atmiq_header){__VA_ARGS__}, .header_count = 1
#define WORKS(call)                                  \
    do {                                             \
        if ((call) != ATMIQ_OK)                      \
            FAIL("%s: %s", #call, atmiq_error());    \
    } while (0)

#define FORWARDING "[space.QSPACE.queue.'@']\n[space.QSPACE.queue.Q]\nforward_to = 'OWN'\ntries = 9\n"
#define INFO "TOTAL\t7\nNAME\tann\nNAME\tbob\n"

static struct atmiq_message taken;

static const char *take(const char *queue, const char *filter, unsigned flags)
{
    atmiq_free(taken.data);
    taken = (struct atmiq_message){0};
    int result = atmiq_dequeue_where("QSPACE", queue, filter, &taken, flags | ATMIQ_WHOLE);
    CHECK(result == ATMIQ_OK || result == ATMIQ_NO_MESSAGE);
    return taken.data ? taken.data : "";
}

static char *with_info(const char *text)
{
    char *buffer = string(text);
    UBFH *info = holding(INFO);
    OK(tpsetcallinfo(buffer, info, 0));
    release(info);
    return buffer;
}

static void check_info(const char *buffer)
{
    UBFH *info = NULL;
    OK(tpgetcallinfo(buffer, &info, 0));
    CHECK_TEXT(printed(info), INFO);
    release(info);
}

TEST(call_info_follows_its_buffer_to_a_service_a_queue_and_a_topic)
{
    use_table();
    start_daemon("[subscription.s]\ntopic = 'T'\nfilter = \"NAME = 'bob'\"\nto = 'QSPACE/Q'");
    start_server();
    char *sent = tprealloc(with_info("body"), 1 << 20);
    long length;
    for (int way = 0; way < 5; way++) {
        char *received = string("");
        UBFH *info = NULL;
        FAILS(tpgetcallinfo(received, &info, 0), TPESYSTEM);
        CHECK_EQ(tpgetcallinfo(received, &info, TPCI_NOEOFERR), 0);
        if (way < 3) {
            OK(tpcall("ECHO", sent, 0, &received, &length, 0));
        } else {
            OK(way == 3 ? tpenqueue("QSPACE", "Q", CTL(0), sent, 0, 0) : tppost("T", sent, 0, 0));
            CHECK_TEXT(take("Q", "TOTAL = 7", ATMIQ_PEEK), "body");
            CHECK_EQ(taken.header_count, 3);
            OK(tpdequeue("QSPACE", "Q", CTL(0), &received, &length, 0));
        }
        check_info(received);
        tpfree(received);
    }
}

TEST(a_buffer_that_is_used_again_has_only_the_headers_of_its_last_message)
{
    use_table();
    start_daemon(NULL);
    start_server();
    char *plain = string("plain");
    UBFH *info = NULL;
    long length;
    for (int way = 0; way < 2; way++) {
        char *used = with_info("first");
        OK(put("Q", "plain"));
        OK(way ? tpcall("ECHO", plain, 0, &used, &length, 0) : tpdequeue("QSPACE", "Q", CTL(0), &used, &length, 0));
        CHECK_EQ(tpgetcallinfo(used, &info, TPCI_NOEOFERR), 0);
        tpfree(used);
    }
    tpfree(plain);
}

TEST(a_header_that_no_field_can_hold_is_hidden_and_kept)
{
    use_table();
    start_daemon(NULL);
    write_file("body", "text");
    command("put QSPACE/Q body --header TOTAL=12,50 --header PRICE=12.50 --header AGE=7 --header trace=t");
    char *buffer = NULL;
    UBFH *info = NULL;
    long length;
    OK(tpdequeue("QSPACE", "Q", CTL(0), &buffer, &length, 0));
    OK(tpgetcallinfo(buffer, &info, 0));
    CHECK_TEXT(printed(info), "AGE\t7\nPRICE\t12.500000\n");
    OK(Bdel(info, AGE, 0));
    OK(tpsetcallinfo(buffer, info, 0));
    OK(tpenqueue("QSPACE", "Q", CTL(0), buffer, length, 0));
    CHECK_CONTAINS(command("browse QSPACE/Q"), "PRICE = 12.5, TOTAL = '12,50', trace = 't'");
    release(info), tpfree(buffer);
}

TEST(a_transaction_cannot_repeat_a_message_that_it_has_dequeued)
{
    start_daemon(NULL);
    WORKS(atmiq_enqueue("QSPACE", "Q", MESSAGE("pay", .unique_id = "p-1"), 0));
    begin(0);
    CHECK_TEXT(take("Q", NULL, 0), "pay");
    CHECK_EQ(atmiq_enqueue("QSPACE", "Q", &taken, 0), ATMIQ_CONFLICT);
    FAILS(tpcommit(0), TPEABORT);
    CHECK_EQ(queue_count("Q", "depth"), 1);
}

static void pay_at_the_third_try(TPSVCINFO *request)
{
    char reason[32];
    check_info(request->data);
    long failures = tpgetfailures(reason, sizeof reason);
    if (!strcmp(request->data, "poison"))
        WORKS(atmiq_reject_request("unreadable", ATMIQ_PARK, 0));
    else if (failures < 2)
        WORKS(atmiq_reject_request("busy", ATMIQ_RETRY_AFTER, 1));
    tpreturn(TPSUCCESS, 0, string(reason), 0, 0);
}

TEST(a_service_sees_its_failures_and_gives_a_message_its_fate)
{
    use_table();
    start_daemon(FORWARDING);
    own_service = pay_at_the_third_try;
    start_server();
    OK(tpenqueue("QSPACE", "Q", CTL(.flags = TPQREPLYQ, .replyqueue = "R"), with_info("pay"), 0, 0));
    CHECK_CONTAINS(take("R", "NAME = 'ann'", ATMIQ_WAIT), "busy");
    OK(tpenqueue("QSPACE", "Q", CTL(0), with_info("poison"), 0, 0));
    CHECK_TEXT(take("ERRORQ", "NAME = 'ann'", ATMIQ_WAIT), "poison");
    CHECK_CONTAINS(taken.failure_reason, "unreadable");
}

TEST(workers_pass_a_group_that_is_in_work)
{
    start_daemon("[space.QSPACE.queue.'@']\n[space.QSPACE.queue.Q]\nforward_to = 'WORK'\nworkers = 4");
    start_server();
    start_server();
    WORKS(atmiq_enqueue("QSPACE", "Q", MESSAGE("hold", .group = "a"), 0));
    WORKS(atmiq_enqueue("QSPACE", "Q", MESSAGE("behind", .group = "a", .priority = 90), 0));
    WORKS(atmiq_enqueue("QSPACE", "Q", MESSAGE("other", .group = "b"), 0));
    GETS(get_waiting("SIDE"), "other");
    CHECK_EQ(queue_count("Q", "blocked"), 1);
    OK(put("GO", ""));
    GETS(get_waiting("SIDE"), "hold");
    GETS(get_waiting("SIDE"), "behind");
}

TEST(a_server_that_copies_corrid_answers_a_long_id_on_a_temporary_queue)
{
    start_daemon(NULL);
    char id[255];
    memset(id, 'x', sizeof id);
    struct atmiq_message *request =
        MESSAGE("ask", .options = ATMIQ_HAS_LONG_CORRID, .long_corrid = id, .long_corrid_length = sizeof id);
    WORKS(atmiq_open_temporary("QSPACE", request->reply_queue));
    WORKS(atmiq_enqueue("QSPACE", "Q", request, 0));
    join(SPAWN({
        TPQCTL ctl = {0};
        GETS(get_with("Q", &ctl, 0), "ask");
        ctl.flags = TPQCORRID;
        OK(put_with(ctl.replyqueue, "answer", &ctl, 0));
    }));
    CHECK_TEXT(take(request->reply_queue, NULL, 0), "answer");
    CHECK(taken.long_corrid_length == sizeof id && !memcmp(taken.long_corrid, id, sizeof id));
    WORKS(atmiq_close_temporary("QSPACE", request->reply_queue));
    CHECK_EQ(atmiq_enqueue("QSPACE", request->reply_queue, MESSAGE("late"), 0), ATMIQ_NOT_FOUND);
}

TEST(tpenqueue_is_told_of_a_repeat)
{
    start_daemon("[space.QSPACE.queue.Q]\nunique_by = 'corrid'");
    TPQCTL first = {.flags = TPQCORRID, .corrid = "p1"}, second = first, third = first;
    begin(0);
    OK(put_with("Q", "pay", &first, 0));
    DIAGNOSED(put_with("Q", "pay", &second, TPNOTRAN), QMEINUSE);
    OK(tpcommit(0));
    OK(put_with("Q", "pay", &second, 0));
    CHECK(second.diagnostic == QMREPEAT && !memcmp(first.msgid, second.msgid, TMMSGIDLEN));
    DIAGNOSED(put_with("Q", "other", &third, 0), QMEINVAL);
    struct atmiq_message *again = MESSAGE("pay", .unique_id = "p1");
    WORKS(atmiq_enqueue("QSPACE", "Q", again, 0));
    CHECK(again->options & ATMIQ_REPEAT);
    HOLDS("Q", "pay");
}

TEST(a_branch_holds_a_group_and_rejects_a_message)
{
    start_daemon(NULL);
    WORKS(atmiq_enqueue("QSPACE", "Q", MESSAGE("first", .group = "g"), 0));
    WORKS(atmiq_enqueue("QSPACE", "Q", MESSAGE("second", .group = "g"), 0));
    open_rm();
    XA_DOES(start, "b", TMNOFLAGS);
    CHECK_TEXT(take("Q", NULL, 0), "first");
    CHECK_TEXT(taken.group, "g");
    WORKS(atmiq_reject("QSPACE", "Q", taken.id, "bad", ATMIQ_PARK, 0));
    CHECK_TEXT(take("Q", NULL, ATMIQ_NO_TRANSACTION), "");
    XA(end, "b", TMSUCCESS);
    XA(rollback, "b", TMNOFLAGS);
    HOLDS("ERRORQ", "first");
    HOLDS("Q", "second");
}

TEST(a_batch_takes_only_what_passes_its_filter)
{
    start_daemon(NULL);
    for (int i = 0; i < 6; i++)
        WORKS(atmiq_enqueue("QSPACE", "Q", MESSAGE("m", HEADER("n", ATMIQ_HEADER_INTEGER, .integer = i)), 0));
    struct atmiq_message batch[6];
    size_t count;
    WORKS(atmiq_dequeue_batch_where("QSPACE", "Q", "n % 2 = 1", batch, 6, 0, &count, ATMIQ_WHOLE));
    CHECK_EQ(count, 3);
    for (size_t i = 0; i < count; i++) {
        CHECK_EQ(batch[i].headers->integer, 2 * i + 1);
        atmiq_free(batch[i].data);
    }
    CHECK_EQ(atmiq_enqueue("QSPACE", "Q", MESSAGE("m", HEADER("n", .kind = 9)), 0), ATMIQ_INVALID);
}

TEST(a_leased_message_comes_whole_and_joins_a_transaction)
{
    start_daemon(NULL);
    struct atmiq_stream *stream;
    struct atmiq_event event;
    WORKS(atmiq_stream_open(&(struct atmiq_stream_options){0}, &stream));
    struct atmiq_consumer consumer = {.id = "c", .space = "QSPACE", .queue = "Q", .filter = "to = 'me'"};
    WORKS(atmiq_stream_consume(stream, &consumer, 0, NULL));
    OK(put("Q", "other"));
    WORKS(atmiq_enqueue("QSPACE", "Q", MESSAGE("mine", .priority = 9, HEADER("to", .data = "me")), 0));
    WORKS(atmiq_stream_next(stream, &event, 60000));
    WORKS(atmiq_stream_reject(stream, &event.bookmark, 1, "later", ATMIQ_RETRY, 0, 0, NULL));
    WORKS(atmiq_stream_next(stream, &event, 60000));
    CHECK(event.message->priority == 9 && event.message->failures == 1);
    CHECK_TEXT(event.message->data, "mine");
    CHECK_TEXT(event.message->headers->data, "me");
    WORKS(atmiq_stream_extend(stream, &event.bookmark, 1, 60000, 0, NULL));
    WORKS(atmiq_begin(0));
    WORKS(atmiq_take_leases(&event.bookmark, 1, 0));
    WORKS(atmiq_commit());

    WORKS(atmiq_stream_subscribe(stream, &(struct atmiq_subscription){.id = "s", .topic = "T"}, 0, NULL));
    WORKS(atmiq_publish(&(struct atmiq_publication){.topic = "T", HEADER("to", .data = "all")}, 0));
    WORKS(atmiq_stream_next(stream, &event, 60000));
    CHECK(!event.message && event.header_count == 1 && !strcmp(event.headers->data, "all"));
    WORKS(atmiq_stream_close(stream));
    HOLDS("Q", "other");
}
