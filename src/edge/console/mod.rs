//! The web console, `/metrics` and `/healthz`. It outlasts turns, so that a standby answers too.

mod api;
mod history;
mod http;
mod metrics;
mod token;

use std::{
    io,
    net::{SocketAddr, TcpListener},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use tokio::sync::Semaphore;

pub(crate) use self::token::read_link as console_link;
use self::{history::History, token::Token};
use crate::{
    client::{Client, Timeout},
    config::ConsoleConfig,
    model::{ErrorKind, Result},
    transport::Address,
};

/// A daemon that takes longer over one request is not healthy.
const PATIENCE: Duration = Duration::from_secs(10);

/// What the console's threads share.
struct Site {
    address: SocketAddr,
    token: Token,
    is_serving: AtomicBool,
    history: Mutex<History>,
    /// Scrapes need no token, so they take turns and cost the daemon no more than one client.
    scrapes: Arc<Semaphore>,
}

impl Site {
    fn client(&self) -> Result<Client> {
        if !self.is_serving.load(Ordering::Relaxed) {
            return Err(ErrorKind::NoDaemon.because("this daemon is starting, or standing by"));
        }
        let mut client = Client::detached(None);
        client.set_timeout(Timeout::After(PATIENCE));
        client.set_name("console").map(|()| client)
    }
}

pub(crate) struct Console {
    site: Option<Arc<Site>>,
    daemon: Address,
}

impl Console {
    /// Call it once the daemon's signals are blocked, or a thread might take one.
    pub fn start(config: &ConsoleConfig, daemon: &Address) -> io::Result<Self> {
        let site = config.address.map(|address| open(address, config));
        Ok(Self {
            site: site.transpose()?,
            daemon: daemon.clone(),
        })
    }

    /// Call it only while this daemon holds its address.
    pub fn begin_turn(&self) {
        let link = self.site.as_ref().map(|site| site.token.link(site.address));
        if let Err(cause) = token::leave_link(&self.daemon, link.as_deref()) {
            tracing::warn!("`atmiq console` will not find the link: {cause}");
        }
        self.set_serving(true);
    }

    pub fn end_turn(&self) {
        self.set_serving(false);
    }

    fn set_serving(&self, is_serving: bool) {
        (self.site.iter()).for_each(|site| site.is_serving.store(is_serving, Ordering::Relaxed));
    }
}

fn open(address: SocketAddr, config: &ConsoleConfig) -> io::Result<Arc<Site>> {
    let token = Token::new(config.token_file.as_deref())?;
    let listener = TcpListener::bind(address).map_err(|cause| {
        io::Error::other(format!("the console cannot listen at {address}: {cause}"))
    })?;
    let address = listener.local_addr()?;
    tracing::info!(%address, "the console is open; `atmiq console` prints its link");
    if !address.ip().is_loopback() {
        tracing::warn!(
            "the console is beyond loopback, and its token and messages travel unencrypted"
        );
    }
    let site = Arc::new(Site {
        address,
        token,
        is_serving: AtomicBool::new(false),
        history: Mutex::default(),
        scrapes: Arc::new(Semaphore::new(1)),
    });
    let server = http::prepare(listener, Arc::clone(&site))?;
    thread::Builder::new()
        .name("console".into())
        .spawn(server)?;
    let sampled = Arc::clone(&site);
    (thread::Builder::new().name("console history".into()))
        .spawn(move || history::keep(&sampled))?;
    Ok(site)
}
