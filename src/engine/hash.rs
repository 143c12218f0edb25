//! Hash tables. Tests get a fixed order, so that a simulation replays from its seed.

#[cfg(test)]
type State = foldhash::fast::FixedState;
#[cfg(not(test))]
type State = foldhash::fast::RandomState;

pub(crate) type HashMap<K, V> = std::collections::HashMap<K, V, State>;
pub(crate) type HashSet<T> = std::collections::HashSet<T, State>;
