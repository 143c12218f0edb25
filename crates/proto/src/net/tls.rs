//! Certificates and keys in PEM files, and what to say when the other side's will not do.

mod contents;

use std::{io, path::Path, sync::Arc};

use rustls::{
    AlertDescription as Alert, CertificateError, ClientConfig, Error, RootCertStore, ServerConfig,
    client::Resumption,
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{NoServerSessionStorage, WebPkiClientVerifier},
};

pub use self::contents::{Lifetime, alternative_names, common_name};
use crate::format::text;

/// The files of a certificate, with any that lead from it to an authority, and of its key.
#[derive(Clone, Copy)]
pub struct Identity<'a> {
    pub certificate: &'a Path,
    pub key: &'a Path,
}

/// Whether a server asks for a certificate, and the file of the authorities that may sign one.
#[derive(Clone, Copy)]
pub enum ClientCertificate<'a> {
    Unwanted,
    Optional(&'a Path),
    Required(&'a Path),
}

/// With no `authority`, it trusts those of the system.
pub fn client(
    authority: Option<&Path>,
    identity: Option<Identity>,
) -> Result<Arc<ClientConfig>, String> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|cause| cause.to_string())?
        .with_root_certificates(authority.map_or_else(|| Ok(system_authorities()), authorities)?);
    let mut config = match identity {
        Some(identity) => identity.load(|chain, key| builder.with_client_auth_cert(chain, key))?,
        None => builder.with_no_client_auth(),
    };
    config.resumption = Resumption::disabled();
    Ok(config.into())
}

pub fn server(identity: Identity, clients: ClientCertificate) -> Result<Arc<ServerConfig>, String> {
    let builder = |roots| WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider());
    let verifier = |file| authorities(file).map(builder);
    let verifier = match clients {
        ClientCertificate::Unwanted => Ok(WebPkiClientVerifier::no_client_auth()),
        ClientCertificate::Optional(file) => verifier(file)?.allow_unauthenticated().build(),
        ClientCertificate::Required(file) => verifier(file)?.build(),
    };
    let builder = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|cause| cause.to_string())?
        .with_client_cert_verifier(verifier.map_err(|cause| cause.to_string())?);
    let mut config = identity.load(|chain, key| builder.with_single_cert(chain, key))?;
    // A resumed session would skip the check of a certificate that has since expired.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config.into())
}

impl Identity<'_> {
    fn load<T>(
        self,
        build: impl FnOnce(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) -> Result<T, Error>,
    ) -> Result<T, String> {
        let (certificate, key) = (self.certificate.display(), self.key.display());
        let (chain, secret) = (certificates(self.certificate)?, private_key(self.key)?);
        build(chain, secret).map_err(|cause| match cause {
            Error::InconsistentKeys(_) => format!("{key} is not the key of {certificate}"),
            Error::InvalidCertificate(flaw) => format!("{certificate} {}", unusable(&flaw)),
            cause => format!("cannot use {certificate} with {key}: {cause}"),
        })
    }
}

/// At least one.
pub fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(file)?).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| format!("{} has no whole certificate in PEM form", file.display()))
}

pub fn private_key(file: &Path) -> Result<PrivateKeyDer<'static>, String> {
    // The parser's own error may quote the key.
    PrivateKeyDer::from_pem_slice(&read(file)?).map_err(|_| {
        let file = file.display();
        format!("{file} has no private key in PEM form without a passphrase")
    })
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange")]
pub fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

pub fn read(file: &Path) -> Result<Vec<u8>, String> {
    if file.to_string_lossy().contains("-----BEGIN") {
        return Err("give the path of a PEM file, not its content".to_owned());
    }
    let bytes = text::read_bytes(file).map_err(|cause| cause.to_string())?;
    let text = text::normalize(&bytes);
    let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    // Files that were joined keep a byte order mark in the middle.
    let lines = lines.map(|line| line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line));
    Ok(lines.collect::<Vec<_>>().join(&b'\n'))
}

fn authorities(file: &Path) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(file)? {
        let added = roots.add(certificate);
        added.map_err(|cause| format!("cannot use {}: {cause}", file.display()))?;
    }
    Ok(roots)
}

pub fn system_authorities() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

/// Puts into words the two flaws that `openssl` makes by default. rustls has only their names.
fn unusable(flaw: &CertificateError) -> String {
    let name = match flaw {
        CertificateError::Other(other) => other.to_string(),
        flaw => flaw.to_string(),
    };
    match name.as_str() {
        "UnsupportedCertVersion" => {
            "is not X.509 version 3; sign it with an extension, such as extendedKeyUsage".into()
        }
        "CaUsedAsEndEntity" => "is an authority's; use one that has CA:FALSE".into(),
        _ => format!("cannot be used: {name}"),
    }
}

/// Why TLS failed, if that is what `cause` is. `ours` and `theirs` name the two sides.
pub fn explain(cause: &io::Error, ours: &str, theirs: &str) -> Option<String> {
    const FOREIGN: &str = "is not signed by a trusted authority";
    const MISUSED: &str = "is not made for this use";
    let refused = |why: &str| format!("{theirs} refused the certificate of {ours}: it {why}");
    let unfit = |why: &str| format!("the certificate of {theirs} {why}");
    Some(match cause.get_ref()?.downcast_ref()? {
        Error::InvalidCertificate(flaw) => match flaw {
            CertificateError::Expired | CertificateError::ExpiredContext { .. } => {
                unfit("has expired")
            }
            CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => {
                unfit("is not valid yet; check the clocks")
            }
            CertificateError::UnknownIssuer | CertificateError::BadSignature => unfit(FOREIGN),
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
                let names = flaw.to_string().replace(char::is_control, "\u{fffd}");
                unfit(&format!("is for another host name ({names})"))
            }
            CertificateError::InvalidPurpose | CertificateError::InvalidPurposeContext { .. } => {
                unfit(&format!("{MISUSED} ({flaw})"))
            }
            flaw => unfit(&unusable(flaw)),
        },
        Error::AlertReceived(Alert::CertificateExpired) => {
            refused("has expired, or is not valid yet")
        }
        Error::AlertReceived(Alert::UnknownCA | Alert::DecryptError) => refused(FOREIGN),
        Error::AlertReceived(Alert::BadCertificate) => {
            refused("is for another host name, or is malformed")
        }
        Error::AlertReceived(Alert::UnsupportedCertificate) => refused(MISUSED),
        Error::AlertReceived(Alert::CertificateUnknown) => refused("cannot be used"),
        Error::AlertReceived(Alert::CertificateRequired) => {
            format!("{theirs} requires a certificate")
        }
        Error::NoCertificatesPresented => format!("{theirs} has no certificate"),
        cause @ Error::InvalidMessage(_) => format!("{theirs} does not speak TLS ({cause})"),
        cause => format!("TLS with {theirs} failed: {cause}"),
    })
}
