//! Reads rows straight from a database's pages, as <https://sqlite.org/fileformat2.html> lays
//! them out. SQLite gives up on a table at its first bad page and on a file with a bad header;
//! this goes on, and leaves it to the rows' checksums to say what is sound. It is also several
//! times as fast, for which a start reads headers this way.

use std::{cell::RefCell, collections::BTreeMap, io, rc::Rc};

use atmiq_engine::hash::HashSet;

use crate::{
    Result,
    disk::File,
    rows::{Row, Value},
    sqlite::{PAGE_SIZE, Wal, word},
};

const SIZE: usize = PAGE_SIZE as usize;
const FILE_HEADER_LEN: usize = 100;
const MAGIC: &[u8] = b"SQLite format 3\0";

const INDEX_INTERIOR: u8 = 2;
const TABLE_INTERIOR: u8 = 5;
const INDEX_LEAF: u8 = 10;
const TABLE_LEAF: u8 = 13;

pub(crate) type Visit<'a> = &'a mut dyn FnMut(&RawRow) -> Result<()>;

#[derive(Default)]
pub(crate) struct RawRow {
    rowid: Option<i64>,
    payload: Vec<u8>,
    /// The type of each value, and where it starts.
    columns: Vec<(u64, usize)>,
}

fn width(type_: u64) -> usize {
    match type_ {
        0..=4 => type_ as usize,
        5 => 6,
        6 | 7 => 8,
        8..=11 => 0,
        _ => ((type_ - 12) / 2) as usize,
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for _ in 0..8 {
        let byte = *bytes.split_off_first()?;
        value = value << 7 | u64::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(value);
        }
    }
    Some(value << 8 | u64::from(*bytes.split_off_first()?))
}

fn half_word(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?).into())
}

impl RawRow {
    fn clear(&mut self) {
        self.rowid = None;
        self.payload.clear();
        self.columns.clear();
    }

    fn find_columns(&mut self) -> Option<()> {
        let mut rest = &self.payload[..];
        let mut start = varint(&mut rest)? as usize;
        let mut types = self.payload.get(self.payload.len() - rest.len()..start)?;
        while !types.is_empty() {
            let type_ = varint(&mut types)?;
            self.columns.push((type_, start));
            start = start.checked_add(width(type_))?;
        }
        Some(())
    }
}

impl Row for RawRow {
    #[inline]
    fn value(&self, column: usize) -> Value<'_> {
        let found = self.columns.get(column).and_then(|&(type_, start)| {
            Some((type_, self.payload.get(start..)?.get(..width(type_))?))
        });
        match (found, self.rowid.filter(|_| column == 0)) {
            // An integer primary key is stored as the rowid alone.
            (None | Some((0, _)), Some(rowid)) => Value::Integer(rowid),
            (Some((0, _)), None) => Value::Null,
            (Some((1..=6, [first, rest @ ..])), _) => {
                let join = |high: i64, &low| high << 8 | i64::from(low);
                Value::Integer(rest.iter().fold(first.cast_signed().into(), join))
            }
            (Some((type_ @ (8 | 9), _)), _) => Value::Integer(type_ as i64 - 8),
            (Some((type_ @ 12.., bytes)), _) if type_ % 2 == 0 => Value::Blob(bytes),
            (Some((13.., bytes)), _) => Value::Text(bytes),
            _ => Value::Invalid,
        }
    }
}

/// A database as of the last commit in its log.
pub(crate) struct Pages<'a> {
    file: Option<&'a dyn File>,
    log: Option<(Box<dyn File>, BTreeMap<u32, u64>)>,
    count: u32,
    visited: HashSet<u32>,
    /// The first read that failed.
    pub failure: Rc<RefCell<Option<io::Error>>>,
    /// A page of which a cell was passed over, since it could be no cell's place.
    pub irregular: Option<u32>,
}

impl<'a> Pages<'a> {
    pub fn new(file: Option<&'a dyn File>, wal: Option<Wal>) -> io::Result<Self> {
        let in_file = file.map_or(Ok(0), File::len)?.div_ceil(PAGE_SIZE) as u32;
        let logged = wal.as_ref().and_then(Wal::page_count);
        let mut pages = Self {
            file,
            log: wal.map(Wal::into_pages),
            count: in_file,
            visited: HashSet::default(),
            failure: Rc::default(),
            irregular: None,
        };
        // The file's tail is room in reserve, and may hold pages that were freed.
        let first = pages.page(1);
        let declared = first
            .starts_with(MAGIC)
            .then(|| word(&first, 28).min(in_file));
        pages.count = logged.or(declared).unwrap_or(in_file);
        Ok(pages)
    }

