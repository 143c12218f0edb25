//! An ordered set for millions of small items. A `BTreeSet` that is filled in order leaves its
//! nodes half empty, and queues are filled in order.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Bound::{Excluded, Unbounded},
};

const LEAF_LEN: usize = 128;

pub(crate) struct SortedSet<T> {
    /// The least items. It is empty only if the set is.
    head: VecDeque<T>,
    /// Each leaf, none of them empty, under a lower bound of its items.
    rest: BTreeMap<T, VecDeque<T>>,
    /// What [`SortedSet::load`] was given from the first item that was out of order.
    unsorted: Vec<T>,
}

impl<T> Default for SortedSet<T> {
    fn default() -> Self {
        Self {
            head: VecDeque::new(),
            rest: BTreeMap::new(),
            unsorted: Vec::new(),
        }
    }
}

impl<T: Copy + Ord> SortedSet<T> {
    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.head.is_empty()
    }

    pub fn first(&self) -> Option<T> {
        self.head.front().copied()
    }

    /// The items that are greater than `last`.
    pub fn after(&self, last: T) -> impl Iterator<Item = T> {
        let leaf = self.rest.range(..=last).next_back();
        let leaf = leaf.map_or(&self.head, |(_, leaf)| leaf);
        let later = self.rest.range((Excluded(last), Unbounded));
        (leaf.range(leaf.partition_point(|&item| item <= last)..))
            .chain(later.flat_map(|(_, leaf)| leaf))
            .copied()
    }

    pub fn insert(&mut self, item: T) {
        let leaf = self.rest.range_mut(..=item).next_back();
        let leaf = leaf.map_or(&mut self.head, |(_, leaf)| leaf);
        if leaf.back().is_none_or(|&last| last < item) {
            leaf.push_back(item);
        } else if let Err(index) = leaf.binary_search(&item) {
            leaf.insert(index, item);
        }
        if leaf.len() >= LEAF_LEN {
            // Whichever half is never added to again has no room to spare.
            let upper = leaf.split_off(LEAF_LEN / 2);
            leaf.shrink_to_fit();
            self.rest.insert(upper[0], upper);
        }
    }

    pub fn set(&mut self, item: T, is_in: bool) {
        match is_in {
            true => self.insert(item),
            false => self.remove(item),
        }
    }

    pub fn remove(&mut self, item: T) {
        if self.head.back().is_some_and(|&last| item <= last) {
            take_out(&mut self.head, item);
            if self.head.is_empty()
                && let Some((_, next)) = self.rest.pop_first()
            {
                self.head = next;
            }
        } else if let Some((&bound, leaf)) = self.rest.range_mut(..=item).next_back() {
            take_out(leaf, item);
            if leaf.is_empty() {
                self.rest.remove(&bound);
            }
        }
    }

    /// Adds one of many new items. Nothing else may be called until [`SortedSet::finish_loading`].
    pub fn load(&mut self, item: T) {
        if !self.unsorted.is_empty() {
            return self.unsorted.push(item);
        }
        let leaf = self.rest.last_entry();
        let leaf = leaf.map_or(&mut self.head, |last| last.into_mut());
        if leaf.back().is_some_and(|&last| item < last) {
            self.unsorted.push(item);
        } else if leaf.len() < LEAF_LEN / 2 {
            leaf.push_back(item);
        } else {
            let mut leaf = VecDeque::with_capacity(LEAF_LEN / 2);
            leaf.push_back(item);
            self.rest.insert(item, leaf);
        }
    }

    pub fn finish_loading(&mut self) {
        if self.unsorted.is_empty() {
            return;
        }
        let Self {
            head,
            rest,
            mut unsorted,
        } = std::mem::take(self);
        unsorted.extend(head.into_iter().chain(rest.into_values().flatten()));
        unsorted.sort_unstable();
        while unsorted.len() > LEAF_LEN / 2 {
            let leaf = unsorted.split_off(unsorted.len() - LEAF_LEN / 2);
            self.rest.insert(leaf[0], leaf.into());
            // So that a start needs little more memory than the daemon had before it.
            if unsorted.len() < unsorted.capacity() / 8 * 7 {
                unsorted.shrink_to_fit();
            }
        }
        self.head = unsorted.into();
    }
}

fn take_out<T: Ord>(leaf: &mut VecDeque<T>, item: T) {
    if leaf.front() == Some(&item) {
        leaf.pop_front();
    } else if let Ok(index) = leaf.binary_search(&item) {
        leaf.remove(index);
    }
    if leaf.len() < leaf.capacity() / 8 {
        leaf.shrink_to(4);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_does_what_a_set_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut loaded: Vec<_> = (0..1000).map(|item| item * 3).collect();
        random.shuffle(&mut loaded[500..]);
        let (mut set, mut model) = (SortedSet::default(), BTreeSet::from_iter(loaded.clone()));
        loaded.into_iter().for_each(|item| set.load(item));
        set.finish_loading();
        for round in 0..60_000 {
            let item = random.u32(..3000);
            if random.u32(..30_000) > round {
                set.insert(item);
                model.insert(item);
            } else {
                set.remove(item);
                model.remove(&item);
            }
            assert_eq!(set.first(), model.first().copied());
            let most = if round % 1000 == 0 { usize::MAX } else { 3 };
            let expected = model.range(item + 1..).copied().take(most);
            assert!(set.after(item).take(most).eq(expected));
        }
        assert!(set.is_empty() && set.rest.is_empty());
    }

    #[test]
    fn filling_it_in_either_order_wastes_no_room() {
        for sign in [1, -1] {
            let mut set = SortedSet::default();
            (0..10_000).for_each(|item| set.insert(sign * item));
            let leaves = set.rest.values().chain([&set.head]);
            assert!(leaves.map(VecDeque::capacity).sum::<usize>() <= 10_000 + LEAF_LEN);
        }
    }
}
