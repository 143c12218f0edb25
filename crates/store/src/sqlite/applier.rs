//! Brings the database up to date with the journal, on a thread of its own.
//!
//! A backlog may go in as several transactions. Only the last notes that the journal has been
//! applied, so after a crash it is all applied again, which does no harm.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use atmiq_engine::Change;
use atmiq_proto::model::Serial;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::{
    backlog::Backlog,
    journal::Position,
    links,
    write::{self, Writer},
};
use crate::{Result, StoreError, Wakeup, disk::Worker};

/// Between two looks at how much has been written.
const CHANGES_PER_STEP: usize = 64;

/// A trim of more entries than this is cut up, so that each part fits the log of a full disk.
const ENTRIES_PER_TRIM: usize = 64;

pub(super) struct Task {
    pub backlog: Arc<Backlog>,
    /// Of its last frame.
    pub position: Position,
    /// A frame through which the journal is not needed, since the next one says it all again.
    pub restated: Option<Position>,
    /// Of the database's file, which the pages must not outgrow.
    pub room: u64,
}

pub(super) struct Report {
    /// The journal may be used again through this frame.
    pub applied: Option<u64>,
    /// Set if the disk was too full for these changes, and for the backlog's extents.
    pub left_over: Option<Vec<Change>>,
    /// How many bytes of the database hold rows.
    pub used: u64,
}

/// How far a task has come, in hundredths, and how far the commit loop waits for it to.
#[derive(Default)]
struct Progress {
    done: AtomicU64,
    awaited: AtomicU64,
    wakeup: Option<Wakeup>,
}

impl Progress {
    fn advance(&self, done: u64) {
        self.done.store(done, SeqCst);
        let meet = |awaited| (1..=done).contains(&awaited).then_some(0);
        if self.awaited.fetch_update(SeqCst, SeqCst, meet).is_ok() {
            self.wakeup.iter().for_each(Wakeup::ring);
        }
    }
}

/// Tells of a task's end, however that comes.
struct Running(Arc<Progress>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.advance(u64::MAX);
    }
}

pub(super) struct Applier {
    /// First, so that its job has ended when the connection closes.
    worker: Box<dyn Worker>,
    shared: Arc<Mutex<(Writer, Option<Result<Report>>)>>,
    progress: Arc<Progress>,
    pub wakeup: Option<Wakeup>,
}

impl Applier {
    pub fn new(db: Writer) -> io::Result<Self> {
        Ok(Self {
            worker: db.files().disk.worker("applier")?,
            shared: Arc::new(Mutex::new((db, None))),
            progress: Arc::default(),
            wakeup: None,
        })
    }

    /// The last task's report must have been taken.
    pub fn start(&mut self, task: Task) {
        self.progress = Arc::new(Progress {
            wakeup: self.wakeup.clone(),
            ..Progress::default()
        });
        let (shared, running) = (Arc::clone(&self.shared), Running(self.progress.clone()));
        self.worker.start(Box::new(move || {
            let (running, (db, report)) = (running, &mut *shared.lock());
            *report = Some(apply(db, &task, &running.0));
        }));
    }

    /// Whether it has done this many hundredths of its task. More than all means that it has
    /// ended. After a `false` it rings the wakeup, which may be early.
    pub fn has_done(&self, hundredths: u64) -> bool {
        self.progress.awaited.store(hundredths, SeqCst);
        self.progress.done.load(SeqCst) >= hundredths || !self.is_busy()
    }

    pub fn is_busy(&self) -> bool {
        self.worker.is_busy()
    }

    /// Waits for the task to end.
    pub fn take_report(&self) -> Result<Report> {
        self.worker.wait();
        let report = self.shared.lock().1.take();
        report.unwrap_or_else(|| Err(io::Error::other("its applier has panicked").into()))
    }

    /// Waits for any task to end.
    pub fn writer(&self) -> MappedMutexGuard<'_, Writer> {
        self.worker.wait();
        MutexGuard::map(self.shared.lock(), |(db, _)| db)
    }
}

fn apply(db: &mut Writer, task: &Task, progress: &Progress) -> Result<Report> {
    db.keep_within(task.room)?;
    let mut applied = None;
    if let Some(position) = task.restated
        && unless_full(db.transact(|db| links::set_applied(db, position, true)))?.is_some()
    {
        applied = Some(position.sequence);
    }
    let mut changes = cut_up_trims(db, task.backlog.layer.changes())?;
    let (mut done, mut most) = (0, changes.len());
    let left_over = loop {
        let part = &changes[done..changes.len().min(done + most)];
        let ends = done + part.len() == changes.len();
        let advance = |more| progress.advance((100 * (done + more) / changes.len()) as u64);
        let work = |db: &Writer| apply_part(db, part, ends.then_some(task), advance);
        match unless_full(db.transact(work))? {
            Some(count) if ends && count == part.len() => {
                applied = Some(task.position.sequence);
                break None;
            }
            Some(count) => (done, most) = (done + count, changes.len().min(2 * most)),
            None if part.len() > 1 => most = part.len() / 2,
            None => break Some(changes.split_off(done)),
        }
    };
    Ok(Report {
        applied,
        left_over,
        used: db.usage()?.used,
    })
}

/// Says how many it took, which may be fewer so that the log stays short. If it takes them all, it
/// completes `task`.
fn apply_part(
    db: &Writer,
    changes: &[Change],
    task: Option<&Task>,
    advance: impl Fn(usize),
) -> Result<usize> {
    let (start, mut done) = (db.log_written(), 0);
    for step in changes.chunks(CHANGES_PER_STEP) {
        if db.log_written() - start >= db.sizes.log_cycle {
            return Ok(done);
        }
        write::apply(db, step)?;
        done += step.len();
        advance(done);
        db.pause();
    }
    if let Some(task) = task {
        for (&serial, extent) in &task.backlog.extents {
            links::set_extent(db, serial, extent.as_ref())?;
        }
        links::set_applied(db, task.position, true)?;
    }
    Ok(done)
}

fn cut_up_trims(db: &Writer, changes: Vec<Change>) -> Result<Vec<Change>> {
    let sql = "SELECT serial FROM log WHERE topic = ? AND serial BETWEEN ? AND ? ORDER BY serial";
    let mut cut = Vec::with_capacity(changes.len());
    for mut change in changes {
        if let Change::TrimLog {
            topic,
            from,
            through,
        } = &mut change
            && through.0.abs_diff(from.0) > ENTRIES_PER_TRIM as u64
        {
            let mut list = db.prepare_cached(sql)?;
            let serials = list.query_map((*topic, from.0, through.0), |row| row.get(0))?;
            for (count, serial) in (1_usize..).zip(serials) {
                let serial = Serial(serial?);
                if count.is_multiple_of(ENTRIES_PER_TRIM) && (*from..*through).contains(&serial) {
                    cut.push(Change::TrimLog {
                        topic: *topic,
                        from: std::mem::replace(from, Serial(serial.0 + 1)),
                        through: serial,
                    });
                }
            }
        }
        cut.push(change);
    }
    Ok(cut)
}

/// `None` if the disk had no room for it.
pub(super) fn unless_full<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(cause) if StoreError::is_full(&cause) => Ok(None),
        result => result.map(Some),
    }
}
