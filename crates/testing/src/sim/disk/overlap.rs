//! Overlapped writes, which reach the disk in any order and at a moment that the seed chooses.

use std::io;

use atmiq_store::disk::{Overlap, Write};

use crate::sim::one_in;

#[derive(Default)]
pub(super) struct LateWrites {
    writes: Vec<Write>,
    /// The places in `writes` of those that have yet to be made.
    waiting: Vec<usize>,
    failure: Option<io::Error>,
}

impl LateWrites {
    fn run_while(&mut self, goes_on: impl Fn() -> bool) {
        while goes_on()
            && let Some(index) = self.waiting.pop()
        {
            self.failure = self.writes[index].run().err().or(self.failure.take());
        }
    }
}

impl Overlap for LateWrites {
    fn start(&mut self, writes: Vec<Write>) {
        assert!(self.writes.is_empty(), "two commits are under way");
        (self.waiting, self.writes) = ((0..writes.len()).collect(), writes);
        fastrand::shuffle(&mut self.waiting);
        self.run_while(|| one_in(4));
    }

    fn is_done(&mut self) -> bool {
        let was_done = self.waiting.is_empty();
        self.run_while(|| one_in(3));
        was_done
    }

    fn finish(&mut self) -> io::Result<Vec<Write>> {
        self.run_while(|| true);
        let writes = std::mem::take(&mut self.writes);
        self.failure.take().map_or(Ok(writes), Err)
    }
}

impl Drop for LateWrites {
    fn drop(&mut self) {
        self.run_while(|| !std::thread::panicking());
    }
}
