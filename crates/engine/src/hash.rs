//! Hash tables, which have a fixed order in [`test_mode`].

use std::hash::BuildHasher;

use foldhash::fast::{FoldHasher, SeedableRandomState};

use crate::test_mode;

#[derive(Clone)]
pub struct State(SeedableRandomState);

impl Default for State {
    fn default() -> Self {
        Self(match test_mode::is_on() {
            true => SeedableRandomState::fixed(),
            false => SeedableRandomState::random(),
        })
    }
}

impl BuildHasher for State {
    type Hasher = FoldHasher<'static>;

    #[inline]
    fn build_hasher(&self) -> Self::Hasher {
        self.0.build_hasher()
    }
}

pub type HashMap<K, V> = std::collections::HashMap<K, V, State>;
pub type HashSet<T> = std::collections::HashSet<T, State>;

/// Its entries lie side by side, and only their numbers in a sparse table, which suits millions.
pub type DenseMap<K, V> = indexmap::IndexMap<K, V, State>;

/// Gives back the memory of a table that a backlog has left.
pub(crate) fn shrink<K, V>(table: &mut DenseMap<K, V>) {
    const KEPT_CAPACITY: usize = 1 << 16;
    if table.capacity() > KEPT_CAPACITY.max(8 * table.len()) {
        table.shrink_to(2 * table.len());
    }
}
