//! How bytes travel between a client and the daemon.
//!
//! On one machine, a client attaches over a Unix socket and is handed shared memory, with a ring
//! each way, and the write end of the daemon's one POSIX message queue. It puts a request in its
//! ring and a notice in the queue. The socket stays open, so each side learns when the other dies.

#![allow(unsafe_code, reason = "shared memory, futexes and message queues")]

mod address;
mod bell;
mod channel;
mod credentials;
pub mod fork;
mod greeting;
mod link;
mod listener;
mod local_link;
mod local_peer;
mod memory;
pub mod network;
mod notice;
mod peer;
mod polling;
mod ring;
mod socket_file;
mod unmapped_ids;
mod waiting;
mod watched_file;

pub use self::{
    address::Address,
    bell::{Alarm, Sleeper, Sleepers},
    channel::{ChannelEnd, ServerEnd, introduce},
    credentials::{Credentials, Password},
    link::{Link, Wake},
    listener::Listener,
    local_link::LocalLink,
    local_peer::LocalPeer,
    network::NetworkLink,
    peer::{NetworkPeer, Peer},
    polling::Poller,
    socket_file::knock,
    unmapped_ids::overflow_uid,
    waiting::Waiter,
    watched_file::WatchedFile,
};
