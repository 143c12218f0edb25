//! One run made from pieces of two: joining, updating and projecting buffers.

use std::{borrow::Cow, ops::Range};

use super::{
    FieldId, Result, Ubf,
    layout::{HEADER_LEN, Header, Storage, WORD_LEN, checked_size, shift_offsets},
    run::{Parts, Run, out_of_order},
};

/// Some positions in the first run (0) or the second (1).
type Choice = (usize, Range<usize>);

/// The pieces that the new run is made of, in order, each with the run that it is from.
pub(super) struct Plan {
    pieces: Vec<(usize, Storage, Parts)>,
    /// The length of the new run's values, words and ids.
    lens: [usize; 3],
}

impl Plan {
    /// `choose` is given each id, and its positions in each run.
    fn new(
        runs: [Run; 2],
        choose: impl Fn(FieldId, [Range<usize>; 2]) -> [Choice; 2],
    ) -> Result<Self> {
        let mut stretches: Vec<(Storage, Choice)> = Vec::with_capacity(16);
        let mut reached = [0, 0];
        let rank_of_next = |side: usize, reached: [usize; 2]| match reached[side] {
            at if at < runs[side].count => runs[side].rank(runs[side].code_at(at)),
            _ => u64::MAX,
        };
        while reached != runs.map(|run| run.count) {
            let least = usize::from(rank_of_next(1, reached) < rank_of_next(0, reached));
            let id = runs[least].id_at(reached[least])?;
            let present = [0, 1].map(|side| runs[side].positions_from(reached[side], id.code()));
            reached = [present[0].end, present[1].end];
            for (side, positions) in choose(id, present) {
                match stretches.last_mut() {
                    _ if positions.is_empty() => {}
                    Some((storage, (last_side, last)))
                        if (*storage, *last_side, last.end)
                            == (Storage::of(id), side, positions.start) =>
                    {
                        last.end = positions.end;
                    }
                    _ => stretches.push((Storage::of(id), (side, positions))),
                }
            }
        }
        let (mut pieces, mut lens) = (Vec::with_capacity(stretches.len()), [0; 3]);
        for (storage, (side, positions)) in stretches {
            let parts = runs[side].parts(storage, &positions)?;
            (0..3).for_each(|part| lens[part] += parts[part].len());
            pieces.push((side, storage, parts));
        }
        Ok(Self { pieces, lens })
    }

    /// Each field's occurrences in the first run, then those in the second.
    pub fn concatenation(runs: [Run; 2]) -> Result<Self> {
        Self::new(runs, |_, [first, second]| [(0, first), (1, second)])
    }

    fn header(&self) -> Header {
        let used = HEADER_LEN + self.lens.iter().sum::<usize>();
        Header::new(used, used, self.lens[2] / WORD_LEN)
    }

    /// For runs that were not checked.
    pub fn check_fills(&self, expected: Header) -> Result<()> {
        match self.header().used == expected.used {
            true => Ok(()),
            false => Err(out_of_order()),
        }
    }

    /// A run with no source lies in `memory` itself. This works from the back, so none of that run
    /// may have been left out.
    pub fn write(&self, memory: &mut [u8], sources: [Option<&[u8]>; 2]) {
        let header = self.header();
        let mut end = header.used;
        for part in (0..3).rev() {
            let mut position = header.count;
            for (side, storage, parts) in self.pieces.iter().rev() {
                let (from, start) = (parts[part].clone(), end - parts[part].len());
                let positions = position - parts[2].len() / WORD_LEN..position;
                position = positions.start;
                // The words and ids are in place by the time that the values move.
                if part == 0 && matches!(storage, Storage::Aligned | Storage::Packed) {
                    shift_offsets(memory, header, positions, start.wrapping_sub(from.start));
                }
                match sources[*side] {
                    _ if from.is_empty() => {}
                    Some(source) => memory[start..end].copy_from_slice(&source[from]),
                    None => memory.copy_within(from, start),
                }
                end = start;
            }
        }
    }
}

impl<'a> Ubf<'a> {
    /// A buffer with these occurrences, and those of `source` after them.
    pub fn concatenated(self, source: Ubf) -> Result<Vec<u8>> {
        self.combined(Some(source), Plan::concatenation)
    }

    /// A buffer in which `source` overwrites the occurrences that it has too, and adds its others.
    pub fn updated(self, source: Ubf) -> Result<Vec<u8>> {
        self.combined(Some(source), |runs| {
            Plan::new(runs, |_, [old, new]| {
                let kept = old.start + new.len()..old.end;
                [(1, new), (0, kept)]
            })
        })
    }

    /// A buffer with some of these fields.
    pub fn projected(self, keep: impl Fn(FieldId) -> bool) -> Result<Vec<u8>> {
        self.combined(None, |runs| {
            Plan::new(runs, |id, [present, none]| {
                [(0, if keep(id) { present } else { 0..0 }), (1, none)]
            })
        })
    }

    fn combined(
        self,
        other: Option<Ubf>,
        plan: impl FnOnce([Run; 2]) -> Result<Plan>,
    ) -> Result<Vec<u8>> {
        let first = self.checked_run()?;
        let second = other.map(Ubf::checked_run).transpose()?;
        let [first_run, no_run] = Ubf::open(&first)?.runs();
        let plan = plan(match &second {
            Some(second) => [first_run, Ubf::open(second)?.runs()[0]],
            None => [first_run, no_run],
        })?;
        let mut memory = vec![0; checked_size(plan.header().used)?];
        plan.header().write(&mut memory);
        plan.write(&mut memory, [Some(&first), second.as_deref()]);
        Ok(memory)
    }

    /// Its bytes as one run of the present version.
    fn checked_run(self) -> Result<Cow<'a, [u8]>> {
        if self.header.is_old() {
            return Ok(self.upgraded()?.into());
        }
        self.check()?;
        Ok(match self.header.is_one_run() {
            true => self.bytes.into(),
            false => self.try_compact()?.into(),
        })
    }
}
