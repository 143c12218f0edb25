use std::{ffi::c_char, str::FromStr};

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::abi::{MAXBQUALSIZE, MAXGTRIDSIZE, XID, XIDDATASIZE};
use crate::model::{Error, Result, TransactionId, invalid};

const NULL_FORMAT: i64 = -1;
const OUR_FORMAT: i64 = i32::from_be_bytes(*b"atmq") as i64;

/// A well-formed XID. Its text form is `FORMAT:GTRID:BQUAL`, the last two in hex.
#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[display("{format}:{}:{}", hex::encode(global), hex::encode(qualifier))]
#[serde(try_from = "String", into = "String")]
pub struct Xid {
    format: i64,
    global: Vec<u8>,
    qualifier: Vec<u8>,
}

impl Xid {
    /// The specification wants a qualifier, but some coordinators leave it empty.
    fn new(format: i64, global: Vec<u8>, qualifier: Vec<u8>) -> Option<Self> {
        let fits = (1..=MAXGTRIDSIZE).contains(&global.len()) && qualifier.len() <= MAXBQUALSIZE;
        (fits && format != NULL_FORMAT).then_some(Self {
            format,
            global,
            qualifier,
        })
    }

    pub fn ours(transaction: TransactionId, qualifier: u64) -> Self {
        Self {
            format: OUR_FORMAT,
            global: transaction.to_bytes().into(),
            qualifier: qualifier.to_be_bytes().into(),
        }
    }

    /// The transaction and qualifier, if some atmiq daemon is this branch's coordinator.
    pub fn as_ours(&self) -> Option<(TransactionId, u64)> {
        let transaction = TransactionId::from_bytes(self.global[..].try_into().ok()?);
        let qualifier = u64::from_be_bytes(self.qualifier[..].try_into().ok()?);
        (self.format == OUR_FORMAT).then_some((transaction, qualifier))
    }

    /// Reads only the bytes that the lengths cover: the rest may be anything.
    pub fn from_c(xid: &XID) -> Option<Self> {
        let bytes = |part: &[c_char]| part.iter().map(|&byte| byte as u8).collect();
        let (global, rest) = (xid.data).split_at_checked(xid.gtrid_length.try_into().ok()?)?;
        let qualifier = rest.get(..xid.bqual_length.try_into().ok()?)?;
        Self::new(xid.formatID, bytes(global), bytes(qualifier))
    }

    pub fn to_c(&self) -> XID {
        let mut bytes = self.global.iter().chain(&self.qualifier);
        XID {
            formatID: self.format,
            gtrid_length: self.global.len() as _,
            bqual_length: self.qualifier.len() as _,
            data: std::array::from_fn(|_| bytes.next().map_or(0, |&byte| byte as c_char)),
        }
    }

    pub const NULL: XID = XID {
        formatID: NULL_FORMAT,
        gtrid_length: 0,
        bqual_length: 0,
        data: [0; XIDDATASIZE],
    };
}

impl FromStr for Xid {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (format, rest) = text.split_once(':')?;
            let (global, qualifier) = rest.split_once(':')?;
            let [global, qualifier] = [global, qualifier].map(hex::decode);
            Self::new(format.parse().ok()?, global.ok()?, qualifier.ok()?)
        };
        parse().ok_or_else(|| invalid("an XID is FORMAT:GTRID:BQUAL"))
    }
}

impl TryFrom<String> for Xid {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Xid> for String {
    fn from(xid: Xid) -> Self {
        xid.to_string()
    }
}
