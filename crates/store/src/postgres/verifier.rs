//! Checks the database's certificate as far as libpq would.

use std::{net::IpAddr, path::Path};

use atmiq_engine::config::{SslMode, StoreHost, StoreTls};
use atmiq_proto::net::tls::{alternative_names, common_name, provider};
use rustls::{
    DigitallySignedStruct, Error, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime},
};
use webpki::EndEntityCert;
use x509_cert::{
    Certificate,
    der::{Decode, Encode},
    ext::pkix::name::GeneralName,
};

use super::trust::{Trust, is_signed};

#[derive(Debug)]
pub(super) struct Verifier {
    trust: Option<Trust>,
    /// The host that the certificate must name.
    host: Option<String>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(tls: &StoreTls, host: &StoreHost) -> Result<Self, String> {
        let trust = |authorities: Option<&Path>| Trust::load(authorities, tls.revocations.path());
        Ok(Self {
            trust: match (tls.authorities.path(), host.mode) {
                (Some(file), _) => Some(trust(Some(file))?),
                (None, SslMode::VerifyFull) => Some(trust(None)?),
                (None, SslMode::VerifyCa) => {
                    return Err("verify-ca needs sslrootcert, or ~/.postgresql/root.crt".to_owned());
                }
                (None, _) => None,
            },
            host: (host.mode == SslMode::VerifyFull).then(|| host.name.clone()),
            algorithms: provider().signature_verification_algorithms,
        })
    }
}

/// Of a certificate of any version.
pub(super) fn public_key(of: &CertificateDer) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    if let Ok(certificate) = EndEntityCert::try_from(of) {
        return Ok(certificate.subject_public_key_info());
    }
    let key = Certificate::from_der(of);
    let key = key.and_then(|it| it.tbs_certificate.subject_public_key_info.to_der());
    key.map(Into::into).map_err(|_| unfit("is malformed"))
}

fn unfit(why: &str) -> Error {
    Error::General(format!("the server's certificate {why}"))
}

/// The common name counts only where no alternative name is of the host's kind.
fn check_name(own: &[u8], host: &str, may_use_common_name: bool) -> Result<(), String> {
    let address = host.parse::<IpAddr>().ok();
    let (mut names, mut has_hosts_kind) = (Vec::new(), false);
    for name in alternative_names(own) {
        has_hosts_kind |= match name {
            GeneralName::DnsName(name) => {
                names.push(name.to_string());
                address.is_none()
            }
            GeneralName::IpAddress(bytes) => {
                let v4 = <[u8; 4]>::try_from(bytes.as_bytes()).map(IpAddr::from);
                let any = v4.or_else(|_| <[u8; 16]>::try_from(bytes.as_bytes()).map(IpAddr::from));
                names.extend(any.map(|address| address.to_string()));
                address.is_some()
            }
            _ => false,
        };
    }
    names.extend(common_name(own).filter(|_| may_use_common_name && !has_hosts_kind));
    let is_host = |name: &String| match (address, name.strip_prefix("*.")) {
        (Some(address), _) => name.parse() == Ok(address),
        (None, Some(domain)) => (host.split_once('.'))
            .is_some_and(|(_, rest)| !rest.is_empty() && rest.eq_ignore_ascii_case(domain)),
        (None, None) => name.eq_ignore_ascii_case(host),
    };
    match names.iter().any(is_host) {
        true => Ok(()),
        false if names.is_empty() => Err(format!("lacks {host} in its subjectAltName")),
        false => Err(format!("is for {names:?}, not for {host}")),
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(trust) = &self.trust {
            let issuer = trust.verify(own, chain, now, self.algorithms.all);
            let issuer = issuer.map_err(|why| unfit(&why))?;
            if let Some(host) = &self.host {
                // An authority's limits are checked against alternative names alone.
                check_name(own, host, !issuer.limits_names).map_err(|why| unfit(&why))?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let mut schemes = self.algorithms.mapping.iter();
        let scheme = schemes.find(|(scheme, _)| *scheme == signed.scheme);
        let (key, algorithms) = (public_key(certificate)?, scheme.map_or(&[][..], |it| it.1));
        match is_signed(message, signed.signature(), &key, algorithms) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(unfit("did not sign the handshake")),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