    /// What the disk cannot give reads as zeros, which no page of a tree is.
    fn page(&self, number: u32) -> Vec<u8> {
        let mut page = vec![0; SIZE];
        let logged = (self.log.as_ref()).and_then(|(file, at)| Some((&**file, *at.get(&number)?)));
        let stored = || Some((self.file?, u64::from(number.checked_sub(1)?) * PAGE_SIZE));
        if let Some((file, offset)) = logged.or_else(stored)
            && let Err(cause) = file.read_at(&mut page, offset)
        {
            self.failure.borrow_mut().get_or_insert(cause);
        }
        page
    }

    /// Visits the rows of a tree, and gives the pages in it that could not be read.
    pub fn walk(&mut self, root: u32, visit: Visit) -> Result<Vec<u32>> {
        let (mut to_read, mut unreadable) = (vec![root], Vec::new());
        while let Some(number) = to_read.pop() {
            let children = match self.visited.insert(number) {
                true => self.read_node(number, visit)?,
                false => None,
            };
            match children {
                Some(children) => to_read.extend(children.into_iter().rev()),
                None => unreadable.push(number),
            }
        }
        Ok(unreadable)
    }

    /// Visits the rows on pages that no walk has reached and that are not free. Says whether the
    /// list of free pages is whole: if not, rows that were deleted may be among them.
    pub fn sweep(&mut self, visit: Visit) -> Result<bool> {
        let first = self.page(1);
        let (mut trunk, mut free) = (word(&first, 32), HashSet::default());
        while trunk != 0 && free.insert(trunk) {
            let page = self.page(trunk);
            let leaves = (8..SIZE).step_by(4).take(word(&page, 4) as usize);
            free.extend(leaves.map(|at| word(&page, at)));
            trunk = word(&page, 0);
        }
        for number in 1..=self.count {
            if !free.contains(&number) && !self.visited.contains(&number) {
                self.read_node(number, visit)?;
            }
        }
        Ok(first.starts_with(MAGIC) && free.len() == word(&first, 36) as usize)
    }

    /// Visits a page's rows and gives its children, or `None` if it is not part of a tree.
    fn read_node(&mut self, number: u32, visit: Visit) -> Result<Option<Vec<u32>>> {
        let page = self.page(number);
        let start = if number == 1 { FILE_HEADER_LEN } else { 0 };
        let kind = page[start];
        let is_interior = match kind {
            INDEX_INTERIOR | TABLE_INTERIOR => true,
            INDEX_LEAF | TABLE_LEAF => false,
            _ => return Ok(None),
        };
        let pointers = start + if is_interior { 12 } else { 8 };
        let count = half_word(&page, start + 3).unwrap_or(0);
        // With too high a count, pointers lead to deleted rows outside the content area.
        let content = half_word(&page, start + 5).unwrap_or(0);
        let (mut seen, mut children, mut row) = ([false; SIZE], Vec::new(), RawRow::default());
        for at in (0..count).map_while(|index| half_word(&page, pointers + 2 * index)) {
            if at == 0 || (seen.get_mut(at)).is_some_and(|seen| std::mem::replace(seen, true)) {
                self.irregular = Some(number);
                continue;
            }
            let mut cell = page
                .get(at..)
                .filter(|_| at >= content || content > SIZE)
                .unwrap_or_default();
            if cell.len() < 4 {
                self.irregular = Some(number);
            }
            if is_interior {
                children.extend(cell.split_off(..4).map(|child| word(child, 0)));
            }
            if kind != TABLE_INTERIOR {
                row.clear();
                // Whatever stops these leaves the row short of columns.
                self.read_payload(cell, kind == TABLE_LEAF, &mut row);
                row.find_columns();
                visit(&row)?;
            }
        }
        children.extend(is_interior.then(|| word(&page, start + 8)));
        Ok(Some(children))
    }

    fn read_payload(&self, mut cell: &[u8], has_rowid: bool, row: &mut RawRow) -> Option<()> {
        let length = varint(&mut cell)? as usize;
        let least = (SIZE - 12) * 32 / 255 - 23;
        let mut most = (SIZE - 12) * 64 / 255 - 23;
        if has_rowid {
            (row.rowid, most) = (Some(varint(&mut cell)?.cast_signed()), SIZE - 35);
        }
        if length <= most {
            row.payload.extend(cell.get(..length).unwrap_or(cell));
            return Some(());
        }
        let local = Some(least + (length - least) % (SIZE - 4)).filter(|&local| local <= most);
        row.payload
            .extend(cell.split_off(..local.unwrap_or(least))?);
        let (mut next, mut chain) = (word(cell.get(..4)?, 0), HashSet::default());
        while row.payload.len() < length && next != 0 && chain.insert(next) {
            let page = self.page(next);
            let wanted = (length - row.payload.len()).min(SIZE - 4);
            row.payload.extend(&page[4..4 + wanted]);
            next = word(&page, 0);
        }
        Some(())
    }
}
