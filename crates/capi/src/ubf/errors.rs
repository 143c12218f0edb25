//! `Berror`, and which code each failure gets.

use std::{
    cell::{Cell, RefCell},
    ffi::{c_char, c_int},
};

use atmiq_proto::format::ubf::{Error, ErrorKind, FieldId, Result, absent};

use super::{constants::*, text::Stream};
use crate::{
    boundary::{contain_panic, shield},
    pointer,
};

const CAUSE_LEN: usize = 512;

// None of these has a destructor, so they work to the very end of a thread.
thread_local! {
    static BERROR: Cell<c_int> = const { Cell::new(0) };
    static LAST_CODE: Cell<c_int> = const { Cell::new(0) };
    static LAST_CAUSE: RefCell<[c_char; CAUSE_LEN]> = const { RefCell::new([0; CAUSE_LEN]) };
    /// The cause instead, if it was that.
    static LAST_ABSENT: Cell<Option<(FieldId, usize)>> = const { Cell::new(None) };
    static TEXT: RefCell<[c_char; CAUSE_LEN + 64]> = const { RefCell::new([0; CAUSE_LEN + 64]) };
}

fn code(kind: ErrorKind) -> c_int {
    match kind {
        ErrorKind::NotFielded => BNOTFLD,
        ErrorKind::NoSpace => BNOSPACE,
        ErrorKind::NotPresent => BNOTPRES,
        ErrorKind::BadField => BBADFLD,
        ErrorKind::BadType => BTYPERR,
        ErrorKind::BadName => BBADNAME,
        ErrorKind::BadOperation => BEBADOP,
        ErrorKind::Syntax => BSYNTAX,
        ErrorKind::TableUnreadable => BFTOPEN,
        ErrorKind::TableSyntax => BFTSYNTAX,
        ErrorKind::InvalidArgument => BEINVAL,
        ErrorKind::NoMemory => BMALLOC,
        ErrorKind::System => BEUNIX,
    }
}

/// Runs the body of an export. On failure, sets `Berror` and gives `failure`.
pub(super) fn export<T>(failure: T, body: impl FnOnce() -> Result<T>) -> T {
    shield(body).unwrap_or_else(|error| {
        set_error(error);
        failure
    })
}

/// [`export`] for a call that touches only memory. Holding off cancellation would double its time.
#[inline(always)]
pub(super) fn in_memory<T>(failure: T, body: impl FnOnce() -> Result<T>) -> T {
    let guarded = move || Ok::<_, Error>(body().map_err(set_error));
    match contain_panic(guarded).map_err(set_error) {
        Ok(Ok(result)) => result,
        _ => failure,
    }
}

/// [`export`] for a call that gives 0 or -1.
pub(super) fn status(body: impl FnOnce() -> Result<()>) -> c_int {
    export(-1, || body().map(|()| 0))
}

#[cold]
#[inline(never)]
fn set_error(error: Error) {
    LAST_CAUSE.with_borrow_mut(|cause| pointer::fill_text(cause, &error.message));
    set_code(error.kind, None);
}

/// Programs ask for optional fields all the time, so the cause is put in words only when it is read.
#[inline(never)]
pub(super) fn set_absent(id: FieldId, occurrence: usize) {
    set_code(ErrorKind::NotPresent, Some((id, occurrence)));
}

fn set_code(kind: ErrorKind, absent: Option<(FieldId, usize)>) {
    LAST_ABSENT.set(absent);
    LAST_CODE.set(code(kind));
    BERROR.set(code(kind));
}

fn describe(code: c_int) -> String {
    let name = name_of!(code;
        BMINVAL BALIGNERR BNOTFLD BNOSPACE BNOTPRES BBADFLD BTYPERR BEUNIX BBADNAME BMALLOC
        BSYNTAX BFTOPEN BFTSYNTAX BEINVAL BBADTBL BBADVIEW BVFSYNTAX BVFOPEN BBADACM BNOCNAME
        BEBADOP
    );
    let cause = match LAST_ABSENT.get() {
        Some((id, occurrence)) => absent(id, occurrence).message,
        None => {
            LAST_CAUSE.with_borrow(|text| String::from_utf8_lossy(pointer::until_nul(text)).into())
        }
    };
    format!("{code}:{name} (last error {}: {cause})", LAST_CODE.get())
}

/// The address behind the macros Berror and Ferror32: this thread's last error.
#[unsafe(no_mangle)]
pub extern "C" fn ndrx_Bget_Ferror_addr() -> *mut c_int {
    BERROR.with(Cell::as_ptr)
}

/// An older name for ndrx_Bget_Ferror_addr.
#[unsafe(no_mangle)]
pub extern "C" fn _Bget_Ferror_addr() -> *mut c_int {
    ndrx_Bget_Ferror_addr()
}

/// Names an error and the cause of this thread's last one: "5:BNOTPRES (last error 5: cause)".
/// The text lasts until this thread's next Bstrerror.
#[unsafe(no_mangle)]
pub extern "C" fn Bstrerror(err: c_int) -> *mut c_char {
    export(c"unknown error".as_ptr().cast_mut(), || {
        TEXT.with_borrow_mut(|text| pointer::fill_text(text, &describe(err)));
        Ok(TEXT.with(RefCell::as_ptr).cast())
    })
}

/// Writes `prefix`, unless it is NULL, and Bstrerror(Berror) to standard error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn B_error(prefix: *const c_char) {
    export((), || {
        // SAFETY: by the contract in `pointer`.
        let prefix = unsafe { pointer::bytes(prefix, "prefix") }.unwrap_or_default();
        let separator = if prefix.is_empty() { "" } else { ": " };
        let rest = format!("{separator}{}\n", describe(BERROR.get()));
        // A failure to report an error must not replace it.
        _ = Stream::standard_error().put(&[prefix, rest.as_bytes()].concat());
        Ok(())
    });
}
