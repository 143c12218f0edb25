//! The console's certificate. A standby answers too, and does not reload, so it is renewable.

use std::{path::PathBuf, sync::Arc};

use atmiq_proto::net::tls::{self, ClientCertificate, Identity};
use rustls::ServerConfig;
use x509_cert::ext::pkix::name::GeneralName;

use crate::edge::renewable::Renewable;

pub(super) struct ConsoleTls {
    certificate: PathBuf,
    pub files: Renewable<Arc<ServerConfig>>,
}

impl ConsoleTls {
    pub fn new(identity: Identity) -> Result<Self, String> {
        let (certificate, key) = (identity.certificate.to_owned(), identity.key.to_owned());
        let files = Renewable::new("the console".into(), Some(certificate.clone()), move || {
            let (certificate, key) = (&*certificate, &*key);
            tls::server(Identity { certificate, key }, ClientCertificate::Unwanted)
        });
        files.current()?;
        Ok(Self {
            certificate: identity.certificate.to_owned(),
            files,
        })
    }

    /// The first host name that it is for, which a browser will accept in a link.
    pub fn host(&self) -> Option<String> {
        let chain = tls::certificates(&self.certificate).ok()?;
        let is_plain = |c: u8| c.is_ascii_alphanumeric() || b"-._".contains(&c);
        let mut names = tls::alternative_names(&chain[0]).into_iter();
        names.find_map(|name| match name {
            GeneralName::DnsName(name) if name.as_str().bytes().all(is_plain) => {
                Some(name.to_string())
            }
            _ => None,
        })
    }
}
