//! Replies: where they go, and how they are numbered.

use atmiq_proto::{
    format::event::{Code, Event, NULL_REPLY, Value, Verdict},
    wire::Acknowledgement,
};

use super::{Handle, LiveEvent};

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

/// What replies need of their request.
pub struct ReplyAddress {
    replies_to: String,
    errors_to: Option<String>,
    tag: Option<Value>,
    track: Option<Value>,
}

impl ReplyAddress {
    /// Replies go to `replyTo`, or else the publisher. Errors go to `errorsTo` if that is set.
    pub fn of(request: &Event) -> Verdict<Self> {
        let field = |name| request.envelope(name);
        let client = |name| field(name)?.as_text().filter(|id| !id.is_empty());
        let publisher = client("pubId").ok_or_else(|| {
            Code::InvalidEvent.because("the request did not come from the Broker")
        })?;
        Ok(Self {
            replies_to: client("replyTo").unwrap_or(publisher),
            errors_to: client("errorsTo"),
            tag: field("tag").cloned(),
            track: field("trackId").or(field("pubId")).cloned(),
        })
    }
}

impl Handle {
    /// Delivers the events, numbered, with their request's tag.
    pub fn reply(&self, to: ReplyAddress, events: Vec<LiveEvent>, place: Place) -> Verdict<()> {
        let (before, last) = place.numbers(events.len() as i32)?;
        let stamped = events.into_iter().zip(1..).map(|(mut live, index)| {
            let event = &mut live.event;
            event.stamp("tag", to.tag.clone());
            event.stamp("trackId", to.track.clone());
            event.stamp("appSeqn", Some(Value::Int(before + index)));
            event.stamp("appLastSeqn", Some(Value::Int(last)));
            live.encode()
        });
        let events = stamped.collect();
        let errors_to = to.errors_to.filter(|_| matches!(place, Place::Error));
        let client = errors_to.unwrap_or(to.replies_to);
        self.send(Some(&client), events, Acknowledgement::Nothing)
    }
}
