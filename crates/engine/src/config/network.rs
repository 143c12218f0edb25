//! `[network]`.

mod passwords;

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use atmiq_proto::{
    format::text::TextFile,
    net::{
        endpoint::Endpoint,
        tls::{self, ClientCertificate, Identity, Lifetime},
    },
};
use rustls::ServerConfig;

pub use self::passwords::Passwords;
use super::{
    entry::{Entry, Result},
    values::{path, several, span, text},
};

#[derive(Clone, Debug, PartialEq)]
pub struct NetworkConfig {
    pub ports: Vec<Port>,
    pub tls: Option<ServerTls>,
    pub passwords: Option<Arc<Passwords>>,
    pub logon_timeout: Duration,
    pub dead_peer_timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Port {
    pub address: SocketAddr,
    pub is_tls: bool,
}

/// Certificates as they were when they were read.
#[derive(Clone, Debug)]
pub struct ServerTls {
    pub config: Arc<ServerConfig>,
    pub file: PathBuf,
    pub lifetime: Lifetime,
}

/// A reload that is refused has read a certificate too, so only the ports know which is in force.
static IN_FORCE: Mutex<Option<Lifetime>> = Mutex::new(None);

impl NetworkConfig {
    pub(super) fn read(table: &Entry) -> Result<Self> {
        table.expect_table("a table, [network]")?;
        let mut network = Self {
            ports: table.require("listen", several(text(port)))?,
            tls: None,
            passwords: table.get("passwords", passwords)?,
            logon_timeout: table.get_or("logon_timeout", time, Duration::from_secs(10))?,
            dead_peer_timeout: table.get_or("dead_peer_timeout", time, Duration::from_secs(15))?,
        };
        let [certificate, key, client_ca] =
            ["certificate", "key", "client_ca"].map(|key| table.get(key, path));
        table.check_keys()?;
        let secured = network.secure(certificate?, key?, client_ca?);
        secured.map(|()| network).map_err(|why| table.mistake(why))
    }

    /// Loads the certificates, and checks that each port has a way to log on.
    fn secure(
        &mut self,
        certificate: Option<PathBuf>,
        key: Option<PathBuf>,
        client_ca: Option<PathBuf>,
    ) -> Result<(), String> {
        let has_tls = self.ports.iter().any(|port| port.is_tls);
        self.tls = match (has_tls, certificate.as_deref(), key.as_deref()) {
            _ if self.ports.is_empty() => return Err("listen: the list is empty".into()),
            (true, Some(certificate), Some(key)) => {
                // The logon tells a client with no certificate what it lacks.
                let clients = (client_ca.as_deref())
                    .map_or(ClientCertificate::Unwanted, ClientCertificate::Optional);
                Some(ServerTls {
                    config: tls::server(Identity { certificate, key }, clients)?,
                    file: certificate.to_owned(),
                    lifetime: Lifetime::of_file(certificate)?,
                })
            }
            (true, ..) => {
                return Err("tls:// needs certificate and key; `atmiq cert` makes a pair".into());
            }
            (false, None, None) if client_ca.is_none() => None,
            (false, ..) => {
                return Err("certificate, key and client_ca have no use without tls://".into());
            }
        };
        if self.passwords.is_none() && self.ports.iter().any(|port| !port.is_tls) {
            return Err("tcp:// needs passwords, as its clients have no certificates".into());
        }
        if self.passwords.is_none() && client_ca.is_none() {
            return Err("nobody could log on; set client_ca, passwords or both".into());
        }
        Ok(())
    }

    /// Notes that the ports show this certificate, or will when they open.
    pub fn put_in_force(&self) {
        if let Ok(mut lifetime) = IN_FORCE.lock() {
            *lifetime = self.tls.as_ref().map(|tls| tls.lifetime);
        }
    }

    pub fn lifetime_in_force() -> Option<Lifetime> {
        *IN_FORCE.lock().ok()?
    }
}

impl PartialEq for ServerTls {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.config, &other.config)
    }
}

fn port(text: &str) -> Result<Port, String> {
    let endpoint: Endpoint = text.parse()?;
    let ip = endpoint.ip().ok_or_else(|| {
        format!("{endpoint} has a host name; write an IP address, or 0.0.0.0 for all")
    })?;
    Ok(Port {
        address: (ip, endpoint.port).into(),
        is_tls: endpoint.is_tls,
    })
}

fn passwords(entry: &Entry) -> Result<Arc<Passwords>> {
    let parsed = TextFile::read(&path(entry)?).and_then(|file| Passwords::parse(&file));
    parsed.map(Arc::new).map_err(|why| entry.mistake(why))
}

fn time(entry: &Entry) -> Result<Duration> {
    let range = Duration::from_secs(2)..=Duration::from_secs(3600);
    let span = Some(span(entry)?).filter(|span| range.contains(span));
    span.ok_or_else(|| entry.mistake("write a time from 2s to 1h"))
}
