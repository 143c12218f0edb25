//! The `tls` key of an MLLP listener or sender. Its files are read for each connection, so a
//! renewed certificate needs no restart.

use std::{path::PathBuf, sync::Arc};

use atmiq_proto::{
    format::text::TextFile,
    net::tls::{self, ClientCertificate, Identity},
};
use rustls::{ClientConfig, ServerConfig};
use serde::Deserialize;

use crate::config::{Config, file::resolve};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with certificate and key")]
pub struct ListenerTls {
    pub certificate: PathBuf,
    key: PathBuf,
    client_ca: Option<PathBuf>,
}

impl ListenerTls {
    pub fn authenticates(&self) -> bool {
        self.client_ca.is_some()
    }

    pub fn load(&self) -> Result<Arc<ServerConfig>, String> {
        let (certificate, key) = (&*self.certificate, &*self.key);
        let clients = (self.client_ca.as_deref())
            .map_or(ClientCertificate::Unwanted, ClientCertificate::Required);
        tls::server(Identity { certificate, key }, clients)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { ca = \"ca.pem\" }")]
pub struct SenderTls {
    ca: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

impl SenderTls {
    pub fn load(&self) -> Result<Arc<ClientConfig>, String> {
        let identity = match (&self.certificate, &self.key) {
            (Some(certificate), Some(key)) => Some(Identity { certificate, key }),
            (None, None) => None,
            _ => return Err("certificate and key go together".to_owned()),
        };
        tls::client(self.ca.as_deref(), identity)
    }
}

/// Makes every path start at the folder of `file`.
pub(in crate::config) fn resolve_paths(config: &mut Config, file: &TextFile) {
    let listeners = config.sequencers.values_mut();
    let listeners = listeners.filter_map(|sequencer| sequencer.mllp.as_mut()?.tls.as_mut());
    let senders = config.mllp_senders.values_mut();
    let senders = senders.filter_map(|sender| sender.tls.as_mut());
    let paths = listeners
        .flat_map(|tls| {
            [
                Some(&mut tls.certificate),
                Some(&mut tls.key),
                tls.client_ca.as_mut(),
            ]
        })
        .chain(
            senders.flat_map(|tls| [tls.ca.as_mut(), tls.certificate.as_mut(), tls.key.as_mut()]),
        );
    for path in paths.flatten() {
        *path = resolve(file, path);
    }
}
