//! The columns that hold more than they did in format 1, whose tables format 2 keeps. A plain
//! message has the same rows in both.

use std::sync::Arc;

use atmiq_engine::{Labels, Place};
use atmiq_proto::model::{BufferType, Headers};
use base64::{Engine, prelude::BASE64_STANDARD};

use super::{Cell, type_name, type_named};

/// A bare place starts with a flag, and so with 0 or 1.
const WITH_LABELS: u8 = 2;

type Filing = (Option<Place>, Option<Arc<Labels>>);

/// `type` is the type's name, and then any headers after a semicolon, in base64.
pub(super) fn type_cell(buffer_type: BufferType, headers: &Headers) -> Cell<'static> {
    match headers.as_bytes() {
        [] => buffer_type.into(),
        bytes => format!(
            "{};{}",
            type_name(buffer_type),
            BASE64_STANDARD.encode(bytes)
        )
        .into(),
    }
}

pub(super) fn read_type(text: &str) -> Option<(BufferType, Headers)> {
    let Some((name, encoded)) = text.split_once(';') else {
        return Some((type_named(text)?, Headers::default()));
    };
    let headers = Headers::from_bytes(&BASE64_STANDARD.decode(encoded).ok()?);
    Some((type_named(name)?, headers))
}

/// `place` is a place in postcard, or [`WITH_LABELS`], a place if there is one, and labels.
pub(super) fn place_cell(
    place: Option<&Place>,
    labels: Option<&Labels>,
) -> postcard::Result<Cell<'static>> {
    let bytes = match labels {
        Some(labels) => Some(postcard::to_stdvec(&(WITH_LABELS, place, labels))),
        None => place.map(postcard::to_stdvec),
    };
    Ok(bytes.transpose()?.into())
}

pub(super) fn read_place(bytes: Option<&[u8]>) -> postcard::Result<Filing> {
    Ok(match bytes {
        None => (None, None),
        Some([WITH_LABELS, rest @ ..]) => {
            let (place, labels) = postcard::from_bytes(rest)?;
            (place, Some(Arc::new(labels)))
        }
        Some(place) => (Some(postcard::from_bytes(place)?), None),
    })
}
