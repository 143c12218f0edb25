//! Calls into another resource manager's library.

#![allow(unsafe_code, reason = "calls C through a loaded library")]

use std::{
    error::Error as _,
    ffi::{CString, c_char, c_int, c_long},
    num::NonZeroU64,
    time::Duration,
};

use atmiq_proto::{
    model::{Error, ErrorKind, Name, Result},
    xa::{Code, Resource, Xid, abi::*},
};
use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL};

use super::{Manager, extensions::Extensions};

/// The one function of an Enduro/X driver library. It returns the switch.
pub const DRIVER_ENTRY: &str = "ndrx_get_xa_switch";

const SCAN_PAGE_LEN: usize = 64;

/// How long to press a participant that answers XA_RETRY, before leaving it for later.
const RETRY_PAUSES: [Duration; 3] = [
    Duration::from_millis(5),
    Duration::from_millis(50),
    Duration::from_millis(250),
];

type InfoEntry = Option<unsafe extern "C" fn(*mut c_char, c_int, c_long) -> c_int>;
type BranchEntry = Option<unsafe extern "C" fn(*mut XID, c_int, c_long) -> c_int>;

/// A loaded switch. Its library is trusted to keep XA's contract, and is never unloaded.
pub struct Switch {
    pub resource: Resource,
    pub rmid: c_int,
    entries: xa_switch_t,
    pub(super) extensions: Extensions,
}

impl Switch {
    pub fn load(resource: Resource, rmid: c_int) -> Result<Self> {
        let failed = |cause: libloading::Error| {
            let cause = cause
                .source()
                .map_or(cause.to_string(), ToString::to_string);
            ErrorKind::Resource.because(format!("resource {}: {cause}", resource.name))
        };
        let flags = RTLD_LAZY | RTLD_LOCAL | libc::RTLD_NODELETE;
        // SAFETY: the configuration vouches for the library.
        let open = |path| unsafe { Library::open(path, flags) };
        let mut attempts = resource.libraries.iter().map(Some).map(open);
        let first = attempts.next().unwrap_or_else(|| Ok(Library::this()));
        let library = first.or_else(|cause| attempts.find_map(|l| l.ok()).ok_or(cause));
        let library = library.map_err(failed)?;
        // SAFETY: the configuration vouches for what the symbol is.
        let entries = unsafe {
            match resource.switch.as_str() {
                DRIVER_ENTRY => {
                    let entry = library.get::<extern "C" fn() -> *const xa_switch_t>(DRIVER_ENTRY);
                    entry.map_err(failed)?()
                }
                symbol => *library.get::<*const xa_switch_t>(symbol).map_err(failed)?,
            }
            .as_ref()
        };
        let entries = *entries.ok_or_else(|| {
            ErrorKind::Resource.because(format!("resource {}: no switch", resource.name))
        })?;
        Ok(Self {
            extensions: Extensions::load(&library, &resource.switch),
            resource,
            rmid,
            entries,
        })
    }

    /// Whether it calls `ax_reg` when it has work, in place of being sent `xa_start`.
    pub fn registers_itself(&self) -> bool {
        self.entries.flags & TMREGISTER != 0
    }

    /// Opens it for this thread. Repeating that is harmless.
    pub fn open(&self) -> Result<()> {
        self.with_info("xa_open", self.entries.xa_open_entry, &self.resource.open)
    }

    pub fn close(&self) -> Result<()> {
        self.with_info(
            "xa_close",
            self.entries.xa_close_entry,
            &self.resource.close,
        )
    }

    pub fn start(&self, xid: &Xid, flags: c_long) -> Code {
        self.reopening(self.entries.xa_start_entry, xid, flags)
    }

    pub fn end(&self, xid: &Xid, flags: c_long) -> Code {
        self.with_xid(self.entries.xa_end_entry, xid, flags)
    }

    /// A failure closes a resource manager, so a call that is safe to repeat opens it and does.
    fn reopening(&self, entry: BranchEntry, xid: &Xid, flags: c_long) -> Code {
        match self.with_xid(entry, xid, flags) {
            Code(XAER_RMFAIL | XAER_PROTO) if self.open().is_ok() => {
                self.with_xid(entry, xid, flags)
            }
            code => code,
        }
    }

