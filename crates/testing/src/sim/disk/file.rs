//! One file, as the page cache has it and as the device does.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use crate::sim::{one_in, pick};

const PAGE: usize = 4096;
pub const SECTOR: usize = 512;

type Page = [u8; PAGE];
const ZEROES: &Page = &[0; PAGE];

/// A page that is absent is all zeroes.
#[derive(Clone, Default)]
struct Image {
    pages: BTreeMap<usize, Arc<Page>>,
    size: usize,
}

impl Image {
    fn page(&self, index: usize) -> &Page {
        self.pages.get(&index).map_or(ZEROES, |page| page)
    }

    fn page_mut(&mut self, index: usize) -> &mut Page {
        Arc::make_mut(self.pages.entry(index).or_insert_with(|| Arc::new(*ZEROES)))
    }

    fn resize(&mut self, size: usize) {
        self.size = size;
        self.pages.split_off(&size.div_ceil(PAGE));
        let (last, end) = (size / PAGE, size % PAGE);
        if self.page(last)[end..] != ZEROES[end..] {
            self.page_mut(last)[end..].fill(0);
        }
    }
}

enum Unsynced {
    Page(usize, Arc<Page>),
    Growth(usize),
    Truncation(usize),
}

#[derive(Default)]
pub struct File {
    cached: Image,
    durable: Image,
    /// Every state that the kernel could have written back, in order.
    unsynced: Vec<Unsynced>,
    /// Pages that the kernel takes to be clean, though it failed to write them.
    forgotten: BTreeSet<usize>,
}

/// Splits a span of a file into: a page, a range of that page, and a range of the span.
fn pieces(offset: usize, len: usize) -> impl Iterator<Item = (usize, Range<usize>, Range<usize>)> {
    (offset / PAGE..(offset + len).div_ceil(PAGE)).map(move |index| {
        let base = index * PAGE;
        let (start, end) = (offset.max(base), (offset + len).min(base + PAGE));
        (
            index,
            start - base..end - base,
            start - offset..end - offset,
        )
    })
}

impl File {
    pub fn size(&self) -> usize {
        self.cached.size
    }

    /// What lies past the end reads as zeroes.
    pub fn read(&self, offset: usize, buffer: &mut [u8]) {
        for (index, in_page, in_buffer) in pieces(offset, buffer.len()) {
            buffer[in_buffer].copy_from_slice(&self.cached.page(index)[in_page]);
        }
    }

    pub fn write(&mut self, offset: usize, data: &[u8]) {
        if data.is_empty() {
            return;
        }
        self.resize(self.size().max(offset + data.len()));
        for (index, in_page, in_data) in pieces(offset, data.len()) {
            let piece = &data[in_data];
            if self.cached.page(index)[in_page.clone()] != *piece {
                self.cached.page_mut(index)[in_page].copy_from_slice(piece);
            } else if !self.forgotten.contains(&index) {
                continue;
            }
            self.forgotten.remove(&index);
            let page = Arc::clone(&self.cached.pages[&index]);
            self.unsynced.push(Unsynced::Page(index, page));
        }
    }

    pub fn resize(&mut self, size: usize) {
        if size > self.size() {
            self.cached.size = size;
            self.unsynced.push(Unsynced::Growth(size));
        } else if size < self.size() {
            self.cached.resize(size);
            self.forgotten.split_off(&size.div_ceil(PAGE));
            self.unsynced.push(Unsynced::Truncation(size));
        }
    }

    pub fn sync(&mut self) {
        for change in self.unsynced.drain(..) {
            match change {
                Unsynced::Page(index, page) => drop(self.durable.pages.insert(index, page)),
                Unsynced::Growth(size) => self.durable.size = size,
                Unsynced::Truncation(size) => self.durable.resize(size),
            }
        }
    }

    /// A sync that fails, and leaves clean the pages that it did not write.
    pub fn sync_forgetfully(&mut self) {
        let dirty = self.unsynced.iter().filter_map(|change| match change {
            Unsynced::Page(index, _) => Some(*index),
            _ => None,
        });
        let dirty: Vec<_> = dirty.collect();
        self.write_back_some();
        self.durable.resize(self.cached.size);
        let differs = |index: &usize| self.cached.page(*index) != self.durable.page(*index);
        self.forgotten.extend(dirty.into_iter().filter(differs));
    }

    /// Drops some clean pages from the cache, so that reads show what the device has.
    pub fn evict(&mut self) {
        for index in self.forgotten.extract_if(.., |_| one_in(2)) {
            *self.cached.page_mut(index) = *self.durable.page(index);
        }
        self.cached.resize(self.cached.size);
    }

    pub fn lose_power(&mut self) {
        self.write_back_some();
        self.forgotten.clear();
        self.cached = self.durable.clone();
    }

    /// Sizes change in order, as a journal has it. Sectors land in any order, and apart from them.
    fn write_back_some(&mut self) {
        let unsynced = std::mem::take(&mut self.unsynced);
        let resized_until = pick(&[0, fastrand::usize(..=unsynced.len()), unsynced.len()]);
        let percent_written = pick(&[0, 10, 50, 90, 99, 100]);
        let unit = pick(&[SECTOR, PAGE]);
        for (place, change) in unsynced.into_iter().enumerate() {
            match change {
                Unsynced::Page(index, page) => {
                    for start in (0..PAGE).step_by(unit) {
                        if fastrand::u32(..100) < percent_written {
                            let part = start..start + unit;
                            self.durable.page_mut(index)[part.clone()].copy_from_slice(&page[part]);
                        }
                    }
                }
                _ if place >= resized_until => {}
                Unsynced::Growth(size) => self.durable.size = size,
                Unsynced::Truncation(size) => self.durable.resize(size),
            }
        }
        self.durable.resize(self.durable.size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first byte of each sector, after a cut that follows `action` on two synced pages of 1s.
    fn survivors(action: impl Fn(&mut File)) -> BTreeSet<Vec<u8>> {
        fastrand::seed(0);
        let survivor = |_| {
            let mut file = File::default();
            file.write(0, &[1; 2 * PAGE]);
            file.sync();
            action(&mut file);
            file.lose_power();
            let mut bytes = vec![0; file.size()];
            file.read(0, &mut bytes);
            bytes.into_iter().step_by(SECTOR).collect()
        };
        (0..500).map(survivor).collect()
    }

    #[test]
    fn a_cut_spares_what_was_synced() {
        let found = survivors(|file| {
            file.write(0, &[2; 3 * PAGE]);
            file.sync();
        });
        assert_eq!(found, [vec![2; 24]].into());
    }

    #[test]
    fn a_cut_loses_tears_and_reorders_the_rest() {
        let found = survivors(|file| file.write(0, &[2; 3 * PAGE]));
        assert!(found.contains(&vec![1; 16]) && found.contains(&vec![2; 24]));
        assert!(found.iter().any(|sectors| sectors[..2] == [1, 2]));
        assert!(found.contains(&[&[1; 16][..], &[0; 8]].concat()));
    }

    #[test]
    fn after_a_forgetful_sync_only_writing_again_helps() {
        let forget = |file: &mut File| {
            file.write(0, &[2; 2 * PAGE]);
            file.sync_forgetfully();
            let mut byte = [0];
            file.read(PAGE, &mut byte);
            assert_eq!(byte, [2]);
            file.sync();
        };
        assert!(survivors(forget).contains(&vec![1; 16]));
        let found = survivors(|file| {
            forget(file);
            file.write(0, &[2; 2 * PAGE]);
            file.sync();
        });
        assert_eq!(found, [vec![2; 16]].into());
    }
}
