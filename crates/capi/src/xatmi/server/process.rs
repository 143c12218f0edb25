//! What a server's arguments and options do to its process.

use std::{
    ffi::CString,
    fs::{File, OpenOptions},
    os::unix::ffi::OsStrExt,
};

use atmiq_client::xatmi::server::{Options, complain};
use nix::{
    errno::Errno,
    sys::mman::{MlockAllFlags, mlockall},
    unistd::{dup2_stderr, dup2_stdout},
};

use crate::xatmi::prelude::*;

/// What `tpsvrinit` gets.
#[derive(Clone, Copy)]
pub(super) struct Arguments {
    pub argc: c_int,
    pub argv: *mut *mut c_char,
}

impl Arguments {
    /// Those of the dialect's variable, for a program that was given none.
    pub unsafe fn or_from_environment(self, dialect: Dialect) -> Self {
        let variable = dialect.rules().server_options_variable;
        let Some(text) = variable.and_then(std::env::var_os) else {
            return self;
        };
        if self.argc != 1 || self.argv.is_null() {
            return self;
        }
        let words = text.as_bytes().split(u8::is_ascii_whitespace);
        let words = words.filter(|word| !word.is_empty());
        // Never freed: programs keep pointers into `argv`.
        let words = words.map(|word| CString::new(word).unwrap_or_default().into_raw());
        // SAFETY: `argv` has one string.
        let program = unsafe { *self.argv };
        let all = [program].into_iter().chain(words);
        let all = all.chain([std::ptr::null_mut()]).collect::<Vec<_>>().leak();
        Self {
            argc: all.len() as c_int - 1,
            argv: all.as_mut_ptr(),
        }
    }

    pub unsafe fn words(self) -> Result<Vec<String>> {
        let count = if self.argv.is_null() { 0 } else { self.argc };
        let word = |index| {
            // SAFETY: `argv` has `argc` strings.
            let bytes = unsafe { pointer::bytes(*self.argv.add(index as usize), "argv") }?;
            Ok(String::from_utf8_lossy(bytes).into())
        };
        (0..count).map(word).collect()
    }
}

fn redirect(path: Option<&str>, replace: impl FnOnce(&File) -> nix::Result<()>) -> Result<()> {
    let Some(path) = path else {
        return Ok(());
    };
    let file = OpenOptions::new().append(true).create(true).open(path);
    let replaced = file.and_then(|file| Ok(replace(&file)?));
    replaced.map_err(|cause| Error::os(&format!("write {path}"), cause))
}

/// Before `tpsvrinit`.
pub(super) fn prepare(options: &Options) -> Result<()> {
    redirect(options.errors.as_deref(), |file| dup2_stderr(file))?;
    redirect(options.output.as_deref(), |file| dup2_stdout(file))?;
    for (name, value) in &options.variables {
        // SAFETY: as safe as a `setenv` at the start of the program's `main`, which this is.
        unsafe { std::env::set_var(name, value) };
    }
    if let Some(increment) = options.niceness {
        Errno::clear();
        // SAFETY: no conditions.
        if unsafe { libc::nice(increment) } == -1 && Errno::last_raw() != 0 {
            complain(Error::os("change the priority as -n asks", Errno::last()));
        }
    }
    Ok(())
}

/// After `tpsvrinit`. Later pages are not locked, as that could make an allocation fail.
pub(super) fn settle(options: &Options) {
    if options.locks_memory
        && let Err(cause) = mlockall(MlockAllFlags::MCL_CURRENT)
    {
        complain(Error::os("lock the memory as -l asks", cause));
    }
}