    fn with_xid(&self, entry: BranchEntry, xid: &Xid, flags: c_long) -> Code {
        // SAFETY: the XID outlives the call.
        Code(entry.map_or(XAER_INVAL, |entry| unsafe {
            entry(&mut xid.to_c(), self.rmid, flags)
        }))
    }

    fn with_info(&self, call: &str, entry: InfoEntry, info: &str) -> Result<()> {
        let code = match (entry, CString::new(info)) {
            (Some(entry), Ok(info)) => {
                // A copy of the full size, as some libraries parse it in place.
                let mut info = info.into_bytes_with_nul();
                info.resize(info.len().max(MAXINFOSIZE), 0);
                // SAFETY: the string is terminated and outlives the call.
                unsafe { entry(info.as_mut_ptr().cast(), self.rmid, TMNOFLAGS) }
            }
            _ => XAER_INVAL,
        };
        match code {
            XA_OK => Ok(()),
            code => Err(self.failure(call, Code(code))),
        }
    }
}

impl Manager for Switch {
    fn name(&self) -> &Name {
        &self.resource.name
    }

    fn failure(&self, call: &str, code: Code) -> Error {
        let mut message = format!("resource {}: {call} gave {code}", self.name());
        if let Some(text) = self.extensions.last_error() {
            message += &format!(": {text}");
        }
        ErrorKind::Resource.because(message)
    }

    fn prepare(&mut self, xid: &Xid) -> Code {
        self.with_xid(self.entries.xa_prepare_entry, xid, TMNOFLAGS)
    }

    fn local_id(&self) -> Option<NonZeroU64> {
        self.extensions.local_id()
    }

    fn outcome(&self, local_id: NonZeroU64) -> Option<Code> {
        self.extensions.outcome(local_id, self.rmid)
    }

    fn commit_in_one_phase(&mut self, xid: &Xid) -> Code {
        self.with_xid(self.entries.xa_commit_entry, xid, TMONEPHASE)
    }

    fn finish(&mut self, xid: &Xid, commit: bool) -> (Code, bool) {
        let entry = match commit {
            true => self.entries.xa_commit_entry,
            false => self.entries.xa_rollback_entry,
        };
        let mut code = self.with_xid(entry, xid, TMNOFLAGS);
        let mut is_repeat = false;
        for pause in RETRY_PAUSES {
            match code.0 {
                XA_RETRY => std::thread::sleep(pause),
                XAER_RMFAIL | XAER_PROTO if !is_repeat && self.open().is_ok() => {}
                _ => break,
            }
            (code, is_repeat) = (self.with_xid(entry, xid, TMNOFLAGS), true);
        }
        (code, is_repeat)
    }

    fn forget(&mut self, xid: &Xid) -> Code {
        self.with_xid(self.entries.xa_forget_entry, xid, TMNOFLAGS)
    }

    fn recover(&mut self) -> Result<Vec<Xid>> {
        let scan = |page: &mut [XID], flags| match self.entries.xa_recover_entry {
            // SAFETY: the array has the length that is passed.
            Some(entry) => unsafe { entry(page.as_mut_ptr(), page.len() as _, self.rmid, flags) },
            None => XAER_RMERR,
        };
        let mut page = [Xid::NULL; SCAN_PAGE_LEN];
        let mut found = Vec::new();
        let mut flags = TMSTARTRSCAN;
        loop {
            let result = scan(&mut page, std::mem::take(&mut flags));
            let count =
                usize::try_from(result).map_err(|_| self.failure("xa_recover", Code(result)))?;
            let xids: Vec<_> = page.iter().take(count).filter_map(Xid::from_c).collect();
            // Some resource managers start over at each call.
            let is_repeat = xids.first().is_none_or(|first| found.contains(first));
            found.extend(xids.into_iter().filter(|_| !is_repeat));
            if count < SCAN_PAGE_LEN || is_repeat {
                scan(&mut page[..0], TMENDRSCAN);
                return Ok(found);
            }
        }
    }
}
