//! SQLite's file system interface, over a [`Disk`](crate::disk::Disk).
//!
//! Every byte of a store goes through the disk. Locks, the log's index and temporary files, none of
//! which outlasts the process, stay with SQLite's own `unix` file system. So other programs that
//! use SQLite meet the locks that they expect.

#![allow(
    unsafe_code,
    reason = "SQLite's file system interface is a table of C functions"
)]

use std::{
    cell::Cell,
    ffi::{CStr, CString, OsStr, c_char, c_int, c_void},
    io::{self, ErrorKind},
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr::{self, NonNull},
    slice,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use rusqlite::ffi::{self, sqlite3_file, sqlite3_io_methods, sqlite3_vfs};

use super::connection::View;
use crate::disk::{BLOCK, File};

/// A file as SQLite sees it. Each call goes straight to [`SqliteFile::file`] unless it is replaced.
pub(super) trait SqliteFile {
    fn file(&self) -> &dyn File;

    fn len(&mut self) -> io::Result<u64> {
        self.file().len()
    }

    fn read(&mut self, buffer: &mut [u8], at: u64) -> io::Result<usize> {
        self.file().read_at(buffer, at)
    }

    fn write(&mut self, bytes: &[u8], at: u64) -> io::Result<()> {
        self.file().write_at(bytes, at)
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.file().truncate(len)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file().sync()
    }
}

/// The file system of one connection, which it must outlive.
pub(super) struct Vfs(NonNull<Registered>);

// SAFETY: only its connection uses it, and the two move together.
unsafe impl Send for Vfs {}

#[repr(C)]
struct Registered {
    base: sqlite3_vfs,
    unix: *mut sqlite3_vfs,
    name: CString,
    view: View,
    /// The database as `unix` has it, while it is open.
    locks: Cell<*mut sqlite3_file>,
}

/// For the database, a file of `unix` follows this in memory.
#[repr(C, align(8))]
struct Handle<'a> {
    base: sqlite3_file,
    file: Box<dyn SqliteFile + 'a>,
    vfs: &'a Registered,
    locks: *mut sqlite3_file,
}

/// Calls a method of a file of `unix`, if there is one.
macro_rules! call {
    ($file:expr, $method:ident $(, $argument:expr)*) => {{
        let file: *mut sqlite3_file = $file;
        let methods = file.as_ref().and_then(|file| file.pMethods.as_ref());
        methods.and_then(|methods| methods.$method).map(|method| method(file $(, $argument)*))
    }};
}

impl Vfs {
    pub fn register(view: View) -> rusqlite::Result<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let name = CString::new(format!("atmiq-{}", COUNT.fetch_add(1, Relaxed)))?;
        // SAFETY: `unix` is never freed, and the methods that are copied from it ignore the table
        // that they are given. Ours stays where it is until it has been unregistered.
        unsafe {
            let unix = ffi::sqlite3_vfs_find(c"unix".as_ptr());
            let inherited = *unix.as_ref().ok_or(failure(ffi::SQLITE_CANTOPEN))?;
            let base = sqlite3_vfs {
                szOsFile: inherited.szOsFile + size_of::<Handle>() as c_int,
                pNext: ptr::null_mut(),
                zName: name.as_ptr(),
                xOpen: Some(open),
                xDelete: Some(delete),
                xAccess: Some(exists),
                ..inherited
            };
            let vfs = Self(NonNull::from(Box::leak(Box::new(Registered {
                base,
                unix,
                name,
                view,
                locks: Cell::default(),
            }))));
            check(Some(ffi::sqlite3_vfs_register(vfs.0.as_ptr().cast(), 0))).map(|()| vfs)
        }
    }

    pub fn name(&self) -> &CStr {
        // SAFETY: it lives as long as `self`, and SQLite changes only `base`.
        unsafe { &(*self.0.as_ptr()).name }
    }

    pub fn view(&self) -> &View {
        // SAFETY: as in `name`.
        unsafe { &(*self.0.as_ptr()).view }
    }

    /// Extends the log's index through this region.
    pub fn map_index(&self, region: u64, region_len: c_int) -> rusqlite::Result<()> {
        let mut mapped = ptr::null_mut();
        // SAFETY: as in `name`. The file is open or null, and the mapping stays SQLite's.
        check(unsafe {
            let locks = (*self.0.as_ptr()).locks.get();
            call!(locks, xShmMap, region as c_int, region_len, 1, &mut mapped)
        })
    }
}

