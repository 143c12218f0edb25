/* Broker clients beside the rest of the engine: limits, transactions, XATMI queues and the command. */
#include "harness/branches.h"
#include "harness/publishers.h"
#include "harness/queues.h"

static void forward_two(void)
{
    AW(awPublishEventsWithAck(adapter, 2, outputs, AW_ACK_THROUGH, 1, &receipt[2]));
}

TEST(a_full_queue_refuses_the_whole_publish)
{
    start_pipeline("[space.BROKER.queue.small]\nmax_messages = 1");
    AW(awDisconnectClient(new_client("small", "T::Out")));
    AW_FAILS_WITH(awPublishEventsWithAck(adapter, 2, outputs, AW_ACK_AUTOMATIC, 0, NULL), BROKER_FAILURE, "small");
    LEAVES("1 2 3 4", "");
    AW(awPublishEvent(adapter, outputs[0]));
    RECEIVES(reconnect("small"), "11");
}

TEST(tpcommit_publishes_and_acknowledges)
{
    start_pipeline("");
    begin(30);
    forward_two();
    RECEIVES(sink, "");
    OK(tpcommit(0));
    LEAVES("3 4", "11 12");
}

TEST(tpabort_undoes_events_acknowledgements_and_publish_numbers)
{
    start_pipeline("");
    awSetEventPublishSequenceNumber(outputs[0], 7);
    begin(30);
    forward_two();
    OK(put("Q", "with them"));
    OK(tpabort(0));
    HOLDS("Q", "");
    RECEIVES(sink, "");
    RECEIVES(adapter, "1 2");
    CHECK_EQ(last_publish_number(adapter), 0);
    LEAVES("1 2 3 4", "");
}

static void prepare_and_crash(void)
{
    start_pipeline("");
    awSetEventPublishSequenceNumber(outputs[0], 7);
    open_rm();
    XA_DOES(start, "b", TMNOFLAGS);
    forward_two();
    XA_DOES(end, "b", TMSUCCESS);
    XA_DOES(prepare, "b", TMNOFLAGS);
    LEAVES("3 4", "");
    open_rm();
    CHECK_TEXT(in_doubt(), "b");
}

TEST(a_prepared_branch_commits_after_a_crash)
{
    prepare_and_crash();
    XA_DOES(commit, "b", TMNOFLAGS);
    LEAVES("3 4", "11 12");
    CHECK_EQ(last_publish_number(adapter), 7);
}

TEST(a_prepared_branch_rolls_back_after_a_crash)
{
    prepare_and_crash();
    XA_DOES(rollback, "b", TMNOFLAGS);
    LEAVES("1 2 3 4", "");
    CHECK_EQ(last_publish_number(adapter), 0);
}

TEST(a_subscription_feeds_an_xatmi_queue_with_json)
{
    start_broker("[subscription.feed]\ntopic = \"T::In\"\nfilter = \"/n > 1\"\nto = \"QSPACE/FED\"");
    source = new_client("source", NULL);
    publish(source, "T::In", 1);
    publish(source, "T::Out", 2);
    publish(source, "T::In", 3);
    OK(get_waiting("FED"));
    CHECK_CONTAINS(got, "\"n\":3");
    HOLDS("FED", "");
}

TEST(ls_shows_a_clients_queue)
{
    start_pipeline("");
    publish(source, "T::In", 5);
    CHECK_CONTAINS(command("ls"), "BROKER");
    CHECK_EQ(queue_count("adapter", "ready"), 1);
    CHECK_EQ(queue_count("adapter", "locked"), 4);
    CHECK_EQ(queue_length(adapter), 5);
}

/* Gets one event in the way that acknowledges by itself, and passes its number on. */
static void pass_one_on(BrokerClient client)
{
    BrokerEvent input;
    int n;
    AW(awGetEvent(client, 0, &input));
    AW(awGetIntegerField(input, "n", &n));
    publish(client, "T::Out", n);
    /* Naming it again is no mistake. */
    if (n == 2)
        AW(awAcknowledge(client, awGetEventReceiptSequenceNumber(input)));
    awDeleteEvent(input);
}

TEST(a_get_shares_the_fate_of_its_transaction)
{
    start_broker("");
    source = new_client("source", NULL);
    sink = new_client("sink", "T::Out");
    for (int is_own = 0; is_own <= 1; is_own++) {
        AW((is_own ? awNewBrokerTxClient : awNewBrokerClient)(NULL, NULL, NULL, "default", "test", NULL, &adapter));
        AW(awNewSubscription(adapter, "T::In", NULL));
        for (int n = 1; n <= 3; n++)
            publish(source, "T::In", n);
        for (int round = 0; round < 6; round++) {
            if (is_own)
                AW(awTxBeginTransaction(adapter, NULL, NULL));
            else
                begin(30);
            pass_one_on(adapter);
            if (is_own)
                AW(round % 2 ? awTxCommit(adapter) : awTxAbort(adapter));
            else
                OK(round % 2 ? tpcommit(0) : tpabort(0));
        }
        RECEIVES(sink, "1 2 3");
        CHECK_EQ(queue_length(adapter), 0);
        AW(awDestroyClient(adapter));
    }
}

TEST(a_publish_number_of_an_open_transaction_is_neither_dropped_nor_doubled)
{
    prepare_and_crash();
    AW_FAILS(awPublishEvent(adapter, outputs[0]), CLIENT_CONTENTION);
    XA_DOES(commit, "b", TMNOFLAGS);
    AW(awPublishEvent(adapter, outputs[0]));
    RECEIVES(sink, "11 12");
}

TEST(a_group_admits_only_its_users)
{
    BrokerClient client;
    start_broker("[broker.group.theirs]\nusers = [\"54321\"]");
    AW_FAILS_WITH(awNewBrokerClient(NULL, NULL, "c", "theirs", "test", NULL, &client), NO_PERMISSION, "is not among the `users` of group theirs");
}

TEST(a_filter_on_a_field_that_is_not_declared_is_refused)
{
    start_broker("");
    sink = new_client("sink", NULL);
    AW_FAILS_WITH(awNewSubscription(sink, "T::In", "n > 1 and qty > 1"), INVALID_SUBSCRIPTION, "no field qty");
    AW_FAILS_WITH(awNewSubscription(sink, "T::In", "n[0] > 1"), INVALID_SUBSCRIPTION, "no field n[0]");
    AW(awNewSubscription(sink, "T::In", "n > 1 and _env.tag = 2"));
}

TEST(a_reload_adds_types_and_never_passes_over_a_subscriber)
{
    start_pipeline("");
    AW(awNewSubscription(sink, "T::*", NULL));
    write_file("types.adl", "_fileVersion = 2.1; eventtype T::In { int n; } eventtype T::New { int n; }");
    CHECK_TEXT(command("reload"), "");
    publish(source, "T::New", 5);
    RECEIVES(sink, "5");
    BrokerEvent input = numbered("T::In", 6);
    AW_FAILS_WITH(awPublishEvent(source, input), BROKER_FAILURE, "narrow");
    AW(awDisconnectClient(adapter));
    AW(awDestroyClient(reconnect("adapter")));
    AW(awPublishEvent(source, input));
    RECEIVES(sink, "6");
}
