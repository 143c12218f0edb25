//! A list of serials that is short if they follow each other, as a backlog's mostly do.

use atmiq_proto::model::Serial;

/// How far a run starts from the end of the one before, and its length. Small numbers make short
/// records.
pub type Run = (i64, u32);

#[derive(Default)]
pub(super) struct Runs {
    pub all: Vec<Run>,
    /// The serial that would lengthen the last.
    end: i64,
}

impl Extend<Serial> for Runs {
    fn extend<I: IntoIterator<Item = Serial>>(&mut self, serials: I) {
        for Serial(serial) in serials {
            match self.all.last_mut() {
                Some((_, len)) if serial == self.end => *len += 1,
                _ => self.all.push((serial - self.end, 1)),
            }
            self.end = serial + 1;
        }
    }
}

pub(super) fn serials_in(runs: &[Run]) -> impl Iterator<Item = Serial> {
    let ranges = runs.iter().scan(0, |end, &(gap, len)| {
        let start = *end + gap;
        *end = start + i64::from(len);
        Some(start..*end)
    });
    ranges.flatten().map(Serial)
}

#[test]
fn runs_give_back_their_serials_in_any_order() {
    let serials = [7, 8, 9, 20, 3, 4, 21].map(Serial);
    let mut runs = Runs::default();
    runs.extend(serials);
    assert_eq!(runs.all, [(7, 3), (10, 1), (-18, 2), (16, 1)]);
    assert!(serials_in(&runs.all).eq(serials));
}
