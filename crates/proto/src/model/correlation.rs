use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    str::FromStr,
    sync::Arc,
};

use bytes::Bytes;
use serde::{Deserialize, Serialize, Serializer};

use super::{Error, Result, invalid, name::short_form};

/// What a `TPQCTL` holds.
const SHORT_LEN: usize = 32;

/// A label of up to 255 bytes, which the sender chooses and a reader can select by.
///
/// One of up to 32 bytes equals itself padded with zero bytes, as `strncpy` into `TPQCTL.corrid`
/// leaves it. A longer one equals its [short form](Self::short_form).
#[derive(Clone, Deserialize)]
#[serde(try_from = "Bytes")]
pub struct CorrelationId(Form);

#[derive(Clone)]
enum Form {
    /// Its length, and its bytes padded.
    Short(u8, [u8; SHORT_LEN]),
    Long(Arc<([u8; SHORT_LEN], Box<[u8]>)>),
}

impl CorrelationId {
    /// The longest, in bytes.
    pub const MAX_LEN: usize = 255;

    /// Fails if it is too long.
    pub fn new(bytes: &[u8]) -> Result<Self> {
        let (mut short, len) = ([0; SHORT_LEN], bytes.len());
        if len > Self::MAX_LEN {
            return Err(invalid(format!(
                "a correlation id has at most {} bytes; this one has {len}",
                Self::MAX_LEN
            )));
        }
        if let Some(start) = short.get_mut(..len) {
            start.copy_from_slice(bytes);
            return Ok(Self(Form::Short(len as u8, short)));
        }
        // It ends with a NUL, for programs that copy it as a string.
        short[..SHORT_LEN - 1].copy_from_slice(short_form(bytes, SHORT_LEN - 1).as_bytes());
        Ok(Self(Form::Long(Arc::new((short, bytes.into())))))
    }

    /// As its sender gave it.
    pub fn as_bytes(&self) -> &[u8] {
        match &self.0 {
            Form::Short(len, bytes) => &bytes[..usize::from(*len)],
            Form::Long(long) => &long.1,
        }
    }

    /// What a C program sees in `corrid`: the id padded with zero bytes, or a digest of a long one.
    pub fn short_form(&self) -> &[u8; SHORT_LEN] {
        match &self.0 {
            Form::Short(_, bytes) => bytes,
            Form::Long(long) => &long.0,
        }
    }

    #[doc(hidden)]
    pub fn is_long(&self) -> bool {
        matches!(self.0, Form::Long(_))
    }

    /// Without the zero bytes that may pad it.
    #[doc(hidden)]
    pub fn unpadded(&self) -> &[u8] {
        let mut bytes = self.as_bytes();
        while let [rest @ .., 0] = bytes
            && !self.is_long()
        {
            bytes = rest;
        }
        bytes
    }
}

impl From<[u8; SHORT_LEN]> for CorrelationId {
    fn from(bytes: [u8; SHORT_LEN]) -> Self {
        Self(Form::Short(SHORT_LEN as u8, bytes))
    }
}

impl TryFrom<Bytes> for CorrelationId {
    type Error = Error;

    fn try_from(bytes: Bytes) -> Result<Self> {
        Self::new(&bytes)
    }
}

impl FromStr for CorrelationId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::new(text.as_bytes())
    }
}

impl Serialize for CorrelationId {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        to.serialize_bytes(self.as_bytes())
    }
}

impl fmt::Debug for CorrelationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CorrelationId(\"{}\")", self.unpadded().escape_ascii())
    }
}

impl PartialEq for CorrelationId {
    fn eq(&self, other: &Self) -> bool {
        self.short_form() == other.short_form()
    }
}

impl Eq for CorrelationId {}

impl Ord for CorrelationId {
    fn cmp(&self, other: &Self) -> Ordering {
        self.short_form().cmp(other.short_form())
    }
}

impl PartialOrd for CorrelationId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for CorrelationId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.short_form().hash(state);
    }
}

#[test]
fn an_id_keeps_its_bytes_and_equals_what_a_c_program_makes_of_it() {
    let long = [7; CorrelationId::MAX_LEN];
    for bytes in [&b""[..], b"ends in\0", &[1; 32], &[1; 33], &long] {
        let id = CorrelationId::new(bytes).unwrap();
        assert_eq!(id.as_bytes(), bytes);
        assert_eq!(CorrelationId::from(*id.short_form()), id);
    }
    assert_ne!(CorrelationId::new(&long), CorrelationId::new(&long[1..]));
    assert!(CorrelationId::new(&[7; 256]).is_err());
}
