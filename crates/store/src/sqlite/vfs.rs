//! A thin file system over SQLite's own. It differs in these ways:
//!
//! - SQLite cannot shorten the database or its log, whose tails are reserved room.
//! - The log's frames, which SQLite writes in two pieces each, go to the kernel together.
//! - The log is made durable before recovery reads it.

#![allow(
    unsafe_code,
    reason = "SQLite's file system interface is a table of C functions"
)]

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    fs::File,
    os::fd::AsRawFd,
    ptr, slice,
    sync::{Arc, Mutex},
};

use rusqlite::ffi::{self, sqlite3_file, sqlite3_io_methods, sqlite3_vfs};

use super::{log_file::LogFile, log_image::LogImage};

/// SQLite's own file system cannot write 128 KiB in one call.
pub(super) const LONGEST_WRITE: usize = 120 << 10;

const TRICKLE: usize = 256 << 10;

/// Where the log's index has the number of frames, and their salt. See "WAL-mode File Format".
const FRAMES_IN_INDEX: usize = 16;
const SALT_IN_INDEX: usize = 32;

/// The error is one of SQLite's codes.
pub(super) type Outcome = Result<(), c_int>;

/// Calls a method of one of SQLite's files.
macro_rules! call {
    ($file:expr, $method:ident $(, $argument:expr)*) => {{
        let file: *mut rusqlite::ffi::sqlite3_file = $file;
        match (*(*file).pMethods).$method {
            Some(method) => method(file $(, $argument)*),
            None => rusqlite::ffi::SQLITE_IOERR,
        }
    }};
}
pub(super) use call;

#[repr(C)]
struct Layer {
    vfs: sqlite3_vfs,
    beneath: *mut sqlite3_vfs,
}

/// The file beneath follows this in memory.
#[repr(C, align(8))]
pub(super) struct LayeredFile {
    base: sqlite3_file,
    pub role: Role,
}

pub(super) enum Role {
    Database(Database),
    /// With its database, which SQLite closes after it.
    Log(LogFile, *const LayeredFile),
}

#[derive(Default)]
pub(super) struct Database {
    /// Set for the one connection that writes.
    pub is_writer: bool,
    pub image: Option<Arc<LogImage>>,
    /// A real file's second descriptor. Closing it drops SQLite's locks, so it closes last.
    pub plain: Option<Arc<File>>,
    /// Whether what is written goes on to the disk at once, in small parts.
    pub trickles: bool,
    /// Bytes written since the kernel was last told to pass them on.
    unsent: usize,
    /// The start of the log's index, while it is mapped.
    index: Option<ptr::NonNull<u8>>,
}

impl Database {
    /// How many frames the log has, and their salt, as its index says.
    pub fn log_state(&self) -> (u32, [u8; 8]) {
        // SAFETY: a mapped index is longer than its header, whose words are aligned.
        self.index.map_or((0, [0; 8]), |index| unsafe {
            (
                index.add(FRAMES_IN_INDEX).cast().read_volatile(),
                index.add(SALT_IN_INDEX).cast().read_volatile(),
            )
        })
    }

    fn pace_checkpoint(&mut self, len: usize) {
        self.unsent += len;
        // On few cores, a commit or a client may be waiting for this one.
        if !self.is_writer && self.unsent.is_multiple_of(TRICKLE / 4) {
            std::thread::yield_now();
        }
        if self.trickles
            && self.unsent >= TRICKLE
            && let Some(file) = &self.plain
        {
            self.unsent = 0;
            // SAFETY: no memory is passed. A failure shows in the sync that follows.
            unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
        }
    }
}