impl Drop for Vfs {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and its connection has closed.
        unsafe {
            ffi::sqlite3_vfs_unregister(self.0.as_ptr().cast());
            drop(Box::from_raw(self.0.as_ptr()));
        }
    }
}

fn failure(code: c_int) -> rusqlite::Error {
    rusqlite::Error::SqliteFailure(ffi::Error::new(code), None)
}

fn check(code: Option<c_int>) -> rusqlite::Result<()> {
    match code.unwrap_or(ffi::SQLITE_MISUSE) {
        ffi::SQLITE_OK => Ok(()),
        code => Err(failure(code)),
    }
}

/// Unlike `unix`, it never calls a failed read corruption, which would have a reader go past a
/// message that the next try could read.
fn code(result: io::Result<()>, if_failed: c_int) -> c_int {
    use ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    match result {
        Ok(()) => ffi::SQLITE_OK,
        Err(cause) if matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge) => {
            ffi::SQLITE_FULL
        }
        Err(_) => if_failed,
    }
}

/// # Safety
/// `name` is a C string that outlives the result.
unsafe fn path<'a>(name: *const c_char) -> &'a Path {
    // SAFETY: the caller's promise.
    OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes()).as_ref()
}

/// # Safety
/// `file` was made a `Handle` by `open`, and nothing else is using it.
unsafe fn handle<'a>(file: *mut sqlite3_file) -> &'a mut Handle<'a> {
    // SAFETY: the caller's promise.
    unsafe { &mut *file.cast() }
}

/// Each body may rely on the pointers that SQLite's contract for that method promises.
macro_rules! callbacks {
    ($(fn $name:ident($($argument:tt: $type:ty),* $(,)?) $body:block)*) => {$(
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            // SAFETY: only SQLite calls it, with a `Registered` or a `Handle` of ours.
            unsafe { $body }
        }
    )*};
}

