//! The web console, `/metrics` and `/healthz`. It outlasts turns, so that a standby answers too.

mod api;
mod history;
mod http;
mod metrics;
mod tls;
mod token;

use std::{
    cell::Cell,
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use atmiq_client::{Client, Timeout, transport::Address};
use atmiq_engine::config::{Config, NetworkConfig};
use atmiq_proto::model::{ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub(crate) use self::token::link_file;
pub use self::token::read_link as console_link;
use self::{history::History, tls::ConsoleTls, token::Token};
use super::certificates;
use crate::spawn;

/// A daemon that takes longer over one request is not healthy.
const TIMEOUT: Duration = Duration::from_secs(10);

/// What the console's threads share.
struct Site {
    address: SocketAddr,
    token: Token,
    tls: Option<ConsoleTls>,
    /// The key and the file of each.
    mllp_certificates: Vec<(String, PathBuf)>,
    is_serving: AtomicBool,
    history: Mutex<History>,
    /// On loopback scrapes need no token, so they take turns and cost the daemon no more than one client.
    scrapes: Arc<Semaphore>,
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

impl Site {
    fn link(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let origin = match self.tls.as_ref().map(tls::host) {
            None => format!("http://{address}"),
            Some(Some(host)) if !is_loopback(self.address) => {
                format!("https://{host}:{}", address.port())
            }
            Some(_) => format!("https://{address}"),
        };
        self.token.link(&origin)
    }

    fn client(&self) -> Result<Client> {
        if !self.is_serving.load(Ordering::Relaxed) {
            return Err(ErrorKind::NoDaemon.because("this daemon is starting, or standing by"));
        }
        let mut client = Client::detached(None);
        client.set_timeout(Timeout::After(TIMEOUT));
        client.set_name("console").map(|()| client)
    }
}

pub struct Console {
    site: Option<Arc<Site>>,
    daemon: Address,
    link_was_missing: Cell<bool>,
}

impl Console {
    /// Call it once the daemon's signals are blocked, or a thread might take one.
    pub fn start(config: &Config, daemon: &Address) -> io::Result<Self> {
        let site = config.console.address.map(|address| open(address, config));
        Ok(Self {
            site: site.transpose()?,
            daemon: daemon.clone(),
            link_was_missing: Cell::new(false),
        })
    }

    /// Call it only while this daemon holds its address.
    pub fn begin_turn(&self) {
        let link = self.site.as_ref().map(|site| site.link());
        if let Err(cause) = token::leave_link(&self.daemon, link.as_deref()) {
            tracing::warn!("`atmiq console` will not find the link: {cause}");
        }
        self.set_serving(true);
    }

    /// Leaves the link again if a cleaner of temporary folders has taken it. It waits for a second
    /// call, so as not to fail an `rm -r` that is under way. Says whether it was there.
    pub fn keep_link(&self) -> bool {
        let lost = (self.site.as_ref()).filter(|_| !token::link_file(&self.daemon).exists());
        if self.link_was_missing.replace(lost.is_some())
            && let Some(site) = lost
        {
            _ = token::leave_link(&self.daemon, Some(&site.link()));
        }
        lost.is_none()
    }

    pub fn end_turn(&self) {
        self.set_serving(false);
    }

    fn set_serving(&self, is_serving: bool) {
        (self.site.iter()).for_each(|site| site.is_serving.store(is_serving, Ordering::Relaxed));
    }
}

fn open(address: SocketAddr, config: &Config) -> io::Result<Arc<Site>> {
    let identity = config.console.identity().map_err(io::Error::other)?;
    let tls = identity.map(tls::load).transpose();
    let tls = tls.map_err(|why| io::Error::other(format!("console: {why}")))?;
    if tls.is_none() && !is_loopback(address) {
        return Err(io::Error::other(format!(
            "the console at {address} is beyond loopback, so it needs TLS; set console_certificate \
             and console_key in the configuration file, which `atmiq cert` can make"
        )));
    }
    let token = Token::new(config.console.token_file.as_deref())?;
    let listener = TcpListener::bind(address).map_err(|cause| {
        io::Error::other(format!("the console cannot listen at {address}: {cause}"))
    })?;
    let address = listener.local_addr()?;
    tracing::info!(%address, "the console is open; `atmiq console` prints its link");
    // A standby has a metric for it too.
    config.network.iter().for_each(NetworkConfig::put_in_force);
    let site = Arc::new(Site {
        address,
        token,
        tls,
        mllp_certificates: certificates::of_mllp(config),
        is_serving: AtomicBool::new(false),
        history: Mutex::default(),
        scrapes: Arc::new(Semaphore::new(1)),
    });
    let server = http::prepare(listener, Arc::clone(&site))?;
    let sampled = Arc::clone(&site);
    spawn("console", server)?;
    spawn("console history", move || history::keep(&sampled))?;
    Ok(site)
}
