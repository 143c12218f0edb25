//! Finding a time in the log of topics.

use atmiq_engine::Mark;
use atmiq_proto::model::{Result, Serial, Timestamp};

/// A binary search over serials, which spares every publish an index on time. `last_by` gives the
/// last entry at or before a serial.
pub(crate) fn position_at(
    time: Timestamp,
    mut last_by: impl FnMut(i64) -> Result<Option<Mark>>,
) -> Result<Serial> {
    let (mut low, mut high, mut found) = (0, i64::MAX - 1, Serial(0));
    let mut probe = high;
    while low <= high {
        match last_by(probe)? {
            Some(mark) if mark.at > time => high = mark.serial.0 - 1,
            mark => (low, found) = (probe + 1, mark.map_or(found, |mark| mark.serial)),
        }
        probe = low + (high - low) / 2;
    }
    Ok(found)
}
