//! The stored forms of the types that also travel, so that a change to the wire is not a change to
//! the store. A record's field of such a type is marked `#[serde(with = "form")]`.
//!
//! Each form is listed here in full, and its type is taken apart to fill it. So a new or renamed
//! field or variant does not compile until it is listed. Give a new field a `default`, and keep a
//! renamed one's old name with `rename`.

use std::{num::NonZeroU64, time::Duration};

use atmiq_proto::{
    format::{
        event::{EventSubscription, NewClient},
        record::{KeySpellings, Spelling},
    },
    model::{
        Account, Author, Authorship, BufferType, Content, CorrelationId, DeliveryId, Dialect,
        Durability, Error, ErrorKind, Expiry, Feed, FeedTarget, Filter, FirstNumber, Headers,
        Incident, IncidentKind, MessageId, Name, NewMessage, Outcomes, Placement, Principal,
        Priority, Publication, QueuePath, Run, SequencerCounters, Signature, Space, Stats, Thread,
        Timestamp, Topics, When,
    },
    xa::{Code, Compliance, Participant},
};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};

pub trait Stored {
    type Form: Serialize + DeserializeOwned;

    fn to_form(&self) -> Self::Form;

    fn from_form(form: Self::Form) -> Self;
}

type Form<T> = <T as Stored>::Form;

pub fn serialize<S: Serializer>(value: &impl Stored, to: S) -> Result<S::Ok, S::Error> {
    value.to_form().serialize(to)
}

pub fn deserialize<'de, T: Stored, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
    T::Form::deserialize(from).map(T::from_form)
}

