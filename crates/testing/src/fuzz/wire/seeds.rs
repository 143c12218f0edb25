//! Conversations recorded from the engine, so that the ids in them are real.

use std::time::Duration;

use atmiq_proto::{
    format::event::{EventSubscription, NewClient},
    model::*,
    wire::{self, *},
};

use super::Daemon;
use crate::fuzz::events;

struct Recorder {
    daemon: Daemon,
    frames: Vec<u8>,
}

impl Recorder {
    /// Gives the reply, unless the request waits.
    fn send(&mut self, call: CallId, request: impl Into<Request>) -> Option<Reply> {
        let request: Request = request.into();
        wire::encode(&(call, &request), &mut self.frames);
        let mut outputs = self.daemon.run(call, request).into_iter();
        Some(
            outputs
                .find(|output| output.to.call == call)?
                .result
                .unwrap(),
        )
    }

    fn begin(&mut self) -> TransactionId {
        let (timeout, has_resources) = (Some(Duration::from_secs(30)), false);
        match self.send(
            0,
            request::Begin {
                timeout,
                has_resources,
            },
        ) {
            Some(Reply::Begun(id)) => id,
            other => panic!("{other:?}"),
        }
    }

    fn enqueue(&mut self, transaction: Option<TransactionId>, queue: &str, message: NewMessage) {
        let (queue, message) = (queue.parse().unwrap(), Box::new(message));
        self.send(
            0,
            request::Enqueue {
                transaction,
                queue,
                message,
            },
        );
    }