callbacks! {
    fn open(
        vfs: *mut sqlite3_vfs,
        name: *const c_char,
        file: *mut sqlite3_file,
        flags: c_int,
        granted: *mut c_int,
    ) {
        let vfs = &*vfs.cast::<Registered>();
        let open_in_unix = |file| match (*vfs.unix).xOpen {
            Some(open) => open(vfs.unix, name, file, flags, granted),
            None => ffi::SQLITE_CANTOPEN,
        };
        (*file).pMethods = ptr::null();
        if let Some(granted) = granted.as_mut() {
            *granted = flags;
        }
        let (has, mut locks) = (|flag| flags & flag != 0, ptr::null_mut::<sqlite3_file>());
        let opened = if has(ffi::SQLITE_OPEN_MAIN_DB) {
            locks = file.cast::<Handle>().add(1).cast();
            (*locks).pMethods = ptr::null();
            let code = open_in_unix(locks);
            if code != ffi::SQLITE_OK {
                // A file that has methods is closed even if opening it failed.
                call!(locks, xClose);
                return code;
            }
            vfs.locks.set(locks);
            Ok(vfs.view.open_database())
        } else if has(ffi::SQLITE_OPEN_WAL) {
            vfs.view.open_log(path(name))
        } else if has(ffi::SQLITE_OPEN_MAIN_JOURNAL) {
            vfs.view.open_journal(path(name), has(ffi::SQLITE_OPEN_CREATE))
        } else {
            return open_in_unix(file);
        };
        let base = sqlite3_file { pMethods: &METHODS };
        let place = file.cast::<Handle>();
        code(opened.map(|file| place.write(Handle { base, file, vfs, locks })), ffi::SQLITE_IOERR)
    }

    fn delete(vfs: *mut sqlite3_vfs, name: *const c_char, syncs_folder: c_int) {
        let vfs = &*vfs.cast::<Registered>();
        let disk = &vfs.view.files.disk;
        match disk.remove(path(name)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => ffi::SQLITE_IOERR_DELETE_NOENT,
            Ok(()) if syncs_folder != 0 => {
                code(disk.sync_folder_of(path(name)), ffi::SQLITE_IOERR_DIR_FSYNC)
            }
            result => code(result, ffi::SQLITE_IOERR_DELETE),
        }
    }

    // To SQLite, an empty file does not exist.
    fn exists(vfs: *mut sqlite3_vfs, name: *const c_char, _: c_int, answer: *mut c_int) {
        let vfs = &*vfs.cast::<Registered>();
        let len = vfs.view.files.disk.len(path(name));
        code(len.map(|len| *answer = (len > Some(0)).into()), ffi::SQLITE_IOERR_ACCESS)
    }

    fn close(file: *mut sqlite3_file) {
        let Handle { vfs, locks, .. } = file.cast::<Handle>().read();
        if !locks.is_null() {
            vfs.locks.take();
            vfs.view.index.set(None);
        }
        call!(locks, xClose).unwrap_or(ffi::SQLITE_OK)
    }

    fn read(file: *mut sqlite3_file, buffer: *mut c_void, len: c_int, at: i64) {
        let buffer = slice::from_raw_parts_mut(buffer.cast(), len as usize);
        match handle(file).file.read(buffer, at as u64) {
            Ok(count) if count < buffer.len() => {
                buffer[count..].fill(0);
                ffi::SQLITE_IOERR_SHORT_READ
            }
            result => code(result.map(drop), ffi::SQLITE_IOERR_READ),
        }
    }

    fn write(file: *mut sqlite3_file, bytes: *const c_void, len: c_int, at: i64) {
        let bytes = slice::from_raw_parts(bytes.cast(), len as usize);
        code(handle(file).file.write(bytes, at as u64), ffi::SQLITE_IOERR_WRITE)
    }

    fn truncate(file: *mut sqlite3_file, len: i64) {
        code(handle(file).file.truncate(len as u64), ffi::SQLITE_IOERR_TRUNCATE)
    }

    fn sync(file: *mut sqlite3_file, _: c_int) {
        code(handle(file).file.sync(), ffi::SQLITE_IOERR_FSYNC)
    }

    fn len(file: *mut sqlite3_file, answer: *mut i64) {
        code(handle(file).file.len().map(|len| *answer = len as i64), ffi::SQLITE_IOERR_FSTAT)
    }

    fn map_index(
        file: *mut sqlite3_file,
        region: c_int,
        len: c_int,
        extends: c_int,
        address: *mut *mut c_void,
    ) {
        let Handle { vfs, locks, .. } = handle(file);
        let code = call!(*locks, xShmMap, region, len, extends, address);
        if region == 0 && code == Some(ffi::SQLITE_OK) {
            vfs.view.index.set(NonNull::new((*address).cast()));
        }
        code.unwrap_or(ffi::SQLITE_IOERR_SHMMAP)
    }

    fn unmap_index(file: *mut sqlite3_file, deletes: c_int) {
        let Handle { vfs, locks, .. } = handle(file);
        vfs.view.index.set(None);
        call!(*locks, xShmUnmap, deletes).unwrap_or(ffi::SQLITE_OK)
    }
}

unsafe extern "C" fn barrier(file: *mut sqlite3_file) {
    // SAFETY: only SQLite calls it, with a `Handle` of ours.
    unsafe { call!(handle(file).locks, xShmBarrier) };
}

// These two answer as `unix` does on Linux.
extern "C" fn sector_size(_: *mut sqlite3_file) -> c_int {
    BLOCK as c_int
}

extern "C" fn characteristics(_: *mut sqlite3_file) -> c_int {
    ffi::SQLITE_IOCAP_POWERSAFE_OVERWRITE | ffi::SQLITE_IOCAP_SUBPAGE_READ
}

/// A method that is left to `unix`.
macro_rules! pass {
    ([$method:ident] $($argument:ident: $type:ty),*) => {{
        callbacks! {
            fn method(file: *mut sqlite3_file $(, $argument: $type)*) {
                call!(handle(file).locks, $method $(, $argument)*).unwrap_or(ffi::SQLITE_NOTFOUND)
            }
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
    xFileSize: Some(len),
    xLock: pass!([xLock] level: c_int),
    xUnlock: pass!([xUnlock] level: c_int),
    xCheckReservedLock: pass!([xCheckReservedLock] answer: *mut c_int),
    xFileControl: pass!([xFileControl] operation: c_int, argument: *mut c_void),
    xSectorSize: Some(sector_size),
    xDeviceCharacteristics: Some(characteristics),
    xShmMap: Some(map_index),
    xShmLock: pass!([xShmLock] first: c_int, count: c_int, flags: c_int),
    xShmBarrier: Some(barrier),
    xShmUnmap: Some(unmap_index),
    xFetch: None,
    xUnfetch: None,
};
