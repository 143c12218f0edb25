//! Lets a decoded body keep the memory that it was decoded from, in place of a copy.
//!
//! Serde hands a field no context, so the source is known to it through the thread.

use std::cell::Cell;

use bytes::Bytes;
use serde::{Deserialize, Deserializer};

/// A body keeps all of its source alive, so the rest may be only this small a part of it.
const MOST_WASTED: usize = 16;

thread_local! {
    static SOURCE: Cell<Option<Bytes>> = const { Cell::new(None) };
}

/// While the thread is ending, nothing is shared.
fn swap_source(source: Option<Bytes>) -> Option<Bytes> {
    SOURCE.try_with(|cell| cell.replace(source)).ok()?
}

/// Runs `decode`, which must borrow from `source` alone.
pub(crate) fn sharing<T>(source: &Bytes, decode: impl FnOnce() -> T) -> T {
    swap_source(Some(source.clone()));
    let value = decode();
    swap_source(None);
    value
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Bytes, D::Error> {
    let Some(source) = swap_source(None) else {
        return Bytes::deserialize(from);
    };
    let body = <&[u8]>::deserialize(from)?;
    let body = match body.len() >= source.len() - source.len() / MOST_WASTED {
        true => source.slice_ref(body),
        false => Bytes::copy_from_slice(body),
    };
    swap_source(Some(source));
    Ok(body)
}
