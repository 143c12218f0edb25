//! The `tls` key of an MLLP listener or sender. Its files are read for each connection, so a
//! renewed certificate needs no restart.

use std::{path::PathBuf, sync::Arc};

use atmiq_proto::net::tls::{self, ClientCertificate, Identity};
use rustls::{ClientConfig, ServerConfig};

use crate::config::{
    entry::{Entry, Result},
    values::path,
};

#[derive(Clone, Debug, PartialEq)]
pub struct ListenerTls {
    pub certificate: PathBuf,
    key: PathBuf,
    client_ca: Option<PathBuf>,
}

impl ListenerTls {
    pub(super) fn read(table: &Entry) -> Result<Self> {
        table.expect_table("a table with certificate and key")?;
        Ok(Self {
            certificate: table.require("certificate", path)?,
            key: table.require("key", path)?,
            client_ca: table.get("client_ca", path)?,
        })
    }

    pub fn load(&self) -> Result<Arc<ServerConfig>, String> {
        let (certificate, key) = (&*self.certificate, &*self.key);
        let clients = (self.client_ca.as_deref())
            .map_or(ClientCertificate::Unwanted, ClientCertificate::Required);
        tls::server(Identity { certificate, key }, clients)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct SenderTls {
    ca: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

impl SenderTls {
    pub(super) fn read(table: &Entry) -> Result<Self> {
        table.expect_table("a table such as { ca = \"ca.pem\" }")?;
        Ok(Self {
            ca: table.get("ca", path)?,
            certificate: table.get("certificate", path)?,
            key: table.get("key", path)?,
        })
    }

    pub fn load(&self) -> Result<Arc<ClientConfig>, String> {
        let identity = match (&self.certificate, &self.key) {
            (Some(certificate), Some(key)) => Some(Identity { certificate, key }),
            (None, None) => None,
            _ => return Err("certificate and key go together".to_owned()),
        };
        tls::client(self.ca.as_deref(), identity)
    }
}
