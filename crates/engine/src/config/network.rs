//! `[network]`.

mod passwords;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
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
use serde::Deserialize;

pub use self::passwords::Passwords;
use super::{file::resolve, values::Span};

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

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, [network]")]
pub(super) struct NetworkTable {
    listen: Addresses,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    client_ca: Option<PathBuf>,
    passwords: Option<PathBuf>,
    logon_timeout: Option<Span>,
    dead_peer_timeout: Option<Span>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "write an address such as \"tls://0.0.0.0:7433\", or a list of them"
)]
enum Addresses {
    One(String),
    Several(Vec<String>),
}

impl NetworkTable {
    pub fn to_config(&self, file: &TextFile) -> Result<NetworkConfig, String> {
        let ports = self.ports().map_err(|why| format!("listen: {why}"))?;
        let path = |written: &Option<PathBuf>| written.as_ref().map(|path| resolve(file, path));
        let (client_ca, passwords) = (path(&self.client_ca), path(&self.passwords));
        let has_tls = ports.iter().any(|port| port.is_tls);
        let tls = match (has_tls, path(&self.certificate), path(&self.key)) {
            (true, Some(certificate), Some(key)) => {
                let (certificate, key) = (&*certificate, &*key);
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
        if passwords.is_none() && ports.iter().any(|port| !port.is_tls) {
            return Err("tcp:// needs passwords, as its clients have no certificates".into());
        }
        if passwords.is_none() && client_ca.is_none() {
            return Err("nobody could log on; set client_ca, passwords or both".into());
        }
        Ok(NetworkConfig {
            ports,
            tls,
            passwords: passwords.as_deref().map(read_passwords).transpose()?,
            logon_timeout: time("logon_timeout", self.logon_timeout, 10)?,
            dead_peer_timeout: time("dead_peer_timeout", self.dead_peer_timeout, 15)?,
        })
    }

    fn ports(&self) -> Result<Vec<Port>, String> {
        let written = match &self.listen {
            Addresses::One(address) => std::slice::from_ref(address),
            Addresses::Several(list) if list.is_empty() => return Err("the list is empty".into()),
            Addresses::Several(list) => list,
        };
        let port = |text: &String| {
            let endpoint: Endpoint = text.parse()?;
            let ip = endpoint.ip().ok_or_else(|| {
                format!("{endpoint} has a host name; write an IP address, or 0.0.0.0 for all")
            })?;
            Ok(Port {
                address: (ip, endpoint.port).into(),
                is_tls: endpoint.is_tls,
            })
        };
        written.iter().map(port).collect()
    }
}

fn read_passwords(path: &Path) -> Result<Arc<Passwords>, String> {
    let parsed = TextFile::read(path).and_then(|file| Passwords::parse(&file));
    parsed
        .map(Arc::new)
        .map_err(|why| format!("passwords: {why}"))
}

fn time(key: &str, written: Option<Span>, default_seconds: u64) -> Result<Duration, String> {
    let span = written.map_or(Duration::from_secs(default_seconds), |span| span.0);
    let is_in_range = (Duration::from_secs(2)..=Duration::from_secs(3600)).contains(&span);
    (is_in_range.then_some(span)).ok_or_else(|| format!("{key}: write a time from 2s to 1h"))
}
