use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::{Error, Result, invalid};

/// Random bytes that tell one store from every other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StoreId(pub [u8; 16]);

/// A number that a store hands out once only: its epoch, then a counter within the epoch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Serial(pub i64);

impl Serial {
    pub fn first_of(epoch: u32) -> Self {
        Self(i64::from(epoch) << 32)
    }

    pub fn epoch(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

fn join<const N: usize>(store: StoreId, serial: Serial) -> [u8; N] {
    let mut bytes = [0; N];
    bytes[..16].copy_from_slice(&store.0);
    bytes[16..24].copy_from_slice(&serial.0.to_be_bytes());
    bytes
}

fn split(bytes: &[u8]) -> (StoreId, Serial) {
    let store = StoreId(std::array::from_fn(|i| bytes[i]));
    let serial = i64::from_be_bytes(std::array::from_fn(|i| bytes[16 + i]));
    (store, Serial(serial))
}

pub(super) fn parse_hex<const N: usize>(text: &str, what: &str) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    let decoded = hex::decode_to_slice(text, &mut bytes).map(|()| bytes);
    decoded.map_err(|_| invalid(format!("{what} is {} hex digits", 2 * N)))
}

/// Identifies a message for good: no store ever gives the same id twice. Its text form is hex.
#[derive(
    Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[display("{}", hex::encode(_0))]
pub struct MessageId(pub [u8; 32]);

impl MessageId {
    #[doc(hidden)]
    pub fn new(store: StoreId, serial: Serial) -> Self {
        Self(join(store, serial))
    }

    /// The message's serial, if `store` gave out this id.
    #[doc(hidden)]
    pub fn serial_in(self, store: StoreId) -> Option<Serial> {
        let (_, serial) = split(&self.0);
        (self == Self::new(store, serial)).then_some(serial)
    }
}

impl FromStr for MessageId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_hex(text, "a message id").map(Self)
    }
}

/// Identifies a transaction for good. Its text form is hex.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[display("{}", hex::encode(self.to_bytes()))]
pub struct TransactionId {
    #[doc(hidden)]
    pub store: StoreId,
    #[doc(hidden)]
    pub serial: Serial,
}

impl TransactionId {
    #[doc(hidden)]
    pub fn to_bytes(self) -> [u8; 24] {
        join(self.store, self.serial)
    }

    #[doc(hidden)]
    pub fn from_bytes(bytes: [u8; 24]) -> Self {
        let (store, serial) = split(&bytes);
        Self { store, serial }
    }
}

impl FromStr for TransactionId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_hex(text, "a transaction id").map(Self::from_bytes)
    }
}