    fn dequeue(&mut self, call: CallId, transaction: Option<TransactionId>) {
        let (queue, options) = ("S/Q".parse().unwrap(), Dequeue::default().waiting());
        self.send(
            call,
            request::Dequeue {
                transaction,
                queue,
                options,
            },
        );
    }
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn queues(tape: &mut Recorder) {
    tape.dequeue(1, None);
    tape.enqueue(
        None,
        "S/Q",
        NewMessage::new("a").correlated("c".parse().unwrap()),
    );
    tape.enqueue(
        None,
        "S/Q",
        NewMessage::new("b").delayed(Duration::from_millis(2)),
    );
    let transaction = tape.begin();
    tape.dequeue(4, Some(transaction));
    tape.enqueue(Some(transaction), "S/R", NewMessage::new("c"));
    let (abort_only, may_migrate, has_resources) = (false, true, false);
    tape.send(
        0,
        request::Suspend {
            transaction,
            abort_only,
            may_migrate,
        },
    );
    tape.send(
        1,
        request::Resume {
            transaction,
            has_resources,
        },
    );
    tape.send(1, request::Commit(transaction, Vec::new()));
    tape.send(1, request::Outcome(transaction));
    tape.dequeue(3, None);
    tape.send(3, Request::Cancel);
    tape.send(0, request::ListQueues { after: None });
}

fn operator(tape: &mut Recorder) {
    let queue = || "S/Q".parse().unwrap();
    let past = ExportedHistory {
        failed_in: Some(name("R")),
        failure_reason: Some("why".to_owned()),
        ..ExportedHistory::default()
    };
    let messages = vec![(NewMessage::new("a"), past); 3];
    let imported = tape.send(
        0,
        request::ImportMessages {
            queue: queue(),
            messages,
        },
    );
    let Some(Reply::Imported(ids, None)) = imported else {
        panic!("{imported:?}");
    };
    let (choice, from, most) = (MessageFilter::default(), Cursor::Ready(None), 2);
    tape.send(
        0,
        request::ListMessages {
            queue: queue(),
            choice,
            from,
            most,
        },
    );
    tape.send(
        0,
        request::ReadMessages {
            queue: queue(),
            ids: ids.clone(),
            largest_body: 1,
        },
    );
    tape.send(
        0,
        request::ListFailures {
            queue: queue(),
            ids: ids.clone(),
        },
    );
    let elsewhere = MessageAction::MoveTo("S/R".parse().unwrap());
    for (id, action) in
        ids.into_iter()
            .zip([MessageAction::Replay, elsewhere, MessageAction::Remove])
    {
        tape.send(
            0,
            request::ChangeMessages {
                queue: queue(),
                ids: vec![id],
                action,
                for_real: true,
            },
        );
    }
    for call in [
        QueueCall::Create([("high_depth".to_owned(), "1".to_owned())].into()),
        QueueCall::Set([("mode".to_owned(), Some("lifo".to_owned()))].into()),
        QueueCall::SetPaused(true),
        QueueCall::Show,
        QueueCall::Delete { for_real: true },
    ] {
        let queue = "S/NEW".parse().unwrap();
        tape.send(0, request::AboutQueue { queue, call });
    }
    tape.send(0, request::Summarize);
    tape.send(0, request::ListClients { after: None });
    tape.send(0, request::ListServices { after: None });
    tape.send(0, request::ListTopics { after: None });
    tape.send(0, request::ListSubscriptions { after: None });
}

fn branches(tape: &mut Recorder) {
    let branch = |call| request::Branch("1:ab:cd".parse().unwrap(), call);
    let Some(Reply::Begun(transaction)) = tape.send(0, branch(BranchCall::Start)) else {
        panic!("the branch did not start");
    };
    tape.enqueue(Some(transaction), "S/Q", NewMessage::new("a"));
    tape.send(0, branch(BranchCall::End));
    tape.send(1, branch(BranchCall::Prepare));
    tape.send(
        1,
        request::Recover {
            after: None,
            count: 4,
        },
    );
    tape.send(1, request::ListTransactions { after: None });
    tape.send(1, request::Force(transaction, Force::Commit));
    tape.send(1, branch(BranchCall::Forget));
}

fn services(tape: &mut Recorder) {
    let content = Content::new(BufferType::String, "x");
    let serve = |tape: &mut Recorder| {
        let (ending, doom) = (Ending::Return(Response::Success(content.clone())), None);
        tape.send(
            1,
            request::NextJob {
                has_resources: false,
                holding: Vec::new(),
            },
        );
        let holds = false;
        tape.send(
            1,
            request::Finish {
                ending,
                doom,
                holds,
                prepared: Vec::new(),
            },
        );
    };
    tape.send(1, request::Advertise(vec![name("SVC")]));
    let transaction = tape.begin();
    let call = request::CallService {
        service: name("SVC"),
        content: content.clone(),
        priority: Priority::default(),
        transaction: Some(transaction),
        no_abort: false,
        may_wait: false,
        reply: ReplyMode::Collect(1),
    };
    tape.send(0, call);
    serve(tape);
    tape.send(
        0,
        request::Collect {
            descriptor: None,
            wait: true,
        },
    );
    tape.send(0, request::Rollback(transaction));
    tape.enqueue(None, "S/AUTO", NewMessage::new("a"));
    serve(tape);
}

fn topics(tape: &mut Recorder) {
    let publication = Publication::new(name("K"), BufferType::Json, r#"{"id":1}"#);
    let (topics, filter) = (Topics::Named(name("K")), Some(Filter::from("/id = 1")));
    let target = FeedTarget::Queue("S/Q".parse().unwrap(), Box::default());
    let feed = Feed {
        topics: topics.clone(),
        filter,
        target,
    };
    tape.send(0, request::AddFeed(feed));
    tape.send(1, request::Stream::Logon(Some(name("p"))));
    let commands = [
        Command::Subscribe(Subscription::new(name("s"), topics.clone(), Start::Epoch)),
        Command::Subscribe(Subscription::query(name("q"), topics, Query::default())),
        Command::Consume {
            filter: None,
            id: name("c"),
            queue: "S/Q".parse().unwrap(),
            max_backlog: 2,
            lease: Some(Duration::from_secs(1)),
        },
        Command::Publish(publication.clone()),
        Command::Delete(name("K"), Deletion::Where("1=1".into())),
    ];
    for (id, command) in (1..).zip(commands) {
        let numbered = Numbered {
            id: Some(id),
            sequence: Some(id),
            acks: Acks::ALL,
            command,
        };
        tape.send(1, request::Stream::Commands(vec![numbered]));
    }
    let transaction = tape.begin();
    tape.enqueue(Some(transaction), "S/Q", NewMessage::new("a"));
    tape.send(
        0,
        request::Post {
            transaction: Some(transaction),
            publication,
            is_event: false,
        },
    );
    let (key, value) = ((name("b"), name("s")), "v".into());
    tape.send(
        0,
        request::SaveBookmarks {
            transaction: Some(transaction),
            key,
            version: 0,
            value,
        },
    );
    tape.send(0, request::Commit(transaction, Vec::new()));
    tape.send(1, request::Stream::Fetch { wait: true });
}

fn broker(tape: &mut Recorder) {
    let (group, application) = ("default".to_owned(), "a".to_owned());
    let new = Some(NewClient {
        group,
        application,
        is_shared: true,
        keeps_publisher_order: true,
    });
    let attach = request::Attach {
        id: Some("c".to_owned()),
        new,
        may_reconnect: true,
    };
    let Some(Reply::Broker(reply)) = tape.send(0, attach) else {
        panic!("no reply");
    };
    let BrokerReply::Attached(attachment, _) = *reply else {
        panic!("{reply:?}");
    };
    let transaction = tape.begin();
    let (type_name, filter) = ("Shop::Order".to_owned(), Some("id = 7".to_owned()));
    let send = Operation::Send {
        to: None,
        events: vec![Outgoing {
            event: events::sample().to_bytes().into(),
            number: 0,
        }],
        acknowledge: Acknowledgement::Everything,
    };

    let operate = |transaction, operation| request::Operate {
        attachment,
        transaction,
        operation,
    };
    let subscribe = Operation::Subscribe(vec![EventSubscription {
        id: 1,
        type_name,
        filter,
        matches_characters: true,
    }]);
    tape.send(0, operate(None, subscribe));
    tape.send(0, operate(None, send.clone()));
    tape.send(
        0,
        request::GetEvents {
            attachment,
            max: 2,
            wait: true,
            acknowledges: false,
        },
    );
    tape.send(0, request::ListTypes(attachment));
    tape.send(0, operate(Some(transaction), send));
    tape.send(0, operate(None, Operation::Destroy));
    tape.send(0, request::Commit(transaction, Vec::new()));
}

fn record(conversation: fn(&mut Recorder)) -> Recorder {
    let mut tape = Recorder {
        daemon: Daemon::start(),
        frames: Vec::new(),
    };
    conversation(&mut tape);
    tape
}

pub(in crate::fuzz) fn seeds() -> Vec<Vec<u8>> {
    [queues, branches, services, topics, broker, operator]
        .map(|conversation| record(conversation).frames)
        .into()
}

#[test]
fn a_client_destroyed_while_a_transaction_feeds_it_leaves_no_queue() {
    let listed = record(broker).send(0, request::ListQueues { after: None });
    let Some(Reply::Queues(queues)) = listed else {
        panic!("{listed:?}");
    };
    assert!(
        queues.iter().all(|queue| queue.space.as_str() != "BROKER"),
        "{queues:?}"
    );
}