/// Gives the name of the layer over file system `beneath`.
pub(super) fn layer_over(beneath: &str) -> rusqlite::Result<String> {
    static REGISTERING: Mutex<()> = Mutex::new(());
    let _alone = REGISTERING.lock();
    let name = format!("atmiq-{beneath}");
    let (own, beneath) = (CString::new(&*name)?, CString::new(beneath)?);
    // SAFETY: the names are terminated, and a registered file system is never freed. The copied
    // methods other than `xOpen` get a table whose `pAppData` is the one they know.
    let code = unsafe {
        let beneath = ffi::sqlite3_vfs_find(beneath.as_ptr());
        if beneath.is_null() {
            ffi::SQLITE_CANTOPEN
        } else if ffi::sqlite3_vfs_find(own.as_ptr()).is_null() {
            let vfs = sqlite3_vfs {
                szOsFile: (*beneath).szOsFile + size_of::<LayeredFile>() as c_int,
                pNext: ptr::null_mut(),
                zName: own.into_raw(),
                xOpen: Some(open),
                ..*beneath
            };
            ffi::sqlite3_vfs_register(Box::into_raw(Box::new(Layer { vfs, beneath })).cast(), 0)
        } else {
            ffi::SQLITE_OK
        }
    };
    check(code).map(|()| name)
}

pub(super) fn check(code: c_int) -> rusqlite::Result<()> {
    match code {
        ffi::SQLITE_OK => Ok(()),
        _ => Err(rusqlite::Error::SqliteFailure(ffi::Error::new(code), None)),
    }
}

pub(super) fn outcome(code: c_int) -> Outcome {
    if code == ffi::SQLITE_OK {
        Ok(())
    } else {
        Err(code)
    }
}

fn code(outcome: Outcome) -> c_int {
    outcome.err().unwrap_or(ffi::SQLITE_OK)
}

/// Gives `file` if this layer opened it.
///
/// # Safety
/// `file` is null or one of SQLite's files.
pub(super) unsafe fn layered(file: *mut sqlite3_file) -> Option<*mut LayeredFile> {
    // SAFETY: the caller's promise.
    let methods = unsafe { file.as_ref() }?.pMethods;
    ptr::eq(methods, &METHODS).then_some(file.cast())
}

pub(super) fn beneath(file: *mut LayeredFile) -> *mut sqlite3_file {
    file.wrapping_add(1).cast()
}

unsafe extern "C" fn open(
    vfs: *mut sqlite3_vfs,
    name: *const c_char,
    file: *mut sqlite3_file,
    flags: c_int,
    out_flags: *mut c_int,
) -> c_int {
    // SAFETY: `vfs` is a `Layer`, and `file` has the room that it asked for.
    unsafe {
        let lower = (*vfs.cast::<Layer>()).beneath;
        let Some(open) = (*lower).xOpen else {
            return ffi::SQLITE_CANTOPEN;
        };
        if flags & (ffi::SQLITE_OPEN_MAIN_DB | ffi::SQLITE_OPEN_WAL) == 0 {
            return open(lower, name, file, flags, out_flags);
        }
        let inner = beneath(file.cast());
        ((*file).pMethods, (*inner).pMethods) = (ptr::null(), ptr::null());
        let opened = outcome(open(lower, name, inner, flags, out_flags));
        // A file that has methods is closed even if opening it failed.
        if (*inner).pMethods.is_null() {
            return code(opened);
        }
        let database = (flags & ffi::SQLITE_OPEN_WAL != 0)
            .then(|| layered(ffi::sqlite3_database_file_object(name)));
        let (role, is_writer) = match database.flatten().map(|file| (file, &(*file).role)) {
            Some((
                file,
                Role::Database(Database {
                    is_writer, image, ..
                }),
            )) => {
                let is_real = CStr::from_ptr((*lower).zName) == c"unix";
                let direct_path = (is_real && *is_writer).then(|| CStr::from_ptr(name));
                (
                    Role::Log(LogFile::new(inner, image.clone(), direct_path), file),
                    *is_writer,
                )
            }
            _ => (Role::Database(Database::default()), false),
        };
        let base = sqlite3_file { pMethods: &METHODS };
        file.cast::<LayeredFile>().write(LayeredFile { base, role });
        // After a failed sync the page cache may show frames that the disk lacks, and no later
        // sync would write them.
        code(opened.and_then(|()| if is_writer { rewrite(inner, 0) } else { Ok(()) }))
    }
}

