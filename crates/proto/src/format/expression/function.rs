//! The functions of filters. Only ASCII letters have case.

use super::tree::{Function, Scalar};

impl Function {
    pub(super) fn apply(self, left: &Scalar, right: &Scalar) -> Scalar<'static> {
        let (Some(left), Some(right)) = (left.text(), right.text()) else {
            return Scalar::Null;
        };
        match self {
            Self::Position => position(&left, &right),
            Self::PositionIgnoringCase => {
                position(&left.to_ascii_lowercase(), &right.to_ascii_lowercase())
            }
            Self::EqualIgnoringCase => left.eq_ignore_ascii_case(&right).into(),
        }
    }
}

/// In bytes from 1, or 0 if the part is absent.
fn position(whole: &[u8], part: &[u8]) -> Scalar<'static> {
    // A character for each byte, because only `str` has a search that takes linear time.
    let [whole, part] =
        [whole, part].map(|bytes| bytes.iter().copied().map(char::from).collect::<String>());
    let found = whole.find(&part).map(|at| whole[..at].chars().count() + 1);
    Scalar::Integer(found.unwrap_or(0) as i128)
}
