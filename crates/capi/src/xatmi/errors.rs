//! `tperrno`, and which code each failure gets.

use std::{
    cell::{Cell, RefCell},
    ffi::{c_char, c_int, c_long},
};

use atmiq_proto::model::{Error, ErrorKind};

use super::constants::*;
use crate::{boundary::shield, pointer, settings};

const DETAIL_LEN: usize = 1024;

// Fixed arrays need no destructor, so they work to the very end of a thread.
thread_local! {
    static TPERRNO: Cell<c_int> = const { Cell::new(0) };
    static TPURCODE: Cell<c_long> = const { Cell::new(0) };
    static LAST: Cell<(c_int, [c_char; DETAIL_LEN])> = const { Cell::new((0, [0; DETAIL_LEN])) };
    static TEXT: RefCell<[c_char; DETAIL_LEN + 64]> = const { RefCell::new([0; DETAIL_LEN + 64]) };
}

pub(super) struct TpError {
    pub code: c_int,
    /// Set if the code is TPEDIAGNOSTIC.
    pub diagnostic: c_long,
    pub message: String,
}

pub(super) type TpResult<T> = Result<T, TpError>;

impl TpError {
    pub fn new(code: c_int, message: impl Into<String>) -> Self {
        Self {
            code,
            diagnostic: 0,
            message: message.into(),
        }
    }

    /// For the calls that have a TPQCTL to hold a diagnostic.
    pub fn of_queue_call(error: Error) -> Self {
        let diagnostic = match error.kind() {
            ErrorKind::InvalidOption | ErrorKind::Conflict => QMEINVAL,
            ErrorKind::Busy => QMEINUSE,
            ErrorKind::UnknownQueue => QMEBADQUEUE,
            ErrorKind::UnknownMessage => QMEBADMSGID,
            ErrorKind::NoMessage => QMENOMSG,
            ErrorKind::Full => QMENOSPACE,
            ErrorKind::Storage => QMEOS,
            ErrorKind::Damaged => QMESYSTEM,
            _ => return error.into(),
        };
        Self {
            diagnostic,
            ..Self::new(TPEDIAGNOSTIC, error.to_string())
        }
    }
}

impl From<Error> for TpError {
    fn from(error: Error) -> Self {
        use ErrorKind::*;
        let code = match error.kind() {
            InvalidArgument | InvalidOption => TPEINVAL,
            WrongState => TPEPROTO,
            NoDaemon | NoService | UnknownSpace | UnknownQueue | UnknownMessage | NoMessage => {
                TPENOENT
            }
            PermissionDenied => TPEPERM,
            Full | Busy => TPELIMIT,
            BadDescriptor => TPEBADDESC,
            Duplicate | Conflict => TPEMATCH,
            BadBookmark => TPENOENT,
            WrongType => TPEOTYPE,
            TimedOut | CommitUnknown => TPETIME,
            Interrupted => TPGOTSIG,
            WouldBlock => TPEBLOCK,
            TransactionEnded => TPETRAN,
            RolledBack => TPEABORT,
            DaemonLost | ServiceError => TPESVCERR,
            Os => TPEOS,
            Resource => TPERMERR,
            Hazard => TPEHAZARD,
            Heuristic => TPEHEURISTIC,
            Storage | Damaged | Protocol => TPESYSTEM,
        };
        Self::new(code, error.to_string())
    }
}

/// Runs the body of an export. On failure, sets `tperrno` and gives `failure`.
pub(super) fn export<T>(failure: T, body: impl FnOnce() -> TpResult<T>) -> T {
    export_unconfigured(failure, || {
        settings::load()?;
        body()
    })
}

/// [`export`] for a call that must be able to tell why the settings cannot be read.
pub(super) fn export_for_reports<T>(failure: T, body: impl FnOnce() -> TpResult<T>) -> T {
    export_unconfigured(failure, || {
        let _ = settings::load();
        body()
    })
}

fn export_unconfigured<T>(failure: T, body: impl FnOnce() -> TpResult<T>) -> T {
    shield(body).unwrap_or_else(|error| {
        LAST.set((error.code, pointer::text_array(&error.message)));
        TPERRNO.set(error.code);
        failure
    })
}

/// [`export`] for a call that gives 0 or -1.
pub(super) fn status(body: impl FnOnce() -> TpResult<()>) -> c_int {
    export(-1, || body().map(|()| 0))
}

pub(super) fn set_urcode(code: c_long) {
    TPURCODE.set(code);
}

exports! {
    /// The address behind the macro tperrno: this thread's last error.
    fn _exget_tperrno_addr() -> *mut c_int = TPERRNO.with(Cell::as_ptr);

    /// The address behind the macro tpurcode.
    fn _exget_tpurcode_addr() -> *mut c_long = TPURCODE.with(Cell::as_ptr);

    /// Names an error and the cause of this thread's last one: "6:TPENOENT (last error 6: cause)".
    /// The text lasts until this thread's next tpstrerror.
    fn tpstrerror(err: c_int) -> *mut c_char =
        export_for_reports(c"unknown error".as_ptr().cast_mut(), || {
            let name = name_of!(err;
                TPMINVAL TPEABORT TPEBADDESC TPEBLOCK TPEINVAL TPELIMIT TPENOENT TPEOS TPEPERM
                TPEPROTO TPESVCERR TPESVCFAIL TPESYSTEM TPETIME TPETRAN TPGOTSIG TPERMERR TPEITYPE
                TPEOTYPE TPERELEASE TPEHAZARD TPEHEURISTIC TPEEVENT TPEMATCH TPEDIAGNOSTIC TPEMIB
                TPERFU26 TPERFU27 TPERFU28 TPERFU29 TPINITFAIL
            );
            let (last, detail) = LAST.get();
            let detail = String::from_utf8_lossy(pointer::until_nul(&detail));
            Ok(TEXT.with_borrow_mut(|text| {
                pointer::fill_text(text, &format!("{err}:{name} (last error {last}: {detail})"));
                text.as_mut_ptr()
            }))
        });
}
