/* Callbacks, the three ways to dispatch, and requests that wait for their replies. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>

#include "harness/asleep.h"
#include "harness/publishers.h"

static char seen[256];
static atomic_int calls;

/* Notes its data and the event's number. Data that starts with "no" refuses the event. */
static BrokerBoolean note(BrokerClient client, BrokerEvent event, void *data)
{
    int n;
    (void)client;
    AW(awGetIntegerField(event, "n", &n));
    sprintf(seen + strlen(seen), "%s%s%d", *seen ? " " : "", (char *)data, n);
    calls++;
    return strncmp(data, "no", 2) != 0;
}

static void start(void)
{
    start_broker("");
    source = new_client("source", NULL);
    sink = new_client("sink", "T::In");
    AW(awRegisterCallback(sink, note, "all"));
}

static void dispatch(int count)
{
    while (count--)
        AW(awDispatch(5000));
    AW_FAILS(awDispatch(0), TIMEOUT);
}

TEST(specific_callbacks_come_before_the_general_one)
{
    start();
    AW(awNewSubscriptionWithId(sink, 1, "T::Out", NULL));
    AW(awNewSubscriptionWithId(sink, 2, "T::Out", "n > 2"));
    AW(awRegisterCallbackForSubId(sink, 1, note, "a"));
    AW(awRegisterCallbackForSubId(sink, 2, note, "b"));
    publish(source, "T::In", 1);
    publish(source, "T::Out", 2);
    publish(source, "T::Out", 3);
    dispatch(3);
    AW(awCancelCallbackForSubId(sink, 1));
    publish(source, "T::Out", 2);
    dispatch(1);
    CHECK_TEXT(seen, "all1 a2 a3 b3 all2");
    CHECK_EQ(queue_length(sink), 0);
}

TEST(a_refused_event_outlasts_later_ones)
{
    start();
    AW(awNewSubscriptionWithId(sink, 1, "T::Out", NULL));
    AW(awNewSubscriptionWithId(sink, 2, "T::Out", "n = 1"));
    AW(awNewSubscription(sink, "T::Light", NULL));
    AW(awRegisterCallbackForSubId(sink, 1, note, "no"));
    AW(awRegisterCallbackForSubId(sink, 2, note, "yes"));
    publish(source, "T::Out", 1);
    publish(source, "T::Light", 2);
    publish(source, "T::In", 3);
    dispatch(3);
    CHECK_TEXT(seen, "no1 yes1 all2 all3");
    AW(awDisconnectClient(sink));
    RECEIVES(reconnect("sink"), "1");
}

TEST(a_busy_client_starves_no_other)
{
    start();
    AW(awRegisterCallback(new_client("other", "T::In"), note, "other"));
    publish(source, "T::In", 1);
    publish(source, "T::In", 2);
    dispatch(4);
    CHECK_TEXT(seen, "all1 other1 all2 other2");
}

TEST(wrong_uses_are_refused)
{
    int n;
    BrokerEvent *replies;
    start();
    AW_FAILS(awRegisterCallback(NULL, note, ""), INVALID_CLIENT);
    AW_FAILS(awRegisterCallback(sink, NULL, ""), NULL_PARAM);
    AW_FAILS(awRegisterCallbackForSubId(sink, -1, note, ""), OUT_OF_RANGE);
    AW_FAILS(awRegisterCallbackForTag(source, 1, 0, note, ""), BAD_STATE);
    AW_FAILS(awPublishRequestAndWait(source, numbered("T::In", 1), 0, &n, &replies), BAD_STATE);
    AW_FAILS(awDispatch(-2), OUT_OF_RANGE);
    CHECK_EQ(queue_length(sink), 0);
}

static BrokerBoolean leave(BrokerClient client, BrokerEvent event, void *data)
{
    int n;
    BrokerEvent *replies;
    (void)data;
    AW_FAILS(awDispatch(0), BAD_STATE);
    AW_FAILS(awPublishRequestAndWait(client, event, 0, &n, &replies), BAD_STATE);
    AW(awDeleteEvent(event));
    AW(awCancelCallbacks(client));
    AW(awDestroyClient(client));
    AW(awStopMainLoop());
    return 1;
}

TEST(a_callback_may_end_its_client_and_the_loop)
{
    start();
    AW(awRegisterCallback(sink, leave, NULL));
    publish(source, "T::In", 1);
    AW(awMainLoop());
    AW_FAILS(awDispatch(20), TIMEOUT);
}

