//! A server's main loop, and the Rust halves of `tpreturn` and `tpforward`.
//!
//! Those two reply and return. Only then does the C shim jump, over C frames alone.

use std::{
    cell::Cell,
    ffi::{c_char, c_int, c_long},
    io::Write,
    sync::atomic::Ordering::Relaxed,
    time::Duration,
};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use super::{
    TPSVCINFO, options,
    table::{self, Function},
};
use crate::{
    capi::{
        context::with_context,
        pointer::{self, invalid},
        xatmi::{
            buffers::Buffer,
            calls,
            constants::*,
            errors::{TpError, TpResult, export},
            timeouts, transactions,
            types::CLIENTID,
        },
    },
    client::{Client, STOPPING, program_name},
    model::{Content, Error, ErrorKind, Result},
    transport::fork::Generation,
    wire::{Ending, Job, Response},
};

const STOP_SIGNALS: [Signal; 2] = [Signal::SIGTERM, Signal::SIGINT];

/// A stop signal that comes just before a wait, or to another thread, is seen this much later.
const WAIT_SLICE: Duration = Duration::from_secs(1);
const REATTACH_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// In `tpsvrinit` or `tpsvrdone`.
    Hook,
    Idle,
    InService,
    /// The service has replied, and has yet to return.
    Replied,
}

thread_local! {
    static PHASE: Cell<Option<(Phase, Generation)>> = const { Cell::new(None) };
}

fn phase() -> Option<Phase> {
    PHASE
        .get()
        .filter(|(_, generation)| generation.is_current())
        .map(|(phase, _)| phase)
}

fn enter(phase: Phase) {
    PHASE.set(Some((phase, Generation::current())));
}

pub(in crate::capi) fn is_server_thread() -> bool {
    phase().is_some()
}

pub(super) fn require_server() -> TpResult<()> {
    phase()
        .map(drop)
        .ok_or_else(|| TpError::new(TPEPROTO, "only a server's own thread can do that"))
}

unsafe extern "C" {
    static mut optind: c_int;

    fn atmiq_private_run_service(
        service: unsafe extern "C" fn(*mut TPSVCINFO),
        info: *mut TPSVCINFO,
        jumps: c_int,
    );
}

pub(super) struct Hooks {
    pub init: Option<unsafe extern "C" fn(c_int, *mut *mut c_char) -> c_int>,
    pub done: Option<unsafe extern "C" fn()>,
    /// Whether to call `tpopen` in place of `init`.
    pub opens: bool,
    pub jumps: bool,
}

fn with_client<T>(action: impl FnOnce(&mut Client) -> Result<T>) -> Result<T> {
    with_context(|context| action(timeouts::client(context)?))
}

fn complain(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{}: {message}", program_name());
}

/// Services go live when `tpsvrinit` returns; from then on, a change counts at once.
pub(super) fn publish_services() -> TpResult<()> {
    match phase() {
        Some(Phase::Hook) => Ok(()),
        _ => advertise_all(),
    }
}

/// Fails only if it is forbidden. If the daemon is away, the main loop tells its successor.
fn advertise_all() -> TpResult<()> {
    match with_client(|client| client.advertise(table::names())) {
        Err(refusal) if refusal.kind() == ErrorKind::PermissionDenied => Err(refusal.into()),
        _ => Ok(()),
    }
}

pub(super) unsafe fn run(
    argc: c_int,
    argv: *mut *mut c_char,
    hooks: Hooks,
    rows: &[(&str, Function)],
) -> TpResult<c_int> {
    if is_server_thread() {
        return Err(TpError::new(
            TPEPROTO,
            "this thread is already running a server",
        ));
    }
    STOPPING.store(false, Relaxed);
    enter(Phase::Hook);
    // SAFETY: the caller's contract is this function's.
    let result = unsafe { start(argc, argv, &hooks, rows) }.map(|has_started| {
        if has_started {
            serve(hooks.jumps);
            enter(Phase::Hook);
            let _ = with_client(|client| client.advertise(Vec::new()));
            // SAFETY: the application's own function.
            hooks.done.inspect(|done| unsafe { done() });
        }
        libc::EXIT_SUCCESS
    });
    PHASE.set(None);
    table::clear();
    let _ = with_context(|context| {
        context.terminate();
        Ok::<_, Error>(())
    });
    result.inspect_err(|error| complain(&error.message))
}

