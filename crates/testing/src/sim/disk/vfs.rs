//! The disk as a SQLite file system. It serves one connection at a time, so locks never conflict.
#![allow(unsafe_code)]

use std::{
    cell::RefCell,
    ffi::{CStr, c_char, c_int, c_void},
    ptr,
    rc::Rc,
    slice,
    sync::Once,
};

use rusqlite::ffi::*;

use super::{Disk, Failure, Inode, Io};

const NAME: &CStr = c"simulated";

thread_local! {
    static MOUNTED: RefCell<Option<Rc<RefCell<Disk>>>> = const { RefCell::new(None) };
}

/// Makes `disk` the one that this thread's connections use. Gives the file system's name.
pub fn mount(disk: Rc<RefCell<Disk>>) -> &'static str {
    static REGISTRATION: Once = Once::new();
    // SAFETY: SQLite always has a default VFS, whose clock, sleep and randomness ignore the VFS
    // that they are given. Ours is leaked, so it outlives every connection.
    REGISTRATION.call_once(|| unsafe {
        let vfs = sqlite3_vfs {
            iVersion: 2,
            szOsFile: size_of::<Handle>() as c_int,
            pNext: ptr::null_mut(),
            zName: NAME.as_ptr(),
            pAppData: ptr::null_mut(),
            xOpen: Some(open),
            xDelete: Some(delete),
            xAccess: Some(access),
            xFullPathname: Some(full_pathname),
            ..*sqlite3_vfs_find(ptr::null())
        };
        assert_eq!(sqlite3_vfs_register(Box::leak(Box::new(vfs)), 0), SQLITE_OK);
    });
    MOUNTED.set(Some(disk));
    NAME.to_str().expect("it is ASCII")
}

fn with_disk<T>(action: impl FnOnce(&mut Disk) -> T) -> T {
    MOUNTED.with_borrow(|disk| action(&mut disk.as_ref().expect("mounted").borrow_mut()))
}

fn code(result: Io, if_failed: c_int) -> c_int {
    match result {
        Ok(()) => SQLITE_OK,
        Err(Failure::NoRoom) => SQLITE_FULL,
        Err(Failure::Io) => if_failed,
    }
}

#[repr(C)]
struct Handle {
    base: sqlite3_file,
    inode: Inode,
    /// SQLite's own VFS syncs the folder with the first sync of a journal or a log.
    must_sync_folder: bool,
    /// The log's index, which SQLite builds anew for the first connection.
    shared_memory: Vec<Vec<u64>>,
}

static METHODS: sqlite3_io_methods = sqlite3_io_methods {
    iVersion: 2,
    xClose: Some(close),
    xRead: Some(read),
    xWrite: Some(write),
    xTruncate: Some(truncate),
    xSync: Some(sync),
    xFileSize: Some(file_size),
    xLock: Some(lock),
    xUnlock: Some(lock),
    xCheckReservedLock: Some(check_reserved_lock),
    xFileControl: Some(file_control),
    xSectorSize: Some(sector_size),
    xDeviceCharacteristics: Some(device_characteristics),
    xShmMap: Some(shm_map),
    xShmLock: Some(shm_lock),
    xShmBarrier: Some(shm_barrier),
    xShmUnmap: Some(shm_unmap),
    xFetch: None,
    xUnfetch: None,
};

/// Each body may rely on the pointers that SQLite's contract for that method promises.
macro_rules! callbacks {
    ($(fn $name:ident($($argument:tt: $type:ty),* $(,)?) $body:block)*) => {$(
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            // SAFETY: only SQLite calls it, and a file is one that `open` made a `Handle`.
            unsafe { $body }
        }
    )*};
}

