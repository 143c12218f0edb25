//! TLS to the database, checked as far as `sslmode` says.

use std::{path::Path, sync::Arc};

use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{
    config::{StoreUrl, Verification},
    format::{
        text,
        tls::{certificates, provider},
    },
};

/// The files are read for each connection, so renewing one needs no restart.
pub(super) fn connector(url: &StoreUrl) -> Result<MakeRustlsConnect, String> {
    let provider = provider();
    let verifier = Verifier {
        roots: roots(url)?,
        checks_name: url.verification == Verification::IssuerAndName,
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|cause| cause.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match url.certificate.as_ref().zip(url.key.as_ref()) {
        Some((certificate, key)) => {
            // A parser's complaint may quote the key.
            let secret = PrivateKeyDer::from_pem_slice(&read(key)?)
                .map_err(|_| format!("{} holds no private key in PEM", key.display()))?;
            let config = builder.with_client_auth_cert(certificates(certificate)?, secret);
            config.map_err(|cause| format!("cannot use sslcert with sslkey: {cause}"))?
        }
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}

pub(super) fn read(path: &Path) -> Result<Vec<u8>, String> {
    let bytes = text::read_bytes(path).map_err(|cause| cause.to_string())?;
    Ok(text::normalize(&bytes))
}

fn roots(url: &StoreUrl) -> Result<Option<RootCertStore>, String> {
    let found = match &url.root_certificates {
        _ if url.verification == Verification::Nothing => return Ok(None),
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found);
    Ok(Some(roots))
}

#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let own = ParsedCertificate::try_from(own)?;
            verify_server_cert_signed_by_trust_anchor(
                &own,
                roots,
                chain,
                now,
                self.algorithms.all,
            )?;
            if self.checks_name {
                verify_server_name(&own, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
