//! What a certificate says of itself.

use std::{path::Path, time::SystemTime};

use x509_cert::{
    Certificate,
    der::{AnyRef, Decode, Tag, Tagged, asn1::ObjectIdentifier},
    ext::pkix::{SubjectAltName, name::GeneralName},
    time::Validity,
};

use crate::model::rfc3339;

/// When a certificate may be used.
#[derive(Clone, Copy, Debug)]
pub struct Lifetime {
    pub from: SystemTime,
    pub until: SystemTime,
}

impl Lifetime {
    /// It reads no other field, so that none that is merely unusual hides the dates.
    pub fn of(certificate: &[u8]) -> Option<Self> {
        let parts = Vec::<AnyRef>::from_der(certificate).ok()?;
        let fields: Vec<AnyRef> = parts.first()?.decode_as().ok()?;
        let dates: Validity = fields.iter().find_map(|field| field.decode_as().ok())?;
        Some(Self {
            from: dates.not_before.to_system_time(),
            until: dates.not_after.to_system_time(),
        })
    }

    /// When all the certificates in `file` may be used, since a peer needs the whole chain.
    pub fn of_file(file: &Path) -> Result<Self, String> {
        let chain = super::certificates(file)?;
        let each = chain.iter().filter_map(|it| Self::of(it));
        let all = each.reduce(|one, other| Self {
            from: one.from.max(other.from),
            until: one.until.min(other.until),
        });
        let file = file.display();
        all.ok_or_else(|| format!("{file} has no certificate whose dates can be read"))
    }

    /// An error follows the certificate's name in a sentence.
    pub fn check(self, now: SystemTime) -> Result<(), String> {
        if now > self.until {
            Err(format!("expired at {}", rfc3339(self.until, 0)))
        } else if now < self.from {
            let from = rfc3339(self.from, 0);
            Err(format!("is not valid until {from}"))
        } else {
            Ok(())
        }
    }
}

/// The entries of a certificate's `subjectAltName`.
pub fn alternative_names(certificate: &[u8]) -> Vec<GeneralName> {
    let found = Certificate::from_der(certificate);
    let found = found.and_then(|it| it.tbs_certificate.get::<SubjectAltName>());
    (found.ok().flatten()).map_or(Vec::new(), |(_, names)| names.0)
}

/// The common name of a certificate's subject.
pub fn common_name(certificate: &[u8]) -> Option<String> {
    const COMMON_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.3");
    let certificate = Certificate::from_der(certificate).ok()?;
    let parts = certificate.tbs_certificate.subject.0.iter();
    let mut names = parts
        .flat_map(|part| part.0.iter())
        .filter(|attribute| attribute.oid == COMMON_NAME);
    // Of two, an authority may have vouched for only one.
    let (Some(name), None) = (names.next(), names.next()) else {
        return None;
    };
    let is_text = matches!(
        name.value.tag(),
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::TeletexString
    );
    let text = String::from_utf8(name.value.value().to_vec());
    text.ok().filter(|_| is_text)
}
