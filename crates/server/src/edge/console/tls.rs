//! The console's certificate. A standby answers too, and does not reload, so it is renewable.

use std::sync::Arc;

use atmiq_proto::net::tls::{self, ClientCertificate, Identity};
use rustls::ServerConfig;
use x509_cert::ext::pkix::name::GeneralName;

use crate::edge::renewable::Renewable;

pub(super) type ConsoleTls = Renewable<Arc<ServerConfig>>;

pub(super) fn load(identity: Identity) -> Result<ConsoleTls, String> {
    let (certificate, key) = (identity.certificate.to_owned(), identity.key.to_owned());
    Renewable::new("the console".into(), Some(certificate.clone()), move || {
        let (certificate, key) = (&*certificate, &*key);
        tls::server(Identity { certificate, key }, ClientCertificate::Unwanted)
    })
}

/// The first host name that it is for, which a browser will accept in a link.
pub(super) fn host(files: &ConsoleTls) -> Option<String> {
    let chain = tls::certificates(files.certificate.as_ref()?).ok()?;
    let is_plain = |c: u8| c.is_ascii_alphanumeric() || b"-._".contains(&c);
    let mut names = tls::alternative_names(&chain[0]).into_iter();
    names.find_map(|name| match name {
        GeneralName::DnsName(name) if name.as_str().bytes().all(is_plain) => Some(name.to_string()),
        _ => None,
    })
}