/// Gives the log that `file` is, if it is one, and the salt that its index now has.
///
/// # Safety
/// `file` is open, and was opened by this layer.
unsafe fn log<'a>(file: *mut sqlite3_file) -> Option<(&'a mut LogFile, [u8; 8])> {
    // SAFETY: the caller's promise.
    unsafe {
        let Role::Log(log, database) = &mut (*file.cast::<LayeredFile>()).role else {
            return None;
        };
        let salt = match &(**database).role {
            Role::Database(database) => database.log_state().1,
            Role::Log(..) => [0; 8],
        };
        Some((log, salt))
    }
}

/// Writes the file again from `start` on, as it reads, and syncs it.
///
/// # Safety
/// `file` is open.
pub(super) unsafe fn rewrite(file: *mut sqlite3_file, start: i64) -> Outcome {
    let (mut len, mut buffer) = (0, vec![0u8; LONGEST_WRITE]);
    // SAFETY: the caller's promise, and `buffer` holds `part` bytes.
    unsafe {
        outcome(call!(file, xFileSize, &mut len))?;
        for at in (start..len).step_by(LONGEST_WRITE) {
            let part = (len - at).min(LONGEST_WRITE as i64) as c_int;
            outcome(call!(file, xRead, buffer.as_mut_ptr().cast(), part, at))?;
            outcome(call!(file, xWrite, buffer.as_ptr().cast(), part, at))?;
        }
        outcome(call!(file, xSync, ffi::SQLITE_SYNC_NORMAL))
    }
}

/// SQLite would take the database's tail for pages, and then refuse to see it cut off.
unsafe extern "C" fn size(file: *mut sqlite3_file, out: *mut i64) -> c_int {
    let (own, mut header) = (file.cast::<LayeredFile>(), [0u8; 100]);
    // SAFETY: SQLite passes a file of this layer, and a place for the size.
    unsafe {
        if let Some((log, _)) = log(file) {
            return code(
                log.flush()
                    .and_then(|()| outcome(call!(beneath(own), xFileSize, out))),
            );
        }
        let code = call!(beneath(own), xFileSize, out);
        if code != ffi::SQLITE_OK || *out < header.len() as i64 {
            return code;
        }
        let code = call!(
            beneath(own),
            xRead,
            header.as_mut_ptr().cast(),
            header.len() as c_int,
            0
        );
        *out = (*out).min(declared_size(&header).unwrap_or(i64::MAX));
        code
    }
}

/// See "The Database Header" in SQLite's file format.
fn declared_size(header: &[u8; 100]) -> Option<i64> {
    let page_size = u16::from_be_bytes([header[16], header[17]]);
    let pages = u32::from_be_bytes([header[28], header[29], header[30], header[31]]);
    let is_valid = header[24..28] == header[92..96];
    Some(i64::from(page_size) * i64::from(pages)).filter(|&size| is_valid && size >= 512)
}

unsafe extern "C" fn read(file: *mut sqlite3_file, out: *mut c_void, len: c_int, at: i64) -> c_int {
    // SAFETY: SQLite passes a file of this layer, and room for `len` bytes.
    unsafe {
        match log(file) {
            Some((log, salt)) => code(log.read(
                at as usize,
                slice::from_raw_parts_mut(out.cast(), len as usize),
                salt,
            )),
            None => call!(beneath(file.cast()), xRead, out, len, at),
        }
    }
}

unsafe extern "C" fn write(
    file: *mut sqlite3_file,
    bytes: *const c_void,
    len: c_int,
    at: i64,
) -> c_int {
    // SAFETY: SQLite passes a file of this layer, and `len` bytes.
    unsafe {
        match log(file) {
            Some((log, salt)) => code(log.write(
                at as usize,
                slice::from_raw_parts(bytes.cast(), len as usize),
                salt,
            )),
            None => {
                let code = call!(beneath(file.cast()), xWrite, bytes, len, at);
                if let Role::Database(database) = &mut (*file.cast::<LayeredFile>()).role {
                    database.pace_checkpoint(len as usize);
                }
                code
            }
        }
    }
}

