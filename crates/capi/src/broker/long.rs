//! 64-bit values as text.

use super::*;

/// 0 if the text is not a decimal number that fits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awBrokerLongFromString(decimal: *const c_char) -> BrokerLong {
    // SAFETY: by the contract in `pointer`.
    let decimal = unsafe { text(decimal) }.unwrap_or_default();
    decimal.trim().parse().unwrap_or(0)
}

/// Gives `buffer`, which needs room for 21 bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awBrokerLongToString(
    value: BrokerLong,
    buffer: *mut c_char,
) -> *mut c_char {
    if buffer.is_null() {
        return null_mut();
    }
    let decimal = format!("{value}\0");
    // SAFETY: the caller gives room for the longest number.
    unsafe { buffer.copy_from_nonoverlapping(decimal.as_ptr().cast(), decimal.len()) };
    buffer
}
