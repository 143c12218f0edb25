//! Being a server. One thread takes the calls; run copies of the process for more.

mod dispatch;
mod options;
mod table;

use std::ffi::{c_char, c_int, c_long, c_void};

use self::{dispatch::Hooks, table::Function};
use super::{
    constants::ATMI_SRVLIB_NOLONGJUMP,
    errors::{export, status},
    types::CLIENTID,
};
use crate::{capi::pointer, xa::abi::xa_switch_t};

pub(super) use self::dispatch::is_server_thread;

/// What a service is called with.
#[repr(C)]
pub struct tpsvcinfo {
    pub name: [c_char; 31],
    /// A buffer that the service may resize, or NULL. tpreturn frees it.
    pub data: *mut c_char,
    pub len: c_long,
    /// TPTRAN if it is in its caller's transaction; TPNOREPLY if nobody awaits a reply.
    pub flags: c_long,
    pub cd: c_int,
    pub appkey: c_long,
    pub cltid: CLIENTID,
    /// The name of the function.
    pub fname: [c_char; 31],
}
pub type TPSVCINFO = tpsvcinfo;

/// One row of a generated server's services. A NULL svcnm ends the table, and an empty one
/// offers the function only to the option -s.
#[repr(C)]
pub struct tmdsptchtbl_t {
    pub svcnm: *const c_char,
    pub funcnm: *const c_char,
    pub p_func: Option<unsafe extern "C" fn(*mut TPSVCINFO)>,
    pub rfu1: c_long,
    pub rfu2: c_long,
}

/// A generated server. The switch and the thread hooks are not used.
#[repr(C)]
pub struct tmsvrargs_t {
    pub xa_switch: *mut xa_switch_t,
    pub svctab: *mut tmdsptchtbl_t,
    pub flags: c_long,
    pub p_tpsvrinit: Option<unsafe extern "C" fn(c_int, *mut *mut c_char) -> c_int>,
    pub p_tpsvrdone: Option<unsafe extern "C" fn()>,
    pub rfu1: *mut c_void,
    pub rfu2: *mut c_void,
    pub rfu3: *mut c_void,
    pub rfu4: *mut c_void,
    pub rfu5: *mut c_void,
    pub p_tpsvrthrinit: Option<unsafe extern "C" fn(c_int, *mut *mut c_char) -> c_int>,
    pub p_tpsvrthrdone: Option<unsafe extern "C" fn()>,
}

/// Offers `function` as the service `name`. The macro tpadvertise fills in `function_name`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpadvertise_full(
    name: *const c_char,
    function: Option<unsafe extern "C" fn(*mut TPSVCINFO)>,
    function_name: *const c_char,
) -> c_int {
    status(|| {
        dispatch::require_server()?;
        // SAFETY: by the contract in `pointer`.
        let (name, function) = unsafe {
            (
                pointer::text(name, "name")?,
                Function::new(function, function_name)?,
            )
        };
        table::add(name, function)?;
        dispatch::publish_services().inspect_err(|_| drop(table::remove(name)))
    })
}

/// Stops offering a service.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpunadvertise(name: *const c_char) -> c_int {
    status(|| {
        dispatch::require_server()?;
        // SAFETY: by the contract in `pointer`.
        table::remove(unsafe { pointer::text(name, "name") }?)?;
        dispatch::publish_services()
    })
}

/// Runs a server until SIGTERM, SIGINT or TPEXIT, and gives its exit code. `init` advertises its
/// services. With ATMI_SRVLIB_NOLONGJUMP, tpreturn and tpforward return to their callers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndrx_main_integra(
    argc: c_int,
    argv: *mut *mut c_char,
    init: Option<unsafe extern "C" fn(c_int, *mut *mut c_char) -> c_int>,
    done: Option<unsafe extern "C" fn()>,
    flags: c_long,
) -> c_int {
    export(libc::EXIT_FAILURE, || {
        pointer::check_flags(flags, ATMI_SRVLIB_NOLONGJUMP)?;
        let hooks = Hooks {
            init,
            done,
            opens: false,
            jumps: flags == 0,
        };
        // SAFETY: the arguments are those of `main`.
        unsafe { dispatch::run(argc, argv, hooks, &[]) }
    })
}

/// Runs a server from a table of services. With no p_tpsvrinit, it calls tpopen.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn _tmstartserver(
    argc: c_int,
    argv: *mut *mut c_char,
    args: *mut tmsvrargs_t,
) -> c_int {
    export(libc::EXIT_FAILURE, || {
        // SAFETY: by the contract in `pointer`.
        let args = unsafe { pointer::required(args, "args") }?;
        let mut rows = Vec::new();
        // SAFETY: the table is null, or ends with a row that has no name.
        while let Some(row) = unsafe { args.svctab.as_ref().map(|_| &*args.svctab.add(rows.len())) }
            && !row.svcnm.is_null()
        {
            // SAFETY: by the contract in `pointer`.
            rows.push(unsafe {
                (
                    pointer::text(row.svcnm, "svcnm")?,
                    Function::new(row.p_func, row.funcnm)?,
                )
            });
        }
        let (init, done) = (args.p_tpsvrinit, args.p_tpsvrdone);
        let hooks = Hooks {
            init,
            done,
            opens: init.is_none(),
            jumps: true,
        };
        // SAFETY: the arguments are those of `main`.
        unsafe { dispatch::run(argc, argv, hooks, &rows) }
    })
}
