//! The client: all that a program does to reach a daemon. It may use `atmiq_proto`, and nothing
//! of the daemon's. The C libraries, the command and the daemon's edges are built on it.
//!
//! Each layer owns the one below it, and knows nothing of those above:
//!
//! | Layer | Its job |
//! |---|---|
//! | [`xatmi`], [`broker`] | The rules of those two interfaces, for the C library |
//! | [`Client`] | The public API, and the handles for other roles |
//! | [`Coordinator`] | The transaction, and its branches in other resources and on other daemons |
//! | `routing` | Which daemon a call goes to |
//! | [`Session`] | Requests to one daemon, through timeouts, signals and its restarts |
//! | [`transport`] | Bytes, by shared memory or TLS |
//!
//! Nothing is told when a connection ends. What rests on one notes its id, and asks the session
//! whether that still stands.

mod admin;
pub mod broker;
mod caller;
mod client;
mod coordinator;
mod direct;
mod options;
mod queues;
mod reader;
mod routing;
mod sequencers;
mod server;
mod session;
pub mod stores;
mod stream;
mod topics;
pub mod transport;
mod xa;
pub mod xatmi;

pub use self::{
    admin::{Admin, NodeAnswers},
    caller::{Caller, Invocation},
    client::Client,
    coordinator::{Coordinator, Suspension, resolve},
    options::{CallOptions, Timeout},
    reader::Reader,
    server::Server,
    session::Session,
    stores::progress::rebase_bookmarks,
    stream::{FailedWrite, Stream, StreamOptions},
};
