//! How much one turn of the loop may do. Work is charged where it is done, so nobody estimates,
//! and what does not fit goes on in a later turn.

use std::{cell::Cell, ops::Sub, rc::Rc};

use super::Core;

/// In steps, of about a microsecond each. A turn has one share for requests, one for the
/// core's timers and one for the parts' background work, so that none starves another.
const SHARE: u64 = 4000;

const STEPS_PER_ROW: u64 = 1;
const BYTES_PER_STEP: u64 = 1024;
const BYTES_COMPILED_PER_STEP: usize = 128;

/// Work that has been done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spent {
    pub rows_read: u64,
    pub bytes_read: u64,
    pub rows_written: u64,
    pub bytes_written: u64,
    /// Of work in memory.
    pub steps: u64,
}

impl Spent {
    /// What [`Spent::total`] stays under in any turn, but for copying one largest message. A share
    /// may be overdrawn by the item that spends it.
    pub const MOST_IN_A_TURN: u64 = 6 * SHARE;

    /// All of it, in steps.
    pub fn total(self) -> u64 {
        self.steps
            + STEPS_PER_ROW * (self.rows_read + self.rows_written)
            + (self.bytes_read + self.bytes_written) / BYTES_PER_STEP
    }
}

impl Sub for Spent {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            rows_read: self.rows_read - earlier.rows_read,
            bytes_read: self.bytes_read - earlier.bytes_read,
            rows_written: self.rows_written - earlier.rows_written,
            bytes_written: self.bytes_written - earlier.bytes_written,
            steps: self.steps - earlier.steps,
        }
    }
}

/// Its clones charge the same account.
#[derive(Clone, Default)]
pub(crate) struct Budget(Rc<Account>);

#[derive(Default)]
struct Account {
    spent: Cell<Spent>,
    before_share: Cell<u64>,
    /// What timers have taken of the requests' share.
    for_timers: Cell<u64>,
    before_turn: Cell<Spent>,
    last_turn: Cell<Spent>,
}

impl Budget {
    pub fn step(&self, count: usize) {
        self.charge(|spent| spent.steps += count as u64);
    }

    /// For bytes in memory that are parsed or copied.
    pub fn scan(&self, bytes: usize) {
        self.step(1 + bytes / BYTES_PER_STEP as usize);
    }

    /// For compiling what takes this much memory. One that failed may have cost anything.
    pub fn compile(&self, footprint: Option<usize>) {
        self.step(footprint.map_or(SHARE as usize, |bytes| bytes / BYTES_COMPILED_PER_STEP));
    }

    pub fn read(&self, rows: u64, bytes: u64) {
        self.charge(|spent| {
            spent.rows_read += rows;
            spent.bytes_read += bytes;
        });
    }

    pub(super) fn write_row(&self, bytes: u64) {
        self.charge(|spent| {
            spent.rows_written += 1;
            spent.bytes_written += bytes;
        });
    }

    #[inline]
    fn charge(&self, add: impl FnOnce(&mut Spent)) {
        let mut spent = self.spent();
        add(&mut spent);
        self.0.spent.set(spent);
    }

    pub fn is_spent(&self) -> bool {
        self.used() >= SHARE
    }

    /// Whether even work that is best done in one piece must stop.
    pub fn is_overdrawn(&self) -> bool {
        self.used() >= 2 * SHARE
    }

    /// At least 1, so that work goes on.
    pub fn rows_left(&self) -> usize {
        (self.steps_left() / STEPS_PER_ROW).max(1) as usize
    }

    /// At least 1, so that work goes on.
    pub fn bytes_left(&self) -> u64 {
        (self.steps_left() * BYTES_PER_STEP).max(1)
    }

    fn steps_left(&self) -> u64 {
        SHARE.saturating_sub(self.used())
    }

    fn used(&self) -> u64 {
        self.spent().total() - self.0.before_share.get()
    }

    pub(super) fn has_room_for_timers(&self) -> bool {
        self.0.for_timers.get() < SHARE / 4
    }

    pub(super) fn count_for_timers(&self, spent_before: Spent) {
        let steps = (self.spent() - spent_before).total();
        self.0.for_timers.set(self.0.for_timers.get() + steps);
    }

    /// Since the engine started.
    pub fn spent(&self) -> Spent {
        self.0.spent.get()
    }

    pub fn last_turn(&self) -> Spent {
        self.0.last_turn.get()
    }

    pub fn begin_share(&self) {
        self.0.before_share.set(self.spent().total());
    }

    pub fn end_turn(&self) -> Spent {
        let turn = self.spent() - self.0.before_turn.replace(self.spent());
        self.0.last_turn.set(turn);
        self.0.for_timers.set(0);
        self.begin_share();
        turn
    }
}

impl Core {
    /// Whether work that can go on in a later turn should.
    pub(crate) fn should_yield(&self) -> bool {
        self.budget.is_spent() || self.batch.is_wide() || self.batch.is_full()
    }
}
