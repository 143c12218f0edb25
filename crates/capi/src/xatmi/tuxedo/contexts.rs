//! Tuxedo's contexts are numbers: `tpinit` makes one, `tpgetctxt` only reads it, `tpterm` ends it.

use std::ptr::without_provenance_mut;

use atmiq_client::xatmi::notices;
use atmiq_proto::model::Rules;

use crate::{
    context::with_slot,
    xatmi::{
        contexts::{tpfreectxt, tpinit, tpnewctxt, tpsetctxt, tpterm},
        prelude::*,
        server::is_server_thread,
    },
};

/// A bit of TPINIT.flags. Like the other TPU_ bits it chooses among ways to get unsolicited
/// messages, of which there are none.
#[allow(dead_code, reason = "C programs use it")]
pub const TPU_THREAD: c_long = 0x80;

const NONE: c_long = TPNULLCONTEXT as c_long;
const SINGLE: c_long = TPSINGLECONTEXT as c_long;

fn current() -> TpResult<c_long> {
    with_slot(|slot| {
        Ok(match slot {
            None => NONE,
            Some(context) if context.is_implicit() => SINGLE,
            Some(context) => context.handle() as c_long,
        })
    })
}

fn handle(number: c_long) -> TPCONTEXT_T {
    without_provenance_mut(number as usize)
}

exports! {
    /// tpinit. With TPMULTICONTEXTS in tpinfo->flags, each call makes a context and moves to it.
    /// In a server it fails with TPEPROTO.
    fn atmiq_tuxedo_tpinit(tpinfo: *mut TPINIT) -> c_int = {
        let info = tpinfo.as_ref();
        let flags = info.map_or(0, |info| info.flags);
        let has_password = info.is_some_and(|info| info.passwd[0] != 0 || info.datalen != 0);
        notices::PASSWORD.give_if(has_password);
        let attach = || tpinit(tpinfo);
        if is_server_thread() && !Rules::TUXEDO.server_may_call_tpinit {
            let refusal = ErrorKind::WrongState.because("a server is attached already");
            return status(|| Err(refusal.into()));
        }
        if flags & c_long::from(TPMULTICONTEXTS) == 0 {
            let claim = |context: &mut Context| {
                context.claim(&Rules::TUXEDO);
                Ok(())
            };
            return attach().min(status(|| with_context(claim)));
        }
        let previous = current().unwrap_or(NONE);
        let made = tpnewctxt(0, 1);
        if !made.is_null() && attach() == 0 {
            return 0;
        }
        tpfreectxt(made);
        if previous > NONE {
            tpsetctxt(handle(previous), TPNOFLAGS);
        }
        -1
    };

    /// tpterm, which also frees a context that tpinit made.
    fn atmiq_tuxedo_tpterm() -> c_int = {
        let result = tpterm();
        if let (0, Ok(number @ 1..)) = (result, current()) {
            tpfreectxt(handle(number));
        }
        result
    };

    /// tpgetctxt, which leaves the context with the thread. It stores the context's number,
    /// TPSINGLECONTEXT if it was made without TPMULTICONTEXTS, or TPNULLCONTEXT.
    fn atmiq_tuxedo_tpgetctxt(context: *mut c_long, flags: c_long) -> c_int = status(|| {
        pointer::check_flags(flags, TPNOFLAGS)?;
        *pointer::required(context, "context")? = current()?;
        Ok(())
    });

    /// tpsetctxt, by number. One thread at a time can use a context.
    fn atmiq_tuxedo_tpsetctxt(context: c_long, flags: c_long) -> c_int = {
        if context != SINGLE {
            return tpsetctxt(handle(context), flags);
        }
        status(|| {
            pointer::check_flags(flags, TPNOFLAGS)?;
            match current()? {
                NONE | SINGLE => Ok(()),
                _ => {
                    let problem = "this thread uses a context made with TPMULTICONTEXTS";
                    Err(TpError::new(TPEPROTO, problem))
                }
            }
        })
    };
}
