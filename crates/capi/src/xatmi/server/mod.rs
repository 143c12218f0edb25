//! Being a server. One thread takes the calls; run copies of the process for more.

mod dispatch;
mod lifecycle;
mod process;
mod signals;
mod state;

use atmiq_proto::xa::abi::xa_switch_t;

pub(super) use self::state::is_server_thread;
use self::{lifecycle::Program, process::Arguments, state::Server};
use super::prelude::*;

unsafe extern "C" {
    safe fn atmiq_private_skips_thread_hook() -> bool;
}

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

/// A generated server. The switch is not used, and a thread hook only in place of a NULL one.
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

type Entry = unsafe extern "C" fn(*mut TPSVCINFO);
type CFunction = atmiq_client::xatmi::server::Function<Entry>;

unsafe fn named_function(
    entry: Option<Entry>,
    name: *const c_char,
    dialect: Dialect,
) -> Result<CFunction> {
    Ok(CFunction {
        entry: entry.ok_or_else(|| invalid("function is NULL"))?,
        // SAFETY: by the contract in `pointer`.
        name: unsafe { pointer::text(name, "function_name") }?.to_owned(),
        dialect,
    })
}

exports! {
    /// Offers `function` as the service `name`. The macro tpadvertise fills in `function_name`.
    fn tpadvertise_full(
        name: *const c_char, function: Option<unsafe extern "C" fn(*mut TPSVCINFO)>,
        function_name: *const c_char,
    ) -> c_int = advertise(name, function, function_name, Dialect::Endurox);
}

pub(super) unsafe fn advertise(
    name: *const c_char,
    function: Option<Entry>,
    function_name: *const c_char,
    dialect: Dialect,
) -> c_int {
    status(|| {
        let server = Server::current()?;
        // SAFETY: by the contract in `pointer`.
        let name = unsafe { pointer::text(name, "name") }?;
        // SAFETY: as above.
        let function = unsafe { named_function(function, function_name, dialect) }?;
        server.table.add(name, function)?;
        Ok((server.publish_services()).inspect_err(|_| drop(server.table.remove(name)))?)
    })
}

exports! {
    /// Stops offering a service.
    fn tpunadvertise(name: *const c_char) -> c_int = status(|| {
        let server = Server::current()?;
        let name = pointer::text(name, "name")?;
        server.table.remove(name)?;
        Ok(server.publish_services()?)
    });

    /// Runs a server until SIGTERM, SIGINT or TPEXIT, and gives its exit code. `init` advertises
    /// its services. With ATMI_SRVLIB_NOLONGJUMP, tpreturn and tpforward return to their callers.
    fn ndrx_main_integra(
        argc: c_int, argv: *mut *mut c_char,
        init: Option<unsafe extern "C" fn(c_int, *mut *mut c_char) -> c_int>,
        done: Option<unsafe extern "C" fn()>, flags: c_long,
    ) -> c_int = export(libc::EXIT_FAILURE, || {
        pointer::check_flags(flags, ATMI_SRVLIB_NOLONGJUMP)?;
        let program = Program {
            dialect: dialect_of_program(),
            init,
            done,
            built_in: None,
            skips_thread_hook: false,
            jumps: flags == 0,
        };
        // SAFETY: the arguments are those of `main`.
        Ok(lifecycle::run(Arguments { argc, argv }, &program)?)
    });

    /// Runs a server from a table of services. With neither init hook, it calls tpopen.
    fn _tmstartserver(argc: c_int, argv: *mut *mut c_char, args: *mut tmsvrargs_t) -> c_int =
        start_generated(argc, argv, args, Dialect::Endurox);
}

pub(super) unsafe fn start_generated(
    argc: c_int,
    argv: *mut *mut c_char,
    args: *mut tmsvrargs_t,
    dialect: Dialect,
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
                    named_function(row.p_func, row.funcnm, dialect)?,
                )
            });
        }
        let program = Program {
            dialect,
            init: args.p_tpsvrinit.or(args.p_tpsvrthrinit),
            done: args.p_tpsvrdone.or(args.p_tpsvrthrdone),
            built_in: Some(&rows),
            skips_thread_hook: args.p_tpsvrinit.is_some() && atmiq_private_skips_thread_hook(),
            jumps: true,
        };
        // SAFETY: the arguments are those of `main`.
        Ok(unsafe { lifecycle::run(Arguments { argc, argv }, &program) }?)
    })
}
