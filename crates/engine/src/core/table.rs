//! A map from serials that suits millions: it never grows all at once, and a key costs a bit.

use std::{collections::BTreeMap, ops::Index};

use atmiq_proto::model::Serial;

/// Serials are given in order, so neighbours share a page, and pages a section.
pub(crate) struct Table<T> {
    sections: BTreeMap<i64, Sparse<Sparse<T>>>,
    len: usize,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        let sections = BTreeMap::new();
        Self { sections, len: 0 }
    }
}

/// A serial's section, and the bits for its page and its place in that.
fn address(Serial(serial): Serial) -> (i64, u64, u64) {
    (serial >> 12, 1 << (serial >> 6 & 63), 1 << (serial & 63))
}

impl<T> Table<T> {
    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn get(&self, serial: &Serial) -> Option<&T> {
        let (section, page, place) = address(*serial);
        self.sections.get(&section)?.get(page)?.get(place)
    }

    pub fn get_mut(&mut self, serial: &Serial) -> Option<&mut T> {
        let (section, page, place) = address(*serial);
        let page = self.sections.get_mut(&section)?.get_mut(page)?;
        page.get_mut(place)
    }

    pub fn contains_key(&self, serial: &Serial) -> bool {
        self.get(serial).is_some()
    }

    pub fn insert(&mut self, serial: Serial, value: T) {
        let (section, page, place) = address(serial);
        let section = match self.sections.last_entry() {
            Some(last) if *last.key() == section => last.into_mut(),
            _ => self.sections.entry(section).or_default(),
        };
        if section.present & page == 0 {
            section.insert(page, Sparse::default());
        }
        let page = section.get_mut(page).expect("just made");
        match page.get_mut(place) {
            Some(old) => *old = value,
            None => {
                page.insert(place, value);
                self.len += 1;
            }
        }
    }

    pub fn remove(&mut self, serial: &Serial) -> Option<T> {
        let (number, page_bit, place) = address(*serial);
        let section = self.sections.get_mut(&number)?;
        let page = section.get_mut(page_bit)?;
        let value = page.remove(place)?;
        if page.present == 0 {
            section.remove(page_bit);
            if section.present == 0 {
                self.sections.remove(&number);
            }
        }
        self.len -= 1;
        Some(value)
    }

    /// In order of serial.
    pub fn iter(&self) -> impl Iterator<Item = (Serial, &T)> {
        self.sections.iter().flat_map(|(&section, pages)| {
            pages.iter().flat_map(move |(page, values)| {
                let first = section << 12 | page << 6;
                (values.iter()).map(move |(place, value)| (Serial(first | place), value))
            })
        })
    }
}

impl<T> Index<&Serial> for Table<T> {
    type Output = T;

    #[track_caller]
    fn index(&self, serial: &Serial) -> &T {
        self.get(serial).expect("no entry has that serial")
    }
}

/// Up to 64 items, each named by a bit. Only those that are present take memory.
struct Sparse<T> {
    present: u64,
    items: Vec<T>,
}

impl<T> Default for Sparse<T> {
    fn default() -> Self {
        let items = Vec::with_capacity(1);
        Self { present: 0, items }
    }
}

impl<T> Sparse<T> {
    fn count_below(&self, bit: u64) -> usize {
        (self.present & (bit - 1)).count_ones() as usize
    }

    fn find(&self, bit: u64) -> Option<usize> {
        (self.present & bit != 0).then(|| self.count_below(bit))
    }

    fn get(&self, bit: u64) -> Option<&T> {
        self.items.get(self.find(bit)?)
    }

    fn get_mut(&mut self, bit: u64) -> Option<&mut T> {
        let index = self.find(bit)?;
        self.items.get_mut(index)
    }

    fn insert(&mut self, bit: u64, item: T) {
        self.items.insert(self.count_below(bit), item);
        self.present |= bit;
    }

    fn remove(&mut self, bit: u64) -> Option<T> {
        let item = self.items.remove(self.find(bit)?);
        self.present &= !bit;
        if (1..=self.items.capacity() / 8).contains(&self.items.len()) {
            self.items.shrink_to_fit();
        }
        Some(item)
    }

    fn iter(&self) -> impl Iterator<Item = (i64, &T)> {
        let mut left = self.present;
        self.items.iter().map(move |item| {
            let place = left.trailing_zeros();
            left &= left - 1;
            (place.into(), item)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_does_what_a_map_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut table, mut model) = (Table::default(), BTreeMap::new());
        for round in 0..40_000 {
            let serial = Serial(random.i64(-200..5000) << (round % 2 * 20));
            if random.u32(..40_000) > round {
                table.insert(serial, round);
                model.insert(serial, round);
            } else {
                assert_eq!(table.remove(&serial), model.remove(&serial));
            }
            assert_eq!(table.get(&serial), model.get(&serial));
        }
        assert_eq!(table.len(), model.len());
        assert!(
            table
                .iter()
                .eq(model.iter().map(|(&key, value)| (key, value)))
        );
        model.keys().for_each(|serial| _ = table.remove(serial));
        assert!(table.is_empty() && table.sections.is_empty());
    }
}
