//! An append-only file of checksummed records, with one user at a time.
//!
//! It starts with 8 bytes of magic and a format version. Each record is its length, the CRC-32 of
//! that length, the CRC-32 of its payload, and the payload in postcard. The numbers are
//! little-endian `u32`. The length has its own checksum so that damage to it cannot pass for a
//! record that the end of the file cut short.

use std::{
    fs::{self, File, TryLockError},
    io::{self, BufWriter, Read, Write},
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use atmiq_proto::model::{Error, ErrorKind, Result, invalid};
use serde::{Serialize, de::DeserializeOwned};

const HEADER_LEN: usize = 12;
const FRAME_LEN: usize = 12;

/// Dead records that are always tolerated, so that the syncs of compaction stay rare.
pub(super) const SLACK: u64 = if cfg!(test) { 1 << 10 } else { 4 << 20 };

#[derive(Debug)]
pub(super) struct Format {
    pub description: &'static str,
    pub magic: [u8; 8],
    /// Its records include those of every earlier version.
    pub version: u32,
}

impl Format {
    fn header(&self) -> Vec<u8> {
        [&self.magic[..], &self.version.to_le_bytes()].concat()
    }

    fn check(&self, header: &[u8], path: &Path) -> Result<()> {
        let (path, description) = (path.display(), self.description);
        let version = header
            .strip_prefix(&self.magic)
            .and_then(<[u8]>::first_chunk);
        match version.map(|&bytes| u32::from_le_bytes(bytes)) {
            Some(version) if (1..=self.version).contains(&version) => Ok(()),
            Some(version) => Err(invalid(format!(
                "{path} is a {description} of format {version}; this atmiq reads {}",
                self.version
            ))),
            None => Err(invalid(format!("{path} is not a {description}"))),
        }
    }
}

#[derive(Debug)]
pub(super) struct RecordFile {
    format: &'static Format,
    /// Canonical, so that compaction follows links and outlives a change of directory.
    path: PathBuf,
    file: File,
    len: u64,
    has_torn_tail: bool,
    is_name_synced: bool,
    opened_by: u32,
}

/// A child that another thread has just forked shares the lock, so closing alone may not end it.
impl Drop for RecordFile {
    fn drop(&mut self) {
        if self.opened_by == std::process::id() {
            let _ = self.file.unlock();
        }
    }
}

impl RecordFile {
    /// Opens or creates the file, and passes its records to `replay` in order.
    pub fn open<R: DeserializeOwned>(
        path: &Path,
        format: &'static Format,
        mut replay: impl FnMut(R) -> Result<()>,
    ) -> Result<Self> {
        let file = open_locked(path)?;
        let unreadable = |cause| failure("read", path, cause);
        let mut bytes = Vec::new();
        (&file)
            .take(HEADER_LEN as u64)
            .read_to_end(&mut bytes)
            .map_err(unreadable)?;
        let header = format.header();
        let is_new =
            bytes.len() < HEADER_LEN && format.magic.iter().zip(&bytes).all(|(a, b)| a == b);
        if !is_new {
            format.check(&bytes, path)?;
        }
        if bytes != header {
            // Synced, lest a power cut leave a file that is taken for someone else's.
            file.write_all_at(&header, 0)
                .and_then(|()| file.sync_data())
                .map_err(|cause| failure("write", path, cause))?;
            bytes = header;
        }
        if !is_new {
            (&file).read_to_end(&mut bytes).map_err(unreadable)?;
        }

        let mut offset = HEADER_LEN;
        loop {
            let damaged = || {
                let path = path.display();
                ErrorKind::Damaged.because(format!("{path} is damaged at byte {offset}"))
            };
            let payload = match unframe(&bytes[offset..]) {
                Framed::Whole(payload) => payload,
                Framed::End => break,
                Framed::Damaged => return Err(damaged()),
            };
            let record = postcard::from_bytes(payload).map_err(|_| damaged())?;
            replay(record).map_err(|_| damaged())?;
            offset += FRAME_LEN + payload.len();
        }
        Ok(Self {
            format,
            path: fs::canonicalize(path).map_err(unreadable)?,
            file,
            len: offset as u64,
            has_torn_tail: offset < bytes.len(),
            opened_by: std::process::id(),
            is_name_synced: false,
        })
    }

    /// Hands `record` to the kernel, without a sync.
    pub fn append(&mut self, record: &impl Serialize) -> Result<()> {
        self.try_append(record)
            .map_err(|cause| failure("write", &self.path, cause))
    }

    fn try_append(&mut self, record: &impl Serialize) -> io::Result<()> {
        let framed = frame(record)?;
        if self.has_torn_tail {
            self.file.set_len(self.len)?;
        }
        let written = self.file.write_all_at(&framed, self.len);
        self.has_torn_tail = written.is_err();
        written.map(|()| self.len += framed.len() as u64)
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether compacting to about `live_len` bytes would repay the copying.
    pub fn has_outgrown(&self, live_len: u64) -> bool {
        self.len > 2 * live_len + SLACK
    }

    /// Replaces all records with `records`. A crash leaves either the old ones or the new.
    pub fn compact(&mut self, records: impl Iterator<Item = impl Serialize>) -> Result<()> {
        let mut draft = self.path.clone().into_os_string();
        draft.push(".compacting");
        self.replace_through(draft.as_ref(), records)
            .map_err(|cause| {
                let _ = fs::remove_file(&draft);
                failure("compact", &self.path, cause)
            })
    }

    fn replace_through(
        &mut self,
        draft: &Path,
        records: impl Iterator<Item = impl Serialize>,
    ) -> io::Result<()> {
        // A crash may have left one. If it cannot be removed, creating it says so.
        let _ = fs::remove_file(draft);
        let file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(draft)?;
        file.try_lock()?;
        file.set_permissions(self.file.metadata()?.permissions())?;
        let mut writer = BufWriter::new(file);
        writer.write_all(&self.format.header())?;
        for record in records {
            writer.write_all(&frame(&record)?)?;
        }
        let file = writer.into_inner()?;
        file.sync_data()?;
        let len = file.metadata()?.len();
        fs::rename(draft, &self.path)?;
        (self.file, self.len) = (file, len);
        (self.has_torn_tail, self.is_name_synced) = (false, false);
        Ok(())
    }

    pub fn sync(&mut self) -> Result<()> {
        let unsynced = |cause| failure("sync", &self.path, cause);
        self.file.sync_data().map_err(unsynced)?;
        if let (false, Some(directory)) = (self.is_name_synced, self.path.parent()) {
            File::open(directory)
                .and_then(|directory| directory.sync_all())
                .map_err(unsynced)?;
            self.is_name_synced = true;
        }
        Ok(())
    }
}

fn open_locked(path: &Path) -> Result<File> {
    let unopened = |cause| failure("open", path, cause);
    let mut options = File::options();
    options.read(true).write(true).create(true).mode(0o600);
    loop {
        let file = options.open(path).map_err(unopened)?;
        let opened = file.metadata().map_err(unopened)?;
        if !opened.is_file() {
            return Err(invalid(format!("{} is not a regular file", path.display())));
        }
        file.try_lock().map_err(|refusal| match refusal {
            TryLockError::WouldBlock => {
                ErrorKind::Conflict.because(format!("{} is already in use", path.display()))
            }
            TryLockError::Error(cause) => failure("lock", path, cause),
        })?;
        // Its user may have compacted it meanwhile, leaving us the lock of a nameless file.
        let named = fs::metadata(path).map_err(unopened)?;
        if (named.dev(), named.ino()) == (opened.dev(), opened.ino()) {
            return Ok(file);
        }
    }
}

fn frame(record: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut framed = postcard::to_extend(record, vec![0; FRAME_LEN]).map_err(io::Error::other)?;
    let (head, payload) = framed.split_at_mut(FRAME_LEN);
    let len = u32::try_from(payload.len()).map_err(io::Error::other)?;
    let words = [
        len,
        crc32fast::hash(&len.to_le_bytes()),
        crc32fast::hash(payload),
    ];
    head.copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
    Ok(framed)
}

enum Framed<'a> {
    Whole(&'a [u8]),
    /// Nothing is left but, perhaps, a write that did not finish.
    End,
    Damaged,
}

fn unframe(bytes: &[u8]) -> Framed<'_> {
    // After a power cut, a file may end in zeros where its last writes should be.
    let broken_before = |rest: &[u8]| {
        if rest.iter().all(|&byte| byte == 0) {
            Framed::End
        } else {
            Framed::Damaged
        }
    };
    let Some((head, rest)) = bytes.split_at_checked(FRAME_LEN) else {
        return Framed::End;
    };
    let (words, _) = head.as_chunks();
    let [len, len_sum, payload_sum] = std::array::from_fn(|i| u32::from_le_bytes(words[i]));
    if crc32fast::hash(&len.to_le_bytes()) != len_sum {
        return broken_before(rest);
    }
    match rest.split_at_checked(len as usize) {
        Some((payload, _)) if crc32fast::hash(payload) == payload_sum => Framed::Whole(payload),
        Some((_, rest)) => broken_before(rest),
        None => Framed::End,
    }
}

fn failure(action: &str, path: &Path, cause: io::Error) -> Error {
    Error::os(&format!("{action} {}", path.display()), cause)
}
