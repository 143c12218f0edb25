//! Whether an authority of `sslrootcert` vouches for the database's certificate.

use std::{path::Path, time::SystemTime};

use atmiq_proto::net::tls::{self, Lifetime};
use rustls::{
    RootCertStore,
    pki_types::{
        CertificateDer, CertificateRevocationListDer, SignatureVerificationAlgorithm,
        SubjectPublicKeyInfoDer, UnixTime, pem::PemObject,
    },
};
use webpki::{
    CertRevocationList, EndEntityCert, Error, ExpirationPolicy, KeyUsage, OwnedCertRevocationList,
    RawPublicKeyEntity, RevocationOptionsBuilder,
};
use x509_cert::{
    Certificate,
    der::{self, AnyRef, Decode, Encode, Tag, oid::db::rfc5280::ID_KP_SERVER_AUTH},
    ext::pkix::{ExtendedKeyUsage, NameConstraints},
};

type Algorithms<'a> = &'a [&'a dyn SignatureVerificationAlgorithm];

#[derive(Debug)]
pub(super) struct Trust {
    roots: RootCertStore,
    /// The file's other certificates, which are trusted only as far as a root vouches for them.
    links: Vec<CertificateDer<'static>>,
    revocations: Vec<CertRevocationList<'static>>,
    /// What to call the roots.
    name: String,
}

pub(super) struct Issuer {
    /// Whether it, or one above it, may vouch for some names only.
    pub limits_names: bool,
}

impl Trust {
    /// With no file of `authorities`, it trusts the system's.
    pub fn load(authorities: Option<&Path>, revocations: Option<&Path>) -> Result<Self, String> {
        let revocations = revocations.map(read_revocations).transpose()?;
        let mut trust = Self {
            roots: RootCertStore::empty(),
            links: Vec::new(),
            revocations: revocations.unwrap_or_default(),
            name: "an authority of the system; name its own in sslrootcert".to_owned(),
        };
        let Some(file) = authorities else {
            trust.roots = tls::system_authorities();
            return Ok(trust);
        };
        let (roots, links): (Vec<_>, _) = tls::certificates(file)?.into_iter().partition(is_root);
        trust.roots.add_parsable_certificates(roots);
        trust.links = links;
        trust.name = format!("a root authority in {} that is valid now", file.display());
        Ok(trust)
    }

    /// An error says what is wrong with `own`.
    pub fn verify(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        now: UnixTime,
        algorithms: Algorithms,
    ) -> Result<Issuer, String> {
        match self.follow_chain(own, chain, now, algorithms) {
            Ok(issuer) => Ok(issuer),
            // PostgreSQL's manual has openssl make both kinds.
            Err(Error::UnsupportedCertVersion | Error::CaUsedAsEndEntity) => {
                self.verify_directly(own, algorithms)
            }
            Err(flaw) => Err(self.explain(flaw)),
        }
    }

    fn follow_chain(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        now: UnixTime,
        algorithms: Algorithms,
    ) -> Result<Issuer, Error> {
        let lists: Vec<_> = self.revocations.iter().collect();
        let revocations = RevocationOptionsBuilder::new(&lists).ok();
        let revocations =
            revocations.map(|it| it.with_expiration_policy(ExpirationPolicy::Enforce));
        let (own, chain) = (EndEntityCert::try_from(own)?, [chain, &self.links].concat());
        let path = own.verify_for_usage(
            algorithms,
            &self.roots.roots,
            &chain,
            now,
            KeyUsage::server_auth(),
            revocations.map(RevocationOptionsBuilder::build),
            None,
        )?;
        let is_free = |link: &[u8]| {
            let limits = Certificate::from_der(link).map(|it| it.tbs_certificate.get());
            matches!(limits, Ok(Ok(None::<(bool, NameConstraints)>)))
        };
        Ok(Issuer {
            limits_names: path.anchor().name_constraints.is_some()
                || !(path.intermediate_certificates()).all(|link| is_free(&link.der())),
        })
    }

    /// For what webpki does not take as a server's: a version 1 certificate, or an authority's.
    fn verify_directly(&self, own: &[u8], algorithms: Algorithms) -> Result<Issuer, String> {
        const KINDS: &str = "is X.509 version 1 or has CA:TRUE";
        let malformed = |_: der::Error| "is malformed".to_owned();
        let certificate = Certificate::from_der(own).map_err(malformed)?;
        let facts = &certificate.tbs_certificate;
        let signed = facts.to_der().map_err(malformed)?;
        let issuer = facts.issuer.to_der().map_err(malformed)?;
        let whole = |inside: &[u8]| AnyRef::new(Tag::Sequence, inside)?.to_der();
        let signature = certificate.signature.raw_bytes();
        let is_vouched_for = self.roots.roots.iter().any(|root| {
            root.name_constraints.is_none()
                && whole(&root.subject).is_ok_and(|subject| subject == issuer)
                && whole(&root.subject_public_key_info)
                    .is_ok_and(|key| is_signed(&signed, signature, &key.into(), algorithms))
        });
        let uses = facts.get::<ExtendedKeyUsage>().map_err(malformed)?;
        if !is_vouched_for {
            Err(format!(
                "{KINDS}, so unlike with libpq it must be signed directly by {}",
                self.name
            ))
        } else if !self.revocations.is_empty() {
            Err(format!("{KINDS}, so unlike libpq atmiq cannot use sslcrl"))
        } else if uses.is_some_and(|(_, uses)| !uses.0.contains(&ID_KP_SERVER_AUTH)) {
            Err("is not made for a server".to_owned())
        } else {
            let lifetime = Lifetime::of(own).ok_or("is malformed")?;
            lifetime.check(SystemTime::now())?;
            Ok(Issuer {
                limits_names: false,
            })
        }
    }

    fn explain(&self, flaw: Error) -> String {
        match flaw {
            Error::UnknownIssuer | Error::InvalidSignatureForPublicKey => {
                format!("is not signed by {}", self.name)
            }
            Error::CertExpired { .. } => "has expired, or its authority's has".to_owned(),
            Error::CertNotValidYet { .. } => "is not valid yet; check the clocks".to_owned(),
            Error::CertRevoked => "has been revoked".to_owned(),
            Error::UnknownRevocationStatus => "has an authority with no list in sslcrl".to_owned(),
            Error::CrlExpired { .. } => "cannot be checked, as sslcrl is out of date".to_owned(),
            Error::RequiredEkuNotFoundContext(_) => "is not made for a server".to_owned(),
            Error::UnsupportedSignatureAlgorithmContext(_) => {
                "is signed in a way that atmiq, unlike libpq, does not support".to_owned()
            }
            flaw => format!("cannot be used: {flaw}"),
        }
    }
}

/// As in OpenSSL, a chain ends only at a certificate that is its own issuer, and is valid.
fn is_root(certificate: &CertificateDer) -> bool {
    let is_link = Certificate::from_der(certificate)
        .is_ok_and(|it| it.tbs_certificate.issuer != it.tbs_certificate.subject);
    !is_link && Lifetime::of(certificate).is_some_and(|it| it.check(SystemTime::now()).is_ok())
}

fn read_revocations(file: &Path) -> Result<Vec<CertRevocationList<'static>>, String> {
    let text = tls::read(file)?;
    let lists = CertificateRevocationListDer::pem_slice_iter(&text)
        .map(|list| Some(OwnedCertRevocationList::from_der(&list.ok()?).ok()?.into()));
    let lists = lists.collect::<Option<Vec<_>>>();
    lists.filter(|lists| !lists.is_empty()).ok_or_else(|| {
        format!(
            "{} must hold revocation lists in PEM form, and unlike with libpq of version 2",
            file.display()
        )
    })
}

pub(super) fn is_signed(
    message: &[u8],
    signature: &[u8],
    key: &SubjectPublicKeyInfoDer,
    algorithms: Algorithms,
) -> bool {
    RawPublicKeyEntity::try_from(key).is_ok_and(|key| {
        (algorithms.iter()).any(|&it| key.verify_signature(it, message, signature).is_ok())
    })
}
