//! A set of bytes of a file.

use std::{collections::BTreeMap, ops::Range};

/// From each start to its end. No two touch.
#[derive(Default)]
pub(super) struct Ranges(BTreeMap<u64, u64>);

impl Ranges {
    /// Gives the range that it has become part of.
    pub fn insert(&mut self, mut range: Range<u64>) -> Range<u64> {
        if let Some((&start, &end)) = self.0.range(..range.start).next_back()
            && end == range.start
        {
            range.start = start;
        }
        range.end = self.0.remove(&range.end).unwrap_or(range.end);
        if !range.is_empty() {
            self.0.insert(range.start, range.end);
        }
        range
    }

    /// Takes from the first range that has `least` bytes, and no more than `most`.
    pub fn take(&mut self, least: u64, most: u64) -> Option<Range<u64>> {
        let found = self.iter().find(|it| it.end - it.start >= least)?;
        let end = found.end.min(found.start + most);
        self.0.remove(&found.start);
        self.insert(end..found.end);
        Some(found.start..end)
    }

    /// Takes at most this much from the end.
    pub fn take_last(&mut self, most: u64) -> Option<Range<u64>> {
        let (first, end) = self.0.pop_last()?;
        let start = first.max(end.saturating_sub(most));
        self.insert(first..start);
        Some(start..end)
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|(&start, &end)| start..end)
    }

    pub fn len(&self) -> u64 {
        self.iter().map(|range| range.end - range.start).sum()
    }
}