static void interrupt(int number)
{
    (void)number;
    awInterruptDispatch();
}

TEST(a_signal_handler_interrupts_a_dispatch)
{
    start();
    signal(SIGUSR1, interrupt);
    pid_t child = SPAWN(await_asleep(getppid()); kill(getppid(), SIGUSR1));
    AW_FAILS(awDispatch(AW_INFINITE), INTERRUPTED);
    join(child);
    dispatch(0);
}

static long sleeps(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
}

TEST(an_idle_wait_sleeps_once_however_many_clients_it_has)
{
    BrokerEvent none;
    start();
    for (int i = 0; i < 8; i++)
        AW(awRegisterCallback(new_client(NULL, NULL), note, "idle"));
    AW_FAILS(awDispatch(0), TIMEOUT);
    long before = sleeps();
    AW_FAILS(awDispatch(700), TIMEOUT);
    /* At the end it asks each client once more. */
    CHECK(sleeps() - before <= 2 * 9 + 2);
    before = sleeps();
    AW_FAILS(awGetEvent(source, 700, &none), TIMEOUT);
    CHECK(sleeps() - before <= 5);
}

static BrokerBoolean count(BrokerClient client, BrokerEvent event, void *data)
{
    (void)client, (void)event, (void)data;
    calls++;
    return 1;
}

static void *dispatch_until_interrupted(void *data)
{
    BrokerError error;
    while ((error = awDispatch(AW_INFINITE)) == AW_NO_ERROR)
        continue;
    AW_FAILS(error, INTERRUPTED);
    ++*(atomic_int *)data;
    return NULL;
}

/* Each event must wake a sleeper, though other threads use the same connections meanwhile. */
TEST(sleeping_dispatchers_miss_no_event_and_no_new_client)
{
    pthread_t threads[2];
    atomic_int ended = 0;
    BrokerClient clients[4];
    start_broker("");
    for (size_t i = 0; i < COUNT(threads); i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, dispatch_until_interrupted, &ended), 0);
    int expected = 0;
    for (int known = 1; known <= (int)COUNT(clients); known++) {
        AW(awRegisterCallback(clients[known - 1] = new_client(NULL, "T::Light"), count, NULL));
        for (int round = 0; round < 50; round++) {
            publish(clients[round % known], "T::Light", round);
            queue_length(clients[round / 2 % known]);
            expected += known;
            AWAIT(calls == expected);
        }
    }
    for (int i = 1; i <= (int)COUNT(threads); i++) {
        awInterruptDispatch();
        AWAIT(ended == i);
    }
    for (size_t i = 0; i < COUNT(threads); i++)
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
}

static void *get_one(void *client)
{
    BrokerEvent event;
    AW(awGetEvent(client, AW_INFINITE, &event));
    awDeleteEvent(event);
    calls++;
    return NULL;
}

TEST(two_threads_wait_on_one_client_and_each_gets_an_event)
{
    pthread_t threads[2];
    start_broker("");
    sink = new_client("sink", "T::In");
    for (size_t i = 0; i < COUNT(threads); i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, get_one, sink), 0);
    for (int n = 1; n <= (int)COUNT(threads); n++) {
        publish(sink, "T::In", n);
        AWAIT(calls == n);
    }
    for (size_t i = 0; i < COUNT(threads); i++)
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
}

TEST(the_main_loop_reports_a_lost_daemon)
{
    start();
    kill_daemon();
    AW_FAILS(awMainLoop(), CONNECTION_CLOSED);
}

TEST(threaded_callbacks_run_until_cancelled)
{
    start();
    AW(awThreadedCallbacks(1));
    AW_FAILS(awDispatch(0), BAD_STATE);
    publish(source, "T::In", 1);
    publish(sink, "T::In", 2);
    AWAIT(calls == 2);
    AW(awCancelCallbacks(sink));
    publish(source, "T::In", 3);
    AW(awThreadedCallbacks(0));
    CHECK_TEXT(seen, "all1 all2");
    CHECK_EQ(queue_length(sink), 1);
    RECEIVES(sink, "3");
}

