//! An event in a program's hands, and the replies to it.

use std::sync::Arc;

use atmiq_proto::{
    format::event::{Code, Event, NULL_REPLY, TypeDef, Value, Verdict},
    wire::Outgoing,
};

/// An event, with what the library knows of it besides its fields.
#[derive(Clone)]
pub struct LiveEvent {
    pub event: Event,
    /// `None` for an unchecked event.
    pub definition: Option<Arc<TypeDef>>,
    /// 0 turns off the check for duplicates.
    pub publish_number: i64,
    /// 0 unless it has to be acknowledged.
    pub receipt: i64,
    /// `None` for one that did not come from the Broker.
    pub subscription_ids: Option<Vec<i32>>,
}

impl LiveEvent {
    /// One that the program has made.
    pub fn local(event: Event, definition: Option<Arc<TypeDef>>) -> Self {
        Self {
            event,
            definition,
            publish_number: 0,
            receipt: 0,
            subscription_ids: None,
        }
    }

    /// The form in which it is sent.
    pub fn encode(&self) -> Outgoing {
        Outgoing {
            event: self.event.to_bytes().into(),
            number: self.publish_number,
        }
    }

    /// The client that replies to this request go to, and `events` numbered and tagged for it. That
    /// is `replyTo`, or else the publisher. An error goes to `errorsTo` if that is set.
    pub fn replies(&self, events: Vec<Self>, place: Place) -> Verdict<(String, Vec<Outgoing>)> {
        let field = |name| self.event.envelope(name);
        let client = |name| field(name)?.as_text().filter(|id| !id.is_empty());
        let local = || Code::InvalidEvent.because("the request did not come from the Broker");
        let publisher = client("pubId").ok_or_else(local)?;
        let errors_to = client("errorsTo").filter(|_| matches!(place, Place::Error));
        let to = errors_to.or_else(|| client("replyTo")).unwrap_or(publisher);
        let (before, last) = place.numbers(events.len() as i32)?;
        let stamped = events.into_iter().zip(1..).map(|(mut live, index)| {
            let event = &mut live.event;
            event.stamp("tag", field("tag").cloned());
            event.stamp("trackId", field("trackId").or(field("pubId")).cloned());
            event.stamp("appSeqn", Some(Value::Int(before + index)));
            event.stamp("appLastSeqn", Some(Value::Int(last)));
            live.encode()
        });
        Ok((to, stamped.collect()))
    }
}

/// Where a batch stands among the replies to its request.
#[derive(Clone, Copy)]
pub enum Place {
    Whole,
    /// After `sent` others.
    Part {
        sent: i32,
        is_end: bool,
    },
    Null,
    Error,
}

impl Place {
    /// The number of the reply before the batch, and that of the last if it is known.
    fn numbers(self, count: i32) -> Verdict<(i32, i32)> {
        match self {
            Self::Whole | Self::Error => Ok((0, count)),
            Self::Null => Ok((NULL_REPLY - 1, NULL_REPLY)),
            Self::Part { is_end: true, .. } if count == 0 => {
                Err(Code::OutOfRange.because("the last batch needs an event"))
            }
            Self::Part { sent, is_end } => match sent.checked_add(count).filter(|_| sent >= 0) {
                Some(total) => Ok((sent, if is_end { total } else { 0 })),
                None => Err(Code::OutOfRange.because("the token is damaged")),
            },
        }
    }
}

/// Those that need an acknowledgement: volatile events do not.
pub(super) fn receipts(events: &[LiveEvent]) -> Vec<i64> {
    let receipts = events.iter().map(|event| event.receipt);
    receipts.filter(|&receipt| receipt != 0).collect()
}
