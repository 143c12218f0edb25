//! What XA lacks, and a library may offer beside its switch as `SWITCH_error` and so on.

#![allow(unsafe_code, reason = "calls C through a loaded library")]

use std::{
    ffi::{CStr, CString, c_char, c_int},
    num::NonZeroU64,
};

use atmiq_proto::{
    model::{ErrorKind, Result},
    xa::{Code, Xid, abi::*},
};
use libloading::os::unix::Library;

use super::{Manager, Switch};

pub(super) struct Extensions {
    error: Option<unsafe extern "C" fn() -> *const c_char>,
    identity: Option<unsafe extern "C" fn(c_int) -> *const c_char>,
    vet: Option<unsafe extern "C" fn(*const c_char, c_int) -> c_int>,
    evict: Option<unsafe extern "C" fn(*const XID, *const XID, c_int) -> c_int>,
    limit_lock_waits: Option<unsafe extern "C" fn(c_int, c_int)>,
    local_id: Option<unsafe extern "C" fn() -> u64>,
    outcome: Option<unsafe extern "C" fn(u64, c_int) -> c_int>,
}

fn find<T: Copy>(library: &Library, switch: &str, suffix: &str) -> Option<T> {
    // SAFETY: a symbol of this name has its field's type, by our convention.
    let symbol = unsafe { library.get::<T>(format!("{switch}_{suffix}")) };
    symbol.ok().map(|symbol| *symbol)
}

/// # Safety
/// `text` is null or a terminated string.
unsafe fn copy(text: *const c_char) -> Option<String> {
    // SAFETY: by this function's contract.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into())
}

impl Extensions {
    pub fn load(library: &Library, switch: &str) -> Self {
        Self {
            error: find(library, switch, "error"),
            identity: find(library, switch, "identity"),
            vet: find(library, switch, "vet"),
            evict: find(library, switch, "evict"),
            limit_lock_waits: find(library, switch, "limit_lock_waits"),
            local_id: find(library, switch, "local_id"),
            outcome: find(library, switch, "outcome"),
        }
    }

    pub fn local_id(&self) -> Option<NonZeroU64> {
        // SAFETY: it takes nothing.
        NonZeroU64::new(unsafe { self.local_id?() })
    }

    pub fn outcome(&self, local_id: NonZeroU64, rmid: c_int) -> Option<Code> {
        // SAFETY: it takes only numbers.
        Some(Code(unsafe { self.outcome?(local_id.get(), rmid) }))
    }

    /// This thread's last failure, on one line.
    pub fn last_error(&self) -> Option<String> {
        // SAFETY: it gives null or a terminated string.
        let text = unsafe { copy(self.error?()) }?;
        let words: Vec<_> = text.split_whitespace().collect();
        (!words.is_empty()).then(|| words.join(" "))
    }
}

impl Switch {
    /// Where this thread's branches would be and whose, for [`Switch::vet`].
    pub fn identity(&self) -> Result<String> {
        let Some(identity) = self.extensions.identity else {
            return Ok(String::new());
        };
        // SAFETY: it gives null or a terminated string.
        unsafe { copy(identity(self.rmid)) }.ok_or_else(|| self.complaint())
    }

    /// Fails, with the remedy, if this thread could not finish the branches of `identity`.
    pub fn vet(&self, identity: &str) -> Result<()> {
        let identity = CString::new(identity).unwrap_or_default();
        // SAFETY: the string outlives the call.
        let code = (self.extensions.vet).map(|vet| unsafe { vet(identity.as_ptr(), self.rmid) });
        self.check(code)
    }

    /// Ends the unprepared branches of a range of transactions, whichever process has them.
    pub fn evict(&self, first: &Xid, last: &Xid) -> Result<()> {
        let (first, last) = (first.to_c(), last.to_c());
        // SAFETY: the XIDs outlive the call.
        let code = (self.extensions.evict).map(|evict| unsafe { evict(&first, &last, self.rmid) });
        self.check(code)
    }

    /// While a thread holds branches that only it can prepare, it must not wait long for a lock.
    pub fn limit_lock_waits(&self, is_limited: bool) {
        if let Some(limit) = self.extensions.limit_lock_waits {
            // SAFETY: it takes only numbers.
            unsafe { limit(is_limited.into(), self.rmid) }
        }
    }

    fn check(&self, code: Option<c_int>) -> Result<()> {
        match code.map(Code) {
            None | Some(Code(XA_OK)) => Ok(()),
            Some(_) => Err(self.complaint()),
        }
    }

    fn complaint(&self) -> atmiq_proto::model::Error {
        let text = self.extensions.last_error().unwrap_or_default();
        ErrorKind::Resource.because(format!("resource {}: {text}", self.name()))
    }
}