/// Says whether the server is to run: a signal may come while it waits for the daemon.
unsafe fn start(
    argc: c_int,
    argv: *mut *mut c_char,
    hooks: &Hooks,
    rows: &[(&str, Function)],
) -> TpResult<bool> {
    let count = if argv.is_null() {
        0
    } else {
        argc.max(0) as usize
    };
    // SAFETY: `argv` has `argc` strings.
    let word =
        |index| unsafe { pointer::bytes(*argv.add(index), "argv") }.map(String::from_utf8_lossy);
    let arguments: Vec<String> = (0..count)
        .map(|index| word(index).map(Into::into))
        .collect::<Result<_>>()?;
    let options = options::apply(&arguments, !rows.is_empty())?;
    catch_stop_signals();
    let mut outage = Outage::default();
    while let Err(error) = with_client(Client::attach) {
        if error.kind() != ErrorKind::NoDaemon {
            return Err(error.into());
        }
        outage.wait(&error);
        if STOPPING.load(Relaxed) {
            return Ok(false);
        }
    }
    for (service, function) in rows.iter().filter(|(service, _)| !service.is_empty()) {
        table::add(service, function.clone())?;
    }
    if hooks.opens {
        with_context(transactions::open)?;
    }
    // SAFETY: `optind` is getopt's, which this thread alone is about to use, and the hook is
    // the application's own function.
    let failure = hooks.init.map(|init| unsafe {
        optind = options.first_unread as c_int;
        init(argc, argv)
    });
    if failure.is_some_and(|code| code != 0) {
        return Err(TpError::new(TPESYSTEM, "tpsvrinit failed"));
    }
    if with_client(|client| Ok(client.rollback().is_ok()))? {
        return Err(TpError::new(TPEPROTO, "tpsvrinit left a transaction open"));
    }
    for (service, target) in options.aliases {
        let row = rows.iter().find(|(_, function)| function.name == target);
        let function = table::find_by_either_name(&target).or_else(|| row.map(|row| row.1.clone()));
        table::add(
            &service,
            function.ok_or_else(|| invalid(format!("-s: there is no function {target}")))?,
        )?;
    }
    advertise_all().map(|()| true)
}

/// The one place where the library takes signals: here it is the program's `main`.
fn catch_stop_signals() {
    extern "C" fn on_signal(_: c_int) {
        STOPPING.store(true, Relaxed);
    }
    let action = SigAction::new(
        SigHandler::Handler(on_signal),
        SaFlags::SA_RESTART,
        SigSet::empty(),
    );
    for signal in STOP_SIGNALS {
        // SAFETY: the handler only sets a flag. One of the application's is put back.
        unsafe {
            if let Some(own) = sigaction(signal, &action)
                .ok()
                .filter(|old| !matches!(old.handler(), SigHandler::SigDfl))
            {
                let _ = sigaction(signal, &own);
            }
        }
    }
}

/// A time without a daemon, which is reported once.
#[derive(Default)]
struct Outage {
    is_reported: bool,
}

impl Outage {
    fn wait(&mut self, cause: &Error) {
        if !std::mem::replace(&mut self.is_reported, true) {
            complain(format_args!("waiting for the daemon: {cause}"));
        }
        std::thread::sleep(REATTACH_PAUSE);
    }
}

fn serve(jumps: bool) {
    let mut outage = Outage::default();
    while !STOPPING.load(Relaxed) {
        enter(Phase::Idle);
        let job = with_client(|client| {
            client.advertise(table::names())?;
            outage = Outage::default();
            client.next_job(WAIT_SLICE)
        });
        match job {
            Ok(job) => perform(job, jumps),
            Err(error) if matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Interrupted) => {}
            Err(error) => outage.wait(&error),
        }
    }
}

