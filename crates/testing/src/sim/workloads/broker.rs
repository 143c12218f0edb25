//! Broker clients: a numbered source, an adapter that acknowledges each input as it publishes
//! the output, and an auditor that subscribes to both.

use atmiq_proto::{
    format::event::{Code, Event, EventSubscription, NewClient, Value},
    model::{ErrorKind, Result},
    wire::{
        Acknowledgement, Attachment, BrokerReply, ClientStatus, Operation, Outgoing, Reply,
        Request, request,
    },
};
use bytes::Bytes;

use super::Script;
use crate::sim::{
    client::Client,
    one_in,
    oracle::{Act, Fate, Place},
};

const ADAPTER: Place = "adapter";
const AUDITOR: Place = "auditor";
const INPUT: &str = "Sim::Input";
const OUTPUT: &str = "Sim::Output";

pub const SCRIPTS: &[Script] = &[
    script!(Writer, "source", publish),
    script!(Reader, "adapter", receive, ADAPTER),
    script!(Reader, "auditor", receive, AUDITOR),
];

async fn call(client: &Client, request: impl Into<Request>) -> Result<BrokerReply> {
    let Reply::Broker(reply) = client.call(request).await? else {
        // A get that was cancelled or dismissed.
        return Ok(BrokerReply::Events(Vec::new()));
    };
    let BrokerReply::Refused(refusal) = *reply else {
        return Ok(*reply);
    };
    let kind = match refusal.code {
        Code::ConnectionClosed => ErrorKind::DaemonLost,
        Code::BrokerFailure | Code::ClientContention | Code::UnknownClientId => ErrorKind::Busy,
        _ => broken!("a Broker call was refused: {refusal}"),
    };
    Err(kind.because(refusal.message))
}

async fn operate(client: &Client, handle: Attachment, operation: Operation) -> Result<BrokerReply> {
    call(
        client,
        request::Operate {
            attachment: handle,
            transaction: None,
            operation,
        },
    )
    .await
}

/// The client is shared, since the source attaches to the others to subscribe for them.
async fn attach(client: &Client, id: &str) -> Option<(Attachment, ClientStatus)> {
    client.hang_up().await;
    let request = request::Attach {
        id: Some(id.to_owned()),
        new: Some(NewClient {
            group: "default".to_owned(),
            application: "simulator".to_owned(),
            is_shared: true,
            keeps_publisher_order: false,
        }),
        may_reconnect: true,
    };
    match call(client, request).await.ok()? {
        BrokerReply::Attached(handle, status) => Some((handle, status)),
        other => broken!("an attach gave {other:?}"),
    }
}

async fn subscribe(client: &Client, id: Place, type_name: &str) -> Option<()> {
    let (handle, status) = attach(client, id).await?;
    if status.subscriptions.is_empty() {
        let subscription = EventSubscription {
            id: 1,
            type_name: type_name.to_owned(),
            filter: None,
            matches_characters: true,
        };
        let subscribe = Operation::Subscribe(vec![subscription]);
        operate(client, handle, subscribe).await.ok()?;
    }
    Some(())
}

fn event(client: &Client, act: Act, type_name: &str, places: &[Place]) -> Bytes {
    let (_, body) = client.oracle().put(act, places);
    let mut event = Event::new(type_name);
    (event.set("body", Value::String(body.into()), None)).expect("a valid field");
    event.to_bytes().into()
}

/// Sends each event again until it is confirmed. Its number keeps it from being doubled.
async fn publish(client: &Client) {
    for (id, type_name) in [(ADAPTER, INPUT), (AUDITOR, "Sim::*")] {
        while subscribe(client, id, type_name).await.is_none() {
            client.back_off().await;
        }
    }
    let (mut attached, mut unconfirmed, mut confirmed) = (None, None, 0);
    let round = async || {
        let handle = match attached.take() {
            Some(handle) => handle,
            None => {
                let (handle, status) = attach(client, "source").await?;
                let last = status.last_publish_number;
                require!(
                    last >= confirmed,
                    "publish number {confirmed} fell to {last}"
                );
                handle
            }
        };
        let (act, event) = unconfirmed.get_or_insert_with(|| {
            let act = client.oracle().begin(Fate::Asked);
            (act, event(client, act, INPUT, &[ADAPTER, AUDITOR]))
        });
        let send = Operation::Send {
            to: None,
            events: vec![Outgoing {
                event: event.clone(),
                number: confirmed + 1,
            }],
            acknowledge: Acknowledgement::Nothing,
        };
        operate(client, handle, send).await.ok()?;
        client.oracle().told(*act, Fate::Happened);
        (attached, unconfirmed, confirmed) = (Some(handle), None, confirmed + 1);
        Some(())
    };
    client.keep_writing(round).await;
}

async fn receive(client: &Client, id: Place) {
    let round = async || {
        let (handle, _) = attach(client, id).await?;
        while client.is_reading() && !one_in(30) {
            answer_events(client, id, handle).await?;
        }
        Some(())
    };
    client.keep_reading(round).await;
}

async fn answer_events(client: &Client, id: Place, handle: Attachment) -> Option<()> {
    let get = request::GetEvents {
        attachment: handle,
        max: fastrand::u32(1..5),
        wait: true,
        acknowledges: false,
    };
    let BrokerReply::Events(inputs) = call(client, get).await.ok()? else {
        broken!("a get had the wrong reply");
    };
    if inputs.is_empty() {
        return Some(());
    }
    let (act, mut outputs) = (client.oracle().begin(Fate::Asked), Vec::new());
    for input in &inputs {
        let input = Event::from_bytes(&input.event);
        let Some(Value::String(body)) = input.as_ref().ok().and_then(|e| e.lookup("body")) else {
            broken!("{id} got an event that nobody published: {input:?}");
        };
        let token = client.oracle().see(id, body);
        client.oracle().take(act, id, token);
        outputs.extend((id == ADAPTER).then(|| Outgoing {
            event: event(client, act, OUTPUT, &[AUDITOR]),
            number: 0,
        }));
    }
    let send = Operation::Send {
        to: None,
        events: outputs,
        acknowledge: Acknowledgement::Only(inputs.iter().map(|input| input.receipt).collect()),
    };
    let result = operate(client, handle, send).await;
    client.oracle().conclude(act, &result);
    result.ok().map(drop)
}