callbacks! {
    fn open(
        _: *mut sqlite3_vfs,
        name: *const c_char,
        file: *mut sqlite3_file,
        flags: c_int,
        granted: *mut c_int,
    ) {
        (*file).pMethods = ptr::null();
        let name = (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy());
        let may_create = flags & SQLITE_OPEN_CREATE != 0;
        let Ok(inode) = with_disk(|disk| disk.open(name.as_deref(), may_create)) else {
            return SQLITE_CANTOPEN;
        };
        let is_log = flags & (SQLITE_OPEN_MAIN_JOURNAL | SQLITE_OPEN_WAL) != 0;
        file.cast::<Handle>().write(Handle {
            base: sqlite3_file { pMethods: &METHODS },
            inode,
            must_sync_folder: may_create && is_log,
            shared_memory: Vec::new(),
        });
        if !granted.is_null() {
            *granted = flags;
        }
        SQLITE_OK
    }

    fn delete(_: *mut sqlite3_vfs, name: *const c_char, syncs_folder: c_int) {
        let name = CStr::from_ptr(name).to_string_lossy();
        let deleted = with_disk(|disk| {
            disk.delete(&name)?;
            if syncs_folder != 0 { disk.sync_folder() } else { Ok(()) }
        });
        code(deleted, SQLITE_IOERR_DELETE)
    }

    fn access(_: *mut sqlite3_vfs, name: *const c_char, question: c_int, answer: *mut c_int) {
        let name = CStr::from_ptr(name).to_string_lossy();
        let size = with_disk(|disk| disk.size_of(&name));
        // To SQLite's own VFS an empty file does not exist.
        *answer = size.is_some_and(|size| size > 0 || question != SQLITE_ACCESS_EXISTS).into();
        SQLITE_OK
    }

    fn full_pathname(_: *mut sqlite3_vfs, name: *const c_char, room: c_int, full: *mut c_char) {
        let len = CStr::from_ptr(name).count_bytes() + 1;
        if len > room as usize {
            return SQLITE_CANTOPEN;
        }
        full.copy_from(name, len);
        SQLITE_OK
    }

    fn close(file: *mut sqlite3_file) {
        file.cast::<Handle>().drop_in_place();
        SQLITE_OK
    }

    fn read(file: *mut sqlite3_file, buffer: *mut c_void, len: c_int, offset: i64) {
        let inode = (*file.cast::<Handle>()).inode;
        let buffer = slice::from_raw_parts_mut(buffer.cast(), len as usize);
        match with_disk(|disk| disk.read(inode, offset as usize, buffer)) {
            Ok(true) => SQLITE_OK,
            Ok(false) => SQLITE_IOERR_SHORT_READ,
            Err(_) => SQLITE_IOERR_READ,
        }
    }

    fn write(file: *mut sqlite3_file, data: *const c_void, len: c_int, offset: i64) {
        let inode = (*file.cast::<Handle>()).inode;
        let data = slice::from_raw_parts(data.cast(), len as usize);
        code(with_disk(|disk| disk.write(inode, offset as usize, data)), SQLITE_IOERR_WRITE)
    }

    fn truncate(file: *mut sqlite3_file, size: i64) {
        let inode = (*file.cast::<Handle>()).inode;
        code(with_disk(|disk| disk.truncate(inode, size as usize)), SQLITE_IOERR_TRUNCATE)
    }

    fn sync(file: *mut sqlite3_file, _: c_int) {
        let handle = &mut *file.cast::<Handle>();
        let synced = with_disk(|disk| {
            disk.sync(handle.inode)?;
            match std::mem::take(&mut handle.must_sync_folder) {
                true => disk.sync_folder(),
                false => Ok(()),
            }
        });
        code(synced, SQLITE_IOERR_FSYNC)
    }

    fn file_size(file: *mut sqlite3_file, size: *mut i64) {
        let inode = (*file.cast::<Handle>()).inode;
        *size = with_disk(|disk| disk.files[inode].size()) as i64;
        SQLITE_OK
    }

    fn check_reserved_lock(_: *mut sqlite3_file, is_locked: *mut c_int) {
        *is_locked = 0;
        SQLITE_OK
    }

    fn file_control(file: *mut sqlite3_file, operation: c_int, argument: *mut c_void) {
        if operation != SQLITE_FCNTL_SIZE_HINT {
            return SQLITE_NOTFOUND;
        }
        let (inode, size) = ((*file.cast::<Handle>()).inode, *argument.cast::<i64>());
        code(with_disk(|disk| disk.allocate(inode, size as usize)), SQLITE_IOERR_WRITE)
    }

    fn shm_map(
        file: *mut sqlite3_file,
        index: c_int,
        len: c_int,
        may_extend: c_int,
        address: *mut *mut c_void,
    ) {
        let regions = &mut (*file.cast::<Handle>()).shared_memory;
        while may_extend != 0 && regions.len() <= index as usize {
            regions.push(vec![0; len as usize / size_of::<u64>()]);
        }
        let region = regions.get_mut(index as usize);
        *address = region.map_or(ptr::null_mut(), |region| region.as_mut_ptr().cast());
        SQLITE_OK
    }

    fn shm_unmap(file: *mut sqlite3_file, _: c_int) {
        (*file.cast::<Handle>()).shared_memory.clear();
        SQLITE_OK
    }
}

extern "C" fn lock(_: *mut sqlite3_file, _: c_int) -> c_int {
    SQLITE_OK
}

extern "C" fn shm_lock(_: *mut sqlite3_file, _: c_int, _: c_int, _: c_int) -> c_int {
    SQLITE_OK
}

extern "C" fn shm_barrier(_: *mut sqlite3_file) {}

// These two answer as SQLite's own VFS does on Linux.
extern "C" fn sector_size(_: *mut sqlite3_file) -> c_int {
    4096
}

extern "C" fn device_characteristics(_: *mut sqlite3_file) -> c_int {
    SQLITE_IOCAP_POWERSAFE_OVERWRITE | SQLITE_IOCAP_SUBPAGE_READ
}