/// Gives each type a twin of the same name, which only its `Stored::Form` can reach.
macro_rules! forms {
    ($($(#[$about:meta])* $kind:ident $name:ident $members:tt)*) => {$(
        const _: () = {
            forms!(@$kind $name [#[derive(Serialize, Deserialize)] $(#[$about])*] $members);
        };
    )*};
    (@struct $name:ident [$($about:tt)*] { $($(#[$note:meta])* $field:ident: $type:ty),* $(,)? }) => {
        $($about)* pub struct $name { $($(#[$note])* $field: Form<$type>),* }

        impl Stored for self::$name {
            type Form = $name;

            fn to_form(&self) -> $name {
                let Self { $($field),* } = self;
                $name { $($field: $field.to_form()),* }
            }

            fn from_form(form: $name) -> Self {
                Self { $($field: Stored::from_form(form.$field)),* }
            }
        }
    };
    (@enum $name:ident [$($about:tt)*] { $(
        $(#[$note:meta])* $variant:ident
        $(($($item:ident: $item_type:ty),*))? $({ $($field:ident: $type:ty),* })?
    ),* $(,)? }) => {
        $($about)* pub enum $name {
            $($(#[$note])* $variant $(($(Form<$item_type>),*))? $({ $($field: Form<$type>),* })?),*
        }

        impl Stored for self::$name {
            type Form = $name;

            fn to_form(&self) -> $name {
                match self {$(
                    Self::$variant $(($($item),*))? $({ $($field),* })? => $name::$variant
                        $(($($item.to_form()),*))? $({ $($field: $field.to_form()),* })?
                ),*}
            }

            fn from_form(form: $name) -> Self {
                match form {$(
                    $name::$variant $(($($item),*))? $({ $($field),* })? => Self::$variant
                        $(($(Stored::from_form($item)),*))?
                        $({ $($field: Stored::from_form($field)),* })?
                ),*}
            }
        }
    };
}

// Messages
forms! {
    struct Content {
        buffer_type: BufferType, data: Bytes, reply_queue: Option<Name>,
        failure_queue: Option<Name>, reply_durability: Option<Durability>, user_code: i64,
        app_key: i64, annex: Bytes,
        #[serde(default, skip_serializing_if = "Headers::is_empty")] headers: Headers,
    }
    struct NewMessage {
        content: Content, correlation: Option<CorrelationId>, priority: Priority,
        placement: Placement, not_before: Option<When>, expiry: Expiry,
        durability: Option<Durability>,
        #[serde(default, skip_serializing_if = "Option::is_none")] group: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")] unique_id: Option<String>,
    }
    enum BufferType { Carray, String, Json, Null, Ubf }
    #[serde(rename_all = "snake_case")]
    enum Durability { Persistent, Volatile }
    enum Placement { InOrder, Top, Before(message: MessageId) }
    enum Expiry { QueueDefault, Never, When(when: When) }
    enum When { At(time: Timestamp), After(span: Duration) }
    struct DeliveryId { reader: u64, number: u64 }
    struct QueuePath { space: Space, queue: Name }
    enum Space { Named(name: Name), Numbered { nodeid: i16, srvid: i16 } }
}

// Owners, and the participants of transactions
forms! {
    #[serde(rename_all = "snake_case")]
    enum Account { Daemon, User(uid: u32), Network(name: Name) }
    #[serde(rename_all = "snake_case")]
    enum Principal { Local { uid: u32, gid: u32, groups: Vec<u32> }, Network(name: Name) }
    struct Participant {
        resource: Name, qualifier: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")] local_id: Option<NonZeroU64>,
    }
    #[serde(rename_all = "snake_case")]
    enum Compliance { Done, Presumed, Pending(code: Code), Hazard(code: Code), Defied(code: Code) }
}

// Topics and their publishers
forms! {
    struct Publication {
        topic: Name, buffer_type: BufferType, data: Bytes, key: Option<String>, is_delta: bool,
        lifetime: Option<Duration>,
        #[serde(default, skip_serializing_if = "Headers::is_empty")] headers: Headers,
    }
    struct KeySpellings {
        fields: String, known: Vec<(usize, Spelling)>, with_odd_strings: Vec<usize>,
    }
    struct Spelling { has_plus: bool, width: usize, decimals: usize, exponent: String }
    struct Feed { topics: Topics, filter: Option<Filter>, target: FeedTarget }
    enum Topics { Named(name: Name), Matching(pattern: String) }
    struct Filter {
        text: String, is_for_events: bool, fields: Vec<(String, u32)>, dialect: Option<Dialect>,
    }
    #[serde(rename_all = "snake_case")]
    enum Dialect { Endurox, Tuxedo }
    enum FeedTarget {
        Queue(path: QueuePath, options: Box<NewMessage>), Service { name: Name, persists: bool },
    }
    struct Authorship { earlier: Vec<Run>, latest: Signature }
    struct Run { signature: Signature, through: u64, outcomes: Outcomes }
    struct Signature { author: Author, frame_from: u64, digest: u32 }
    #[serde(rename_all = "snake_case")]
    enum Author { Unknown, Unmarked, Store(id: u64) }
    struct Outcomes { refused: Vec<u64>, causes: Vec<Error>, stats: Option<Stats> }
    struct Stats { topic_matches: u64, matches: u64, records_returned: u64, records_deleted: u64 }
    enum ErrorKind {
        InvalidArgument, InvalidOption, WrongState, NoDaemon, PermissionDenied, UnknownSpace,
        UnknownQueue, UnknownMessage, NoMessage, Full, WrongType, TimedOut, Interrupted, WouldBlock,
        TransactionEnded, RolledBack, DaemonLost, Storage, CommitUnknown, Damaged, Os, Protocol,
        Resource, Hazard, Heuristic, NoService, ServiceError, BadDescriptor, Busy, Duplicate,
        BadBookmark, Conflict,
    }
}

// The Broker and sequencers. Format 1 lacks the fields that have defaults.
forms! {
    struct NewClient {
        group: String, application: String, is_shared: bool, keeps_publisher_order: bool,
    }
    struct EventSubscription {
        id: i32, type_name: String, filter: Option<String>,
        #[serde(default)] matches_characters: bool,
    }
    struct SequencerCounters {
        total: u64, duplicated: u64, expired: u64, out_of_sequence: u64, unnumbered: u64,
        passed_through: u64, resent: u64, failed: u64, #[serde(default)] reused: u64,
    }
    struct Incident {
        kind: IncidentKind, at: Timestamp, stream: Option<String>, number: Option<u64>,
        control_id: Option<String>, queue: String, message: MessageId,
    }
    #[serde(rename_all = "snake_case")]
    enum IncidentKind { Duplicated, Expired, OutOfSequence, Reused }
    #[serde(rename_all = "snake_case")]
    enum Thread { Main, Resend }
    #[serde(rename_all = "snake_case")]
    enum FirstNumber { Exactly(number: u64), Adopt }
}

/// An `Error` keeps its fields to itself.
#[derive(Serialize, Deserialize)]
pub struct ErrorForm {
    kind: Form<ErrorKind>,
    message: String,
}

/// For what has no members to list: its form, the way there and the way back.
macro_rules! conversions {
    (unchanged: $($scalar:ty),*) => {
        conversions!($(for $scalar as Self = Self::clone, |same| same;)*);
    };
    ($($(<$($each:ident),*>)? for $type:ty as $form:ty = $to:expr, $from:expr;)*) => {$(
        impl$(<$($each: Stored),*>)? Stored for $type {
            type Form = $form;

            fn to_form(&self) -> $form {
                ($to as fn(&Self) -> $form)(self)
            }

            fn from_form(form: $form) -> Self {
                ($from as fn($form) -> Self)(form)
            }
        }
    )*};
}

conversions! {
    unchanged: bool, i16, i32, i64, u32, u64, usize, String, Bytes, Duration, Code, CorrelationId,
    Headers, MessageId, Name, NonZeroU64, Priority, Timestamp
}

conversions! {
    for Error as ErrorForm =
        |error| ErrorForm { kind: error.kind().to_form(), message: error.to_string() },
        |form| ErrorKind::from_form(form.kind).because(form.message);
    <T> for Box<T> as Box<T::Form> =
        |value| Box::new(T::to_form(value)), |form| Box::new(T::from_form(*form));
    <T> for Option<T> as Option<T::Form> =
        |value| value.as_ref().map(T::to_form), |form| form.map(T::from_form);
    <T> for Vec<T> as Vec<T::Form> =
        |values| values.iter().map(T::to_form).collect(),
        |forms| forms.into_iter().map(T::from_form).collect();
    <A, B> for (A, B) as (A::Form, B::Form) =
        |(a, b)| (a.to_form(), b.to_form()), |(a, b)| (A::from_form(a), B::from_form(b));
}
