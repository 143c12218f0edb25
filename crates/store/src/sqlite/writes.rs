//! The writes of the one commit that is under way, and the memory that they use again and again.

use std::{io, sync::Arc};

use crate::{
    Wakeup,
    disk::{Blocks, Disk, Overlap, Write},
};

pub(super) struct Writes {
    disk: Arc<dyn Disk>,
    wakeup: Option<Wakeup>,
    /// Made when it is first wanted, since ending one takes the kernel a while.
    overlap: Option<Option<Box<dyn Overlap>>>,
    is_under_way: bool,
    pub for_frame: Blocks,
    pub for_bodies: Blocks,
}

impl Writes {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self {
            disk,
            wakeup: None,
            overlap: None,
            is_under_way: false,
            for_frame: Blocks::default(),
            for_bodies: Blocks::default(),
        }
    }

    pub fn set_wakeup(&mut self, wakeup: Wakeup) {
        (self.wakeup, self.overlap) = (Some(wakeup), None);
    }

    /// Unless it `overlaps`, the caller is about to wait for them.
    pub fn start(&mut self, frame: Write, bodies: Option<Write>, overlaps: bool) -> io::Result<()> {
        // Two go side by side, so that they take no longer than one.
        let overlaps = overlaps || bodies.is_some();
        let writes: Vec<_> = bodies.into_iter().chain([frame]).collect();
        match overlaps.then(|| self.overlap()).flatten() {
            Some(overlap) => {
                overlap.start(writes);
                self.is_under_way = true;
            }
            None => {
                writes.iter().try_for_each(Write::run)?;
                self.keep(writes);
            }
        }
        Ok(())
    }

    pub fn is_done(&mut self) -> bool {
        !self.is_under_way || self.overlap().is_none_or(|overlap| overlap.is_done())
    }

    /// Returns once they are durable.
    pub fn finish(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.is_under_way)
            && let Some(overlap) = self.overlap()
        {
            let writes = overlap.finish()?;
            self.keep(writes);
        }
        Ok(())
    }

    pub fn free_memory(&mut self) {
        (self.for_frame, self.for_bodies) = Default::default();
    }

    fn overlap(&mut self) -> Option<&mut Box<dyn Overlap>> {
        let make = || {
            let made = self.disk.overlap(self.wakeup.clone());
            let warn = |cause: &_| {
                tracing::warn!(
                    "cannot use Linux AIO, so calls wait for each other's syncs: {cause}"
                )
            };
            made.inspect_err(warn).ok()
        };
        self.overlap.get_or_insert_with(make).as_mut()
    }

    fn keep(&mut self, writes: Vec<Write>) {
        let places = [&mut self.for_frame, &mut self.for_bodies];
        for (place, write) in places.into_iter().zip(writes.into_iter().rev()) {
            *place = write.blocks;
        }
    }
}
