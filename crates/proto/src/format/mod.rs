//! The formats of bodies, of filters on them, and of the text files that users write.

pub mod event;
pub mod expression;
pub mod hl7;
pub mod record;
pub mod text;

pub mod ubf;

/// A line for each 16 bytes: their offset, in hexadecimal, and as text.
pub fn hex_dump(bytes: &[u8]) -> String {
    let layout = pretty_hex::HexConfig {
        title: false,
        group: 0,
        ..Default::default()
    };
    pretty_hex::config_hex(&bytes, layout)
}
