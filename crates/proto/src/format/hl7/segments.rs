//! Where a message starts and its segments end.

use std::ops::Range;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// How far to look for the CR that ends a header with a bare LF in it.
pub(super) const LONGEST_HEADER: usize = 4096;

/// How many bytes of byte order marks, blank space and NULs come first.
pub(super) fn padding(bytes: &[u8]) -> usize {
    let mut rest = bytes.trim_ascii_start();
    while let Some(after) = rest
        .strip_prefix(BYTE_ORDER_MARK)
        .or(rest.strip_prefix(b"\0"))
    {
        rest = after.trim_ascii_start();
    }
    bytes.len() - rest.len()
}

pub(super) fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

/// What ends the segments of one message. Its header decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ends {
    /// CR or CRLF. A bare LF is data.
    Return,
    /// LF, or a stray CR.
    AnyLineEnd,
}

impl Ends {
    pub fn of(message: &[u8]) -> Self {
        let first_end = message.iter().position(is_line_end);
        let ends_in_newline = match first_end.map(|at| &message[at..]) {
            Some([b'\n', rest @ ..]) => match rest.trim_ascii_start() {
                [a, b, c, after, ..] => {
                    let is_name = |byte: &&u8| byte.is_ascii_uppercase() || byte.is_ascii_digit();
                    let ends_name = Some(after) == message.get(3) || is_line_end(after);
                    ([a, b, c].iter().all(is_name) && ends_name)
                        || !rest.iter().take(LONGEST_HEADER).any(|&byte| byte == b'\r')
                }
                _ => true,
            },
            _ => false,
        };
        match ends_in_newline {
            true => Self::AnyLineEnd,
            false => Self::Return,
        }
    }

    /// The segments of `message`, without their ends.
    pub fn segments(self, message: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let is_end = move |byte: &u8| *byte == b'\r' || (*byte == b'\n' && self != Self::Return);
        let length = message.len() - message.iter().rev().take_while(|b| is_line_end(b)).count();
        let mut next = 0;
        std::iter::from_fn(move || {
            let start = next + message[next..length].iter().position(|b| !is_line_end(b))?;
            let end = message[start..length].iter().position(is_end);
            next = end.map_or(length, |end| start + end);
            Some(start..next)
        })
    }
}