/* Replies 8 and 9, but never finishes with request 0. */
static BrokerBoolean answer(BrokerClient client, BrokerEvent request, void *data)
{
    int n, token = 0;
    BrokerEvent replies[] = {numbered("T::Out", 8), numbered("T::Out", 9)};
    (void)data;
    AW(awGetIntegerField(request, "n", &n));
    AW(awDeliverPartialReplyEvents(client, request, 2, replies, n ? AW_REPLY_FLAG_START_AND_END : AW_REPLY_FLAG_START, &token));
    return 1;
}

static void start_answering(void)
{
    start();
    AW(awRegisterCallback(sink, answer, NULL));
    AW(awRegisterCallback(source, note, "all"));
}

TEST(the_last_reply_cancels_a_callback_for_its_tag)
{
    start_answering();
    BrokerEvent request = numbered("T::In", 1);
    AW(awSetEventTag(request, 7));
    AW(awRegisterCallbackForTag(source, 7, 1, note, "tag"));
    for (int round = 0; round < 2; round++) {
        AW(awPublishEvent(source, request));
        dispatch(3);
    }
    CHECK_TEXT(seen, "tag8 tag9 all8 all9");
}

TEST(a_request_collects_its_replies_and_no_other_event)
{
    int count, n;
    BrokerEvent *replies, request = numbered("T::In", 1);
    start_answering();
    AW(awNewSubscription(source, "T::In", NULL));
    AW(awThreadedCallbacks(1));
    for (int delivers = 0; delivers < 2; delivers++) {
        AW(delivers ? awDeliverRequestAndWait(source, "sink", request, 5000, &count, &replies)
                    : awPublishRequestAndWait(source, request, 5000, &count, &replies));
        CHECK_EQ(count, 2);
        AW(awGetIntegerField(replies[1], "n", &n));
        CHECK_EQ(n, 9);
        free(replies);
    }
    AW(awThreadedCallbacks(0));
    CHECK_TEXT(seen, "all1");
    CHECK_EQ(queue_length(source), 0);
}

TEST(replies_to_a_request_that_times_out_go_to_callbacks)
{
    int count = -1;
    BrokerEvent *replies;
    start_answering();
    AW(awThreadedCallbacks(1));
    AW_FAILS(awPublishRequestAndWait(source, numbered("T::In", 0), 300, &count, &replies), TIMEOUT);
    CHECK_EQ(count, 0);
    AWAIT(calls == 2);
    AW(awThreadedCallbacks(0));
    CHECK_TEXT(seen, "all8 all9");
}

TEST(a_late_reply_answers_no_request_of_a_later_handle)
{
    int count;
    BrokerEvent *replies, request = numbered("T::In", 1);
    start_answering();
    AW_FAILS(awPublishRequestAndWait(source, request, 0, &count, &replies), TIMEOUT);
    AW(awDisconnectClient(source));
    dispatch(1);
    source = reconnect("source");
    AW(awRegisterCallback(source, note, "all"));
    AW_FAILS(awPublishRequestAndWait(source, request, 300, &count, &replies), TIMEOUT);
    CHECK_TEXT(seen, "all8 all9");
}

/* Sends a request with the same tag ahead of the replies. */
static BrokerBoolean echo(BrokerClient client, BrokerEvent request, void *data)
{
    int tag;
    BrokerEvent other = numbered("T::In", 5);
    AW(awGetEventTag(request, &tag));
    AW(awSetEventTag(other, tag));
    AW(awDeliverEvent(client, "source", other));
    return answer(client, request, data);
}

TEST(a_request_with_the_same_tag_is_no_reply)
{
    int count;
    BrokerEvent *replies;
    start_answering();
    AW(awRegisterCallback(sink, echo, NULL));
    AW(awThreadedCallbacks(1));
    AW(awPublishRequestAndWait(source, numbered("T::In", 1), 5000, &count, &replies));
    AW(awThreadedCallbacks(0));
    CHECK_EQ(count, 2);
    CHECK_TEXT(seen, "all5");
    free(replies);
}

static void cancel(BrokerClient client, int state, void *data)
{
    (void)state;
    (void)data;
    AW(awCancelCallbacks(client));
    calls++;
}

TEST(a_connection_callback_may_cancel_callbacks)
{
    start();
    AW(awRegisterClientConnectionCallback(sink, cancel, NULL));
    kill_daemon();
    CHECK(awDispatch(200));
    CHECK_EQ(calls, 1);
    dispatch(0);
}
