//! The record that an entry replaced, as a patch to the entry's own data. After a delta the two are
//! nearly the same, and so are stored once.
//!
//! A patch is a run of pieces. Each has three numbers of 4 bytes, lowest first: how many bytes of
//! the data to skip, how many to copy, and how many of its own follow.

use std::ops::Range;

/// In place of the record's buffer type and headers, which are the entry's.
pub(super) const TYPE_NAME: &str = "PATCH";

/// Anything shorter is not worth the search.
const LEAST_LEN: usize = 512;

/// These bound the search, whatever the length: the bytes between the first change and the last
/// are halved so often, at an anchor that may have moved so far.
const HALVINGS: u32 = 6;
const ANCHOR_LEN: usize = 32;
const MOST_MOVED: usize = 4096;

/// How many bytes are compared at once.
const STRIDE: usize = 256;

/// `None` unless it would save half.
pub(super) fn make(data: &[u8], old: &[u8]) -> Option<Vec<u8>> {
    if old.len() < LEAST_LEN {
        return None;
    }
    let mut runs = Vec::new();
    find_runs(data, old, (0, 0), HALVINGS, &mut runs);
    if runs.iter().map(|(run, _)| run.len()).sum::<usize>() < old.len() / 2 {
        return None;
    }
    let (mut patch, mut read) = (Vec::new(), 0);
    for (index, (run, start)) in runs.iter().enumerate() {
        let next = runs.get(index + 1).map_or(old.len(), |&(_, next)| next);
        let own = &old[start + run.len()..next];
        for number in [run.start - read, run.len(), own.len()] {
            patch.extend(u32::try_from(number).ok()?.to_le_bytes());
        }
        patch.extend(own);
        read = run.end;
    }
    Some(patch)
}

/// `None` if it is not a patch to this data.
pub(super) fn apply(mut data: &[u8], mut patch: &[u8]) -> Option<Vec<u8>> {
    let mut old = Vec::with_capacity(data.len() + patch.len());
    while !patch.is_empty() {
        let mut number =
            || Some(u32::from_le_bytes(patch.split_off(..4)?.try_into().ok()?) as usize);
        let (skipped, copied, own) = (number()?, number()?, number()?);
        data.split_off(..skipped)?;
        old.extend(data.split_off(..copied)?);
        old.extend(patch.split_off(..own)?);
    }
    old.shrink_to_fit();
    Some(old)
}

/// Adds, in order, ranges of the data that `old` has too, each with where it starts there. `at`
/// is where these two slices start. The first range is at that place, though it may be empty.
fn find_runs(
    data: &[u8],
    old: &[u8],
    at: (usize, usize),
    halvings: u32,
    runs: &mut Vec<(Range<usize>, usize)>,
) {
    let head = shared_len(data.chunks(STRIDE), old.chunks(STRIDE), |it| it.iter());
    runs.push((at.0..at.0 + head, at.1));
    let (data, old, at) = (&data[head..], &old[head..], (at.0 + head, at.1 + head));
    let tail = shared_len(data.rchunks(STRIDE), old.rchunks(STRIDE), |it| {
        it.iter().rev()
    });
    let (data, old) = (&data[..data.len() - tail], &old[..old.len() - tail]);
    if halvings > 0
        && let Some((cut, half)) = find_anchor(data, old)
    {
        let middle = (at.0 + cut, at.1 + half);
        find_runs(&data[..cut], &old[..half], at, halvings - 1, runs);
        find_runs(&data[cut..], &old[half..], middle, halvings - 1, runs);
    }
    if tail > 0 {
        let start = at.0 + data.len();
        runs.push((start..start + tail, at.1 + old.len()));
    }
}

/// Where the data has what is in the middle of `old`, and that middle.
fn find_anchor(data: &[u8], old: &[u8]) -> Option<(usize, usize)> {
    let half = old.len() / 2;
    let anchor = old.get(half..half + ANCHOR_LEN)?;
    let reach = (data.len().abs_diff(old.len()) + ANCHOR_LEN).min(MOST_MOVED);
    let mut places = (0..=reach).flat_map(|moved| [half.checked_sub(moved), Some(half + moved)]);
    let has_anchor = |&place: &usize| data.get(place..place + ANCHOR_LEN) == Some(anchor);
    Some((places.find_map(|place| place.filter(has_anchor))?, half))
}

/// How many bytes agree before the first that does not.
fn shared_len<'a, Bytes: Iterator<Item = &'a u8>>(
    ours: impl Iterator<Item = &'a [u8]>,
    theirs: impl Iterator<Item = &'a [u8]>,
    bytes_of: impl Fn(&'a [u8]) -> Bytes,
) -> usize {
    let mut len = 0;
    for (ours, theirs) in ours.zip(theirs) {
        if ours != theirs {
            let pairs = bytes_of(ours).zip(bytes_of(theirs));
            return len + pairs.take_while(|(a, b)| a == b).count();
        }
        len += ours.len();
    }
    len
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_gives_the_record_back_and_is_as_small_as_the_changes() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..300 {
            let last_letter = rng.choice([0, 1, 255]).unwrap();
            let old: Vec<_> = (0..rng.usize(20_000..40_000))
                .map(|_| rng.u8(..=last_letter))
                .collect();
            let mut data = old.clone();
            for _ in 0..rng.u8(..5) {
                let last = data.len() - 20;
                let anywhere = rng.usize(..last);
                let start = rng.choice([0, anywhere, anywhere, last]).unwrap();
                data.splice(start..start + rng.usize(..=20), vec![7; rng.usize(..20)]);
            }
            let patch = make(&data, &old).unwrap();
            assert!(patch.len() < 2000, "{}", patch.len());
            assert!(apply(&data, &patch) == Some(old));
        }
    }

    #[test]
    fn another_record_has_no_patch_and_a_wrong_patch_gives_nothing() {
        assert_eq!(make(&[1; 5000], &[2; 5000]), None);
        assert_eq!(make(&[], &[2; 5000]), None);
        let patch = make(&[1; 5000], &[1; 5001]).unwrap();
        assert_eq!(apply(&[1; 4999], &patch), None);
        assert_eq!(apply(&[1; 5000], &patch[..patch.len() - 1]), None);
    }
}
