//! Opening a handle, and closing it.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Instant,
};

use atmiq_proto::{
    format::event::{Code, Verdict, check_client_id},
    net::endpoint::Endpoint,
    wire::{Operation, request::Attach},
};

use super::{Handle, ThreadTransaction, link::Link};
use crate::transport::network;

const DEFAULT_PORT: &str = "6849";

static OPENED: AtomicUsize = AtomicUsize::new(0);

/// Which client to open, and how.
pub struct Opening<'a> {
    /// `name:port`. Empty or `localhost` stands for `ATMIQ_ADDR`.
    pub host: &'a str,
    /// Only given back.
    pub broker_name: Option<&'a str>,
    pub attach: Attach,
    /// Whether the next call after a lost connection makes it again.
    pub reconnects: bool,
    pub is_transactional: bool,
    pub thread: &'static dyn ThreadTransaction,
}

/// The address of the daemon at `host`, or `None` for the one at `ATMIQ_ADDR`.
fn address_of(host: &str) -> Verdict<Option<String>> {
    let (name, port) = match host.rsplit_once(':') {
        Some((name, port)) if !port.ends_with(']') => (name, port),
        _ => (host, DEFAULT_PORT),
    };
    if (name.is_empty() || name.eq_ignore_ascii_case("localhost")) && port.parse::<u16>().is_ok() {
        return Ok(None);
    }
    let address = format!("tls://{name}:{port}");
    let endpoint = address
        .parse::<Endpoint>()
        .map_err(|why| Code::HostNotFound.because(why))?;
    match network::resolve(&endpoint) {
        Ok(_) => Ok(Some(address)),
        Err(cause) => Err(Code::HostNotFound.because(format!("cannot find {name}: {cause}"))),
    }
}

/// Random, since replies to an earlier handle's requests may still be in the queue.
fn tag_seed() -> u64 {
    // A forked process inherits the hasher's keys.
    RandomState::new().hash_one((std::process::id(), Instant::now())) >> 32
}

impl Handle {
    /// Attaches to a client, or creates it.
    pub fn open(opening: Opening) -> Verdict<Self> {
        let address = address_of(opening.host)?;
        let host = address.as_ref().map_or("localhost", |_| opening.host);
        let attach = opening.attach;
        attach.id.as_deref().map(check_client_id).transpose()?;
        let (link, status) = Link::open(address, attach, opening.reconnects)?;
        Ok(Self {
            id: status.id,
            settings: status.settings,
            host: host.to_owned(),
            broker_name: opening.broker_name.unwrap_or("atmiq").to_owned(),
            number: OPENED.fetch_add(1, SeqCst) + 1,
            is_transactional: opening.is_transactional,
            thread: opening.thread,
            link: link.into(),
            contenders: 0.into(),
            sleeper: Default::default(),
            getters: 0.into(),
            has_waiter: Default::default(),
            is_wanted: false.into(),
            is_interrupted: false.into(),
            is_closed: false.into(),
            last_tag: tag_seed().into(),
            subscription_ids: Mutex::default(),
            types: Mutex::default(),
            on_connection: Mutex::default(),
        })
    }

    /// Takes `Disconnect` or `Destroy`. Later calls fail, even if this one does.
    pub fn close(&self, farewell: Operation) -> Verdict<()> {
        self.is_closed.store(true, SeqCst);
        self.forget_callbacks();
        self.lock_link().close(farewell)
    }
}