unsafe extern "C" fn sync(file: *mut sqlite3_file, flags: c_int) -> c_int {
    // SAFETY: SQLite passes a file of this layer.
    unsafe {
        match log(file) {
            Some((log, _)) => code(log.sync(flags)),
            None => call!(beneath(file.cast()), xSync, flags),
        }
    }
}

unsafe extern "C" fn shm_map(
    file: *mut sqlite3_file,
    region: c_int,
    size: c_int,
    extend: c_int,
    out: *mut *mut c_void,
) -> c_int {
    // SAFETY: SQLite passes a file of this layer, and a place for the mapping.
    unsafe {
        let code = call!(beneath(file.cast()), xShmMap, region, size, extend, out);
        if let (0, ffi::SQLITE_OK, Role::Database(database)) =
            (region, code, &mut (*file.cast::<LayeredFile>()).role)
        {
            database.index = ptr::NonNull::new((*out).cast());
        }
        code
    }
}

unsafe extern "C" fn shm_unmap(file: *mut sqlite3_file, delete: c_int) -> c_int {
    // SAFETY: SQLite passes a file of this layer.
    unsafe {
        if let Role::Database(database) = &mut (*file.cast::<LayeredFile>()).role {
            database.index = None;
        }
        call!(beneath(file.cast()), xShmUnmap, delete)
    }
}

/// What is still unwritten belongs to no commit.
unsafe extern "C" fn close(file: *mut sqlite3_file) -> c_int {
    // SAFETY: SQLite passes a file of this layer, and does not use it again.
    unsafe {
        let code = call!(beneath(file.cast()), xClose);
        file.cast::<LayeredFile>().drop_in_place();
        code
    }
}

/// A database is emptied only to roll back its making, which may have left half a page.
unsafe extern "C" fn truncate(file: *mut sqlite3_file, len: i64) -> c_int {
    let own = file.cast::<LayeredFile>();
    // SAFETY: SQLite passes a file of this layer.
    unsafe {
        match len == 0 && log(file).is_none() {
            true => call!(beneath(own), xTruncate, 0),
            false => ffi::SQLITE_OK,
        }
    }
}

unsafe extern "C" fn shm_barrier(file: *mut sqlite3_file) {
    let file = beneath(file.cast());
    // SAFETY: SQLite passes a file of this layer.
    unsafe {
        if let Some(barrier) = (*(*file).pMethods).xShmBarrier {
            barrier(file);
        }
    }
}

/// A method that goes straight to the file beneath.
macro_rules! pass {
    ([$method:ident] $($argument:ident: $type:ty),*) => {{
        unsafe extern "C" fn method(file: *mut sqlite3_file $(, $argument: $type)*) -> c_int {
            // SAFETY: SQLite passes a file of this layer, and arguments that suit the method.
            unsafe { call!(beneath(file.cast()), $method $(, $argument)*) }
        }
        Some(method)
    }};
}

static METHODS: sqlite3_io_methods = sqlite3_io_methods {
    iVersion: 2,
    xClose: Some(close),
    xRead: Some(read),
    xWrite: Some(write),
    xTruncate: Some(truncate),
    xSync: Some(sync),
    xFileSize: Some(size),
    xLock: pass!([xLock] level: c_int),
    xUnlock: pass!([xUnlock] level: c_int),
    xCheckReservedLock: pass!([xCheckReservedLock] out: *mut c_int),
    xFileControl: pass!([xFileControl] operation: c_int, argument: *mut c_void),
    xSectorSize: pass!([xSectorSize]),
    xDeviceCharacteristics: pass!([xDeviceCharacteristics]),
    xShmMap: Some(shm_map),
    xShmLock: pass!([xShmLock] first: c_int, count: c_int, flags: c_int),
    xShmBarrier: Some(shm_barrier),
    xShmUnmap: Some(shm_unmap),
    xFetch: None,
    xUnfetch: None,
};