fn perform(job: Job, jumps: bool) {
    enter(Phase::InService);
    let failure = match prepare(&job) {
        Ok((function, mut info)) => {
            // SAFETY: the application's own function, with a request that outlives the call.
            unsafe { atmiq_private_run_service(function.entry, &mut info, jumps.into()) };
            ErrorKind::ServiceError
                .because(format!("service {} did not call tpreturn", job.service))
        }
        Err(error) => error,
    };
    match phase() {
        Some(Phase::InService) => finish(Ending::Return(Response::Error(failure))),
        // A child that the service forked has come back here, and must not become a server.
        None => STOPPING.store(true, Relaxed),
        Some(_) => {}
    }
    Buffer::free_request();
}

fn prepare(job: &Job) -> Result<(Function, TPSVCINFO)> {
    let service = &job.service;
    let function = table::find(service);
    let function = function
        .ok_or_else(|| ErrorKind::NoService.because(format!("{service} is no longer offered")))?;
    with_context(|context| {
        context.last_priority = job.priority;
        context.client.doom().map_or(Ok(()), |cause| {
            Err(ErrorKind::TransactionEnded.because(format!(
                "the server of {service} could not join the transaction: {cause}"
            )))
        })
    })?;
    let (buffer, len) = Buffer::NULL.receive(&job.content)?;
    buffer.mark_as_request();
    let info = TPSVCINFO {
        name: pointer::text_array(service.as_str()),
        data: buffer.start,
        len,
        flags: job.transaction.map_or(0, |_| TPTRAN)
            | if job.expects_reply { 0 } else { TPNOREPLY },
        cd: 0,
        appkey: job.content.app_key,
        cltid: CLIENTID {
            clientdata: pointer::text_array(&job.sender),
        },
        fname: pointer::text_array(&function.name),
    };
    Ok((function, info))
}

fn finish(ending: Ending) {
    enter(Phase::Replied);
    if let Err(error) = with_client(|client| client.finish_job(ending)) {
        complain(format_args!("cannot reply: {error}"));
    }
}

/// Ends the service with what `ending` makes, and frees `data`. Says whether there was one to end.
fn leave(call: &str, data: *mut c_char, ending: impl FnOnce() -> Result<Ending>) -> c_int {
    export(0, || {
        if phase() != Some(Phase::InService) {
            return Err(TpError::new(
                TPEPROTO,
                format!("{call} was called outside a service"),
            ));
        }
        finish(ending().unwrap_or_else(|cause| {
            Ending::Return(Response::Error(
                ErrorKind::ServiceError.because(format!("{call}: {cause}")),
            ))
        }));
        if let Ok(buffer) = Buffer::find(data, "data") {
            buffer.free();
        }
        Ok(1)
    })
}

#[unsafe(no_mangle)]
extern "C" fn atmiq_private_return(
    rval: c_int,
    rcode: c_long,
    data: *mut c_char,
    len: c_long,
    flags: c_long,
) -> c_int {
    leave("tpreturn", data, || {
        STOPPING.fetch_or(rval == TPEXIT, Relaxed);
        pointer::check_flags(flags, TPSOFTERR | TPSOFTTIMEOUT)?;
        let content = Content {
            user_code: rcode,
            ..Buffer::find(data, "data")?.content(len)?
        };
        Ok(Ending::Return(match (rval, c_int::try_from(rcode)) {
            _ if flags & TPSOFTTIMEOUT != 0 => Response::SoftError(TPETIME, content),
            (_, Ok(code @ 1..=TPMAXVAL)) if flags == TPSOFTERR => {
                Response::SoftError(code, content)
            }
            _ if flags == TPSOFTERR => {
                return Err(invalid(format!("with TPSOFTERR, {rcode} is not a tperrno")));
            }
            (TPSUCCESS, _) => Response::Success(content),
            // XATMI takes any other value for TPFAIL.
            _ => Response::Failure(content),
        }))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn atmiq_private_forward(
    svc: *const c_char,
    data: *mut c_char,
    len: c_long,
    flags: c_long,
) -> c_int {
    leave("tpforward", data, || {
        pointer::check_flags(flags, TPNOFLAGS)?;
        // SAFETY: by the contract in `pointer`.
        let next = with_context(|context| unsafe { calls::invocation(context, svc, data, len) })?;
        Ok(Ending::Forward(next.service, next.content, next.priority))
    })
}
