//! Replying to a request, and sending one and waiting for its replies.

use atmiq_client::broker::Place;
use atmiq_proto::{
    format::event::{ACK_TYPE, ERROR_TYPE, check_type_name},
    wire::Acknowledgement,
};

use super::{
    event::{give_events, map_events},
    *,
};

fn reply(
    client: BrokerClient,
    request: BrokerEvent,
    events: Vec<LiveEvent>,
    place: Place,
) -> Verdict<()> {
    let handle = handle(client)?;
    let (to, events) = with_event(request, |live| live.replies(events, place))?;
    handle.send(Some(&to), events, Acknowledgement::Nothing)
}

fn copies(events: &[BrokerEvent]) -> Verdict<Vec<LiveEvent>> {
    map_events(events, LiveEvent::clone)
}

fn empty(type_name: &str, publish_number: i64) -> Vec<LiveEvent> {
    let mut live = LiveEvent::local(Event::new(type_name), None);
    live.publish_number = publish_number;
    vec![live]
}

fn test(event: BrokerEvent, holds: fn(&Event) -> bool) -> Verdict<BrokerBoolean> {
    with_event(event, |live| Ok(holds(&live.event).into()))
}

fn ask(
    client: BrokerClient,
    to: Option<&str>,
    event: BrokerEvent,
    milliseconds: c_int,
) -> Verdict<Vec<LiveEvent>> {
    let end = deadline(milliseconds)?;
    let tagged = |tag| {
        with_event(event, |live| {
            live.event.stamp("tag", Some(Value::Int(tag)));
            Ok(live.encode())
        })
    };
    handle(client)?.request(to, tagged, end)
}

calls!(
    /// Goes to the request's replyTo, or else its publisher, with its tag. The event is unchanged.
    #[twin(awTxDeliverReplyEvent)]
    fn awDeliverReplyEvent(client: BrokerClient, request: BrokerEvent, event: BrokerEvent) {
        reply(client, request, copies(&[event])?, Place::Whole)
    }

    /// The same for several, numbered from 1.
    #[twin(awTxDeliverReplyEvents)]
    fn awDeliverReplyEvents(
        client: BrokerClient,
        request: BrokerEvent,
        n: c_int,
        events: *const BrokerEvent,
    ) {
        reply(client, request, copies(list(n, events)?)?, Place::Whole)
    }

    /// Replies with an Adapter::ack. It acknowledges nothing in the queue.
    #[twin(awTxDeliverAckReplyEvent)]
    fn awDeliverAckReplyEvent(
        client: BrokerClient,
        request: BrokerEvent,
        publish_number: BrokerLong,
    ) {
        let ack = empty(ACK_TYPE, publish_number);
        reply(client, request, ack, Place::Whole)
    }

    /// Replies with an empty event whose appSeqn and appLastSeqn are -1.
    #[twin(awTxDeliverNullReplyEvent)]
    fn awDeliverNullReplyEvent(
        client: BrokerClient,
        request: BrokerEvent,
        type_name: *const c_char,
        publish_number: BrokerLong,
    ) {
        let name = text(type_name)?;
        check_type_name(name)?;
        reply(client, request, empty(name, publish_number), Place::Null)
    }

    /// Goes to the request's errorsTo if that is set. It counts as the last reply.
    #[twin(awTxDeliverErrorReplyEvent)]
    fn awDeliverErrorReplyEvent(client: BrokerClient, request: BrokerEvent, event: BrokerEvent) {
        reply(client, request, copies(&[event])?, Place::Error)
    }

    /// Sends replies in batches. Pass the same token to each call; a failed call leaves it alone.
    #[twin(awTxDeliverPartialReplyEvents)]
    fn awDeliverPartialReplyEvents(
        client: BrokerClient,
        request: BrokerEvent,
        n: c_int,
        events: *const BrokerEvent,
        flag: c_int,
        token: *mut c_int,
    ) {
        handle(client)?;
        let events = copies(list(n, events)?)?;
        if token.is_null() {
            return Err(Code::NullParam.because("token is NULL"));
        }
        // Only a token that an earlier call has set is read.
        let sent = match flag {
            AW_REPLY_FLAG_START | AW_REPLY_FLAG_START_AND_END => 0,
            AW_REPLY_FLAG_CONTINUE | AW_REPLY_FLAG_END => token.read(),
            _ => return Err(Code::OutOfRange.because(format!("{flag} is not a reply flag"))),
        };
        let is_end = matches!(flag, AW_REPLY_FLAG_END | AW_REPLY_FLAG_START_AND_END);
        reply(client, request, events, Place::Part { sent, is_end })?;
        token.write(sent + n);
        Ok(())
    }

    /// Whether it is an Adapter::ack.
    fn awIsAckReplyEvent(event: BrokerEvent) -> BrokerBoolean {
        test(event, |event| event.type_name == ACK_TYPE)
    }

    /// Whether it is an Adapter::error.
    fn awIsErrorReplyEvent(event: BrokerEvent) -> BrokerBoolean {
        test(event, |event| event.type_name == ERROR_TYPE)
    }

    /// Whether it is from awDeliverNullReplyEvent.
    fn awIsNullReplyEvent(event: BrokerEvent) -> BrokerBoolean {
        test(event, Event::is_null_reply)
    }

    /// Whether no more replies follow it.
    fn awIsLastReplyEvent(event: BrokerEvent) -> BrokerBoolean {
        test(event, Event::is_last_reply)
    }

    /// Tags the event, and gives its replies, acknowledged. Delete each, then free the array.
    /// The client needs a general callback: its other events go to callbacks meanwhile, and so do
    /// all the replies if the last does not come in time.
    fn awPublishRequestAndWait(
        client: BrokerClient,
        event: BrokerEvent,
        milliseconds: c_int,
        n: *mut c_int,
        replies: *mut *mut BrokerEvent,
    ) {
        give_events(n, replies, || ask(client, None, event, milliseconds))
    }

    fn awDeliverRequestAndWait(
        client: BrokerClient,
        destination: *const c_char,
        event: BrokerEvent,
        milliseconds: c_int,
        n: *mut c_int,
        replies: *mut *mut BrokerEvent,
    ) {
        give_events(n, replies, || {
            ask(client, Some(text(destination)?), event, milliseconds)
        })
    }
);
