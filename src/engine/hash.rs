//! Hash tables. Tests get a fixed order, so that a simulation replays from its seed.

#[cfg(test)]
pub(crate) type State = foldhash::fast::FixedState;
#[cfg(not(test))]
pub(crate) type State = foldhash::fast::RandomState;

pub(crate) type HashMap<K, V> = std::collections::HashMap<K, V, State>;
pub(crate) type HashSet<T> = std::collections::HashSet<T, State>;

/// Its entries lie side by side, and only their numbers in a sparse table, which suits millions.
pub(crate) type DenseMap<K, V> = indexmap::IndexMap<K, V, State>;

/// Gives back the memory of a table that a backlog has left.
pub(super) fn shrink<K, V>(table: &mut DenseMap<K, V>) {
    const KEPT_CAPACITY: usize = 1 << 16;
    if table.capacity() > KEPT_CAPACITY.max(8 * table.len()) {
        table.shrink_to(2 * table.len());
    }
}
