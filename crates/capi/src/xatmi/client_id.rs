//! What a reader or a service finds in a CLIENTID.

use std::ffi::{c_char, c_long};

use atmiq_client::xatmi::Stamp;
use atmiq_proto::model::Dialect;
use ring::digest::{SHA256, digest};

use crate::pointer;

const LONG_LEN: usize = size_of::<c_long>();

/// `sender` is the daemon's word, so no process can pass for another by its stamp.
pub(super) fn fill(field: &mut [c_char], dialect: Dialect, sender: &str, stamp: Stamp) {
    if dialect.rules().client_id_is_numbers {
        let (numbers, text) = field.split_at_mut(4 * LONG_LEN);
        let hash = digest(&SHA256, sender.as_bytes());
        let [made_at, number] =
            [stamp.made_at as c_long, stamp.number as c_long].map(c_long::to_ne_bytes);
        let parts = [&hash.as_ref()[..2 * LONG_LEN], &made_at, &number];
        pointer::fill(numbers, &parts.concat());
        pointer::fill_text(text, sender);
    } else if stamp.number > 1 {
        let context = format!(",context={}", stamp.number);
        let kept = sender.floor_char_boundary(field.len() - 1 - context.len());
        pointer::fill_text(field, &[&sender[..kept], &context].concat());
    } else {
        pointer::fill_text(field, sender);
    }
}
