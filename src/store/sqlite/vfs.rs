//! A thin file system over SQLite's own. It differs in these ways:
//!
//! - SQLite cannot shorten the database or its log, whose tails are reserved room.
//! - The log's frames, which SQLite writes in two pieces each, go to the kernel many at a time.
//! - The log is made durable before recovery reads it.

#![allow(
    unsafe_code,
    reason = "SQLite's file system interface is a table of C functions"
)]

use std::{
    ffi::{CString, c_char, c_int, c_void},
    ptr,
    sync::Mutex,
};

use rusqlite::ffi::{self, sqlite3_file, sqlite3_io_methods, sqlite3_vfs};

/// SQLite's own file system cannot write 128 KiB in one call.
const LONGEST_WRITE: usize = 120 << 10;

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
    is_log: bool,
    /// Set on the database of the one connection that writes.
    pub is_writer: bool,
    /// Bytes for the log that are not yet written, and where they go.
    pending: Vec<u8>,
    pending_at: i64,
    /// The end of what was written since the log last started over.
    pub end: i64,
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
        let code = open(lower, name, inner, flags, out_flags);
        // A file that has methods is closed even if opening it failed.
        if !(*inner).pMethods.is_null() {
            file.cast::<LayeredFile>().write(LayeredFile {
                base: sqlite3_file { pMethods: &METHODS },
                is_log: flags & ffi::SQLITE_OPEN_WAL != 0,
                is_writer: false,
                pending: Vec::new(),
                pending_at: 0,
                end: 0,
            });
        }
        // After a failed sync the page cache may show frames that the disk lacks, and no later
        // sync would write them.
        if code == ffi::SQLITE_OK
            && flags & ffi::SQLITE_OPEN_WAL != 0
            && layered(ffi::sqlite3_database_file_object(name))
                .is_some_and(|database| (*database).is_writer)
        {
            return rewrite(inner, 0).err().unwrap_or(ffi::SQLITE_OK);
        }
        code
    }
}

/// Writes the file again from `start` on, as it reads, and syncs it.
///
/// # Safety
/// `file` is open.
pub(super) unsafe fn rewrite(file: *mut sqlite3_file, start: i64) -> Result<(), c_int> {
    let check = |code| {
        if code == ffi::SQLITE_OK {
            Ok(())
        } else {
            Err(code)
        }
    };
    let (mut len, mut buffer) = (0, vec![0u8; LONGEST_WRITE]);
    // SAFETY: the caller's promise, and `buffer` holds `part` bytes.
    unsafe {
        check(call!(file, xFileSize, &mut len))?;
        for at in (start..len).step_by(LONGEST_WRITE) {
            let part = (len - at).min(LONGEST_WRITE as i64) as c_int;
            check(call!(file, xRead, buffer.as_mut_ptr().cast(), part, at))?;
            check(call!(file, xWrite, buffer.as_ptr().cast(), part, at))?;
        }
        check(call!(file, xSync, ffi::SQLITE_SYNC_NORMAL))
    }
}

/// SQLite would take the database's tail for pages, and then refuse to see it cut off.
unsafe extern "C" fn size(file: *mut sqlite3_file, out: *mut i64) -> c_int {
    let (own, mut header) = (file.cast::<LayeredFile>(), [0u8; 100]);
    // SAFETY: SQLite passes a file of this layer, and a place for the size.
    unsafe {
        let code = match flush(file) {
            ffi::SQLITE_OK => call!(beneath(own), xFileSize, out),
            failure => failure,
        };
        if code != ffi::SQLITE_OK || (*own).is_log || *out < header.len() as i64 {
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

/// # Safety
/// `file` is open, and was opened by this layer.
unsafe fn flush(file: *mut sqlite3_file) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let LayeredFile {
            pending,
            pending_at,
            ..
        } = &mut *file.cast();
        if pending.is_empty() {
            return ffi::SQLITE_OK;
        }
        let (bytes, len) = (pending.as_ptr().cast(), pending.len() as c_int);
        let code = call!(beneath(file.cast()), xWrite, bytes, len, *pending_at);
        // After a failure they stay, so that the commit's sync fails too.
        if code == ffi::SQLITE_OK {
            pending.clear();
        }
        code
    }
}

unsafe extern "C" fn write(
    file: *mut sqlite3_file,
    bytes: *const c_void,
    len: c_int,
    at: i64,
) -> c_int {
    let own = file.cast::<LayeredFile>();
    // SAFETY: SQLite passes a file of this layer, and `len` bytes.
    unsafe {
        if !(*own).is_log {
            return call!(beneath(own), xWrite, bytes, len, at);
        }
        let held = (*own).pending.len();
        if at != (*own).pending_at + held as i64 || held + len as usize > LONGEST_WRITE {
            match flush(file) {
                ffi::SQLITE_OK => (*own).pending_at = at,
                failure => return failure,
            }
        }
        let own = &mut *own;
        own.pending
            .extend_from_slice(std::slice::from_raw_parts(bytes.cast(), len as usize));
        own.end = (at + i64::from(len)).max(if at == 0 { 0 } else { own.end });
    }
    ffi::SQLITE_OK
}

/// What is still pending belongs to no commit.
unsafe extern "C" fn close(file: *mut sqlite3_file) -> c_int {
    // SAFETY: SQLite passes a file of this layer, and does not use it again.
    unsafe {
        file.cast::<LayeredFile>().drop_in_place();
        call!(beneath(file.cast()), xClose)
    }
}

/// A database is emptied only to roll back its making, which may have left half a page.
unsafe extern "C" fn truncate(file: *mut sqlite3_file, len: i64) -> c_int {
    let own = file.cast::<LayeredFile>();
    // SAFETY: SQLite passes a file of this layer.
    unsafe {
        match len == 0 && !(*own).is_log {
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

/// A method that goes to the file beneath; with `flush`, after what is pending.
macro_rules! pass {
    ($($flush:ident then)? [$method:ident] $($argument:ident: $type:ty),*) => {{
        unsafe extern "C" fn method(file: *mut sqlite3_file $(, $argument: $type)*) -> c_int {
            // SAFETY: SQLite passes a file of this layer, and arguments that suit the method.
            unsafe {
                $(match $flush(file) {
                    ffi::SQLITE_OK => {}
                    failure => return failure,
                })?
                call!(beneath(file.cast()), $method $(, $argument)*)
            }
        }
        Some(method)
    }};
}

static METHODS: sqlite3_io_methods = sqlite3_io_methods {
    iVersion: 2,
    xClose: Some(close),
    xRead: pass!(flush then [xRead] bytes: *mut c_void, len: c_int, at: i64),
    xWrite: Some(write),
    xTruncate: Some(truncate),
    xSync: pass!(flush then [xSync] flags: c_int),
    xFileSize: Some(size),
    xLock: pass!([xLock] level: c_int),
    xUnlock: pass!([xUnlock] level: c_int),
    xCheckReservedLock: pass!([xCheckReservedLock] out: *mut c_int),
    xFileControl: pass!([xFileControl] operation: c_int, argument: *mut c_void),
    xSectorSize: pass!([xSectorSize]),
    xDeviceCharacteristics: pass!([xDeviceCharacteristics]),
    xShmMap: pass!([xShmMap] region: c_int, size: c_int, extend: c_int, out: *mut *mut c_void),
    xShmLock: pass!([xShmLock] first: c_int, count: c_int, flags: c_int),
    xShmBarrier: Some(shm_barrier),
    xShmUnmap: pass!([xShmUnmap] delete: c_int),
    xFetch: None,
    xUnfetch: None,
};
