//! TLS to the database, from the files that libpq would use.

use std::{fs, os::unix::fs::MetadataExt, path::Path, sync::Arc};

use atmiq_engine::config::{StoreHost, StoreTls};
use atmiq_proto::net::tls::{certificates, private_key, provider};
use rustls::{
    ClientConfig,
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::verifier::{Verifier, public_key};

/// The files are read for each connection, so renewing one needs no restart.
pub(super) fn connector(tls: &StoreTls, host: &StoreHost) -> Result<MakeRustlsConnect, String> {
    let versions = [
        tls.allows_1_3.then_some(&TLS13),
        tls.allows_1_2.then_some(&TLS12),
    ];
    let builder = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&versions.into_iter().flatten().collect::<Vec<_>>())
        .map_err(|cause| cause.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier::new(tls, host)?));
    let mut config = match (tls.certificate.path(), tls.key.path()) {
        (Some(certificate), Some(key)) => {
            let identity = SingleCertAndKey::from(identity(certificate, key)?);
            builder.with_client_cert_resolver(Arc::new(identity))
        }
        (Some(certificate), None) => {
            let file = certificate.display();
            return Err(format!("{file} needs its key; name that in sslkey"));
        }
        (None, _) => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    config.enable_sni = tls.sends_name;
    Ok(MakeRustlsConnect::new(config))
}

/// rustls would refuse a certificate of version 1 here, which the server takes.
fn identity(certificate: &Path, key: &Path) -> Result<CertifiedKey, String> {
    let (chain, secret, file) = (certificates(certificate)?, private_key(key)?, key.display());
    let is_open = fs::metadata(key).is_ok_and(|found| match found.uid() {
        0 => found.mode() & 0o037 != 0,
        _ => found.mode() & 0o077 != 0,
    });
    if is_open {
        return Err(format!(
            "others have access to {file}; chmod it to 0600, or to 0640 if it is root's"
        ));
    }
    let signer = provider().key_provider.load_private_key(secret);
    let signer = signer.map_err(|cause| format!("cannot use {file}: {cause}"))?;
    if signer.public_key() != public_key(&chain[0]).ok() {
        let certificate = certificate.display();
        return Err(format!("{file} is not the key of {certificate}"));
    }
    Ok(CertifiedKey::new(chain, signer))
}
