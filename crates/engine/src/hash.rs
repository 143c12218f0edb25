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
