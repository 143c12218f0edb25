//! A server from its start to its end.

use std::{io::Write, time::Duration};

use atmiq_client::xatmi::{
    notices,
    server::{Options, complain},
};

use super::{
    CFunction, dispatch,
    process::{self, Arguments},
    signals::Signals,
    state::{Phase, Server, is_server_thread, with_client},
};
use crate::xatmi::prelude::*;

/// A stop signal that comes just before a wait, or to another thread, is seen this much later.
const WAIT_SLICE: Duration = Duration::from_secs(1);
const REATTACH_PAUSE: Duration = Duration::from_millis(50);

unsafe extern "C" {
    static mut optind: c_int;
}

/// What the application gives to be run as a server.
pub(super) struct Program<'a> {
    pub dialect: Dialect,
    pub init: Option<unsafe extern "C" fn(c_int, *mut *mut c_char) -> c_int>,
    pub done: Option<unsafe extern "C" fn()>,
    /// The services that `buildserver` was given, if it made the program. One may have no name.
    pub built_in: Option<&'a [(&'a str, CFunction)]>,
    /// Whether it was built for dispatch threads, which would call a hook that nothing here does.
    pub skips_thread_hook: bool,
    pub jumps: bool,
}

pub(super) unsafe fn run(arguments: Arguments, program: &Program) -> Result<c_int> {
    if is_server_thread() {
        return Err(ErrorKind::WrongState.because("this thread is already running a server"));
    }
    // SAFETY: the caller's contract is this function's.
    let result = unsafe { configure_and_serve(arguments, program) };
    result.inspect_err(|error| complain(error))?;
    Ok(libc::EXIT_SUCCESS)
}

unsafe fn configure_and_serve(arguments: Arguments, program: &Program) -> Result<()> {
    // SAFETY: they are those of `main`.
    let arguments = unsafe { arguments.or_from_environment(program.dialect) };
    // SAFETY: as above.
    let words = unsafe { arguments.words() }?;
    let warn = |word: &str| {
        complain(format_args!(
            "{word} is left to the application, since no -- follows the server's own options"
        ))
    };
    let options = Options::read(&words, program.dialect, program.built_in.is_some(), warn)?;
    if options.only_lists {
        let built_in = program.built_in.unwrap_or_default();
        let line =
            |(service, function): &(&str, CFunction)| format!("{service}:{}\n", function.name);
        let text: String = built_in.iter().map(line).collect();
        let written = std::io::stdout().write_all(text.as_bytes());
        return written.map_err(|cause| Error::os("list the services", cause));
    }
    process::prepare(&options)?;
    let _signals = Signals::take(options.ignores_hangups);
    let result = Server::with_new(program.dialect, options, |server| {
        if !await_daemon(server)? {
            return Ok(());
        }
        // SAFETY: the caller's contract is this function's.
        unsafe { start(server, arguments, program) }?;
        serve(server, program.jumps);
        server.phase.set(Phase::Hook);
        let _ = with_client(|client| client.server().retire());
        // SAFETY: the application's own function.
        program.done.inspect(|done| unsafe { done() });
        Ok(())
    });
    let _ = with_context(|context| {
        context.terminate();
        Ok::<_, Error>(())
    });
    result
}

/// Says whether the server is to run: a signal may come meanwhile.
fn await_daemon(server: &Server) -> Result<bool> {
    with_context(|context| {
        context.is_server = true;
        Ok::<_, Error>(())
    })?;
    let mut outage = Outage::default();
    while let Err(error) = with_client(|client| client.session().attach()) {
        if error.kind() != ErrorKind::NoDaemon {
            return Err(error);
        }
        outage.wait(&error);
        if server.is_stopping() {
            return Ok(false);
        }
    }
    Ok(true)
}

unsafe fn start(server: &Server, arguments: Arguments, program: &Program) -> Result<()> {
    let (options, built_in) = (&server.options, program.built_in.unwrap_or_default());
    notices::SERVICE_SETTINGS.give_if(true);
    notices::THREAD_HOOKS.give_if(program.skips_thread_hook);
    let pending = server.table.offer_before_init(options, built_in)?;
    match program.init {
        // SAFETY: `optind` is getopt's, which this thread is about to use, and the hook is the
        // application's own function.
        Some(init) => unsafe {
            optind = options.first_unread as c_int;
            if init(arguments.argc, arguments.argv) != 0 {
                return Err(ErrorKind::Protocol.because("tpsvrinit failed"));
            }
        },
        None if program.built_in.is_some() => with_context(Context::open)?,
        None => {}
    }
    if with_client(|client| Ok(client.in_transaction()))? {
        return Err(ErrorKind::WrongState.because("tpsvrinit left a transaction open"));
    }
    server.table.offer_after_init(options, built_in, &pending)?;
    process::settle(options);
    server.phase.set(Phase::Idle);
    server.publish_services()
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

fn serve(server: &Server, jumps: bool) {
    let mut outage = Outage::default();
    while !server.is_stopping() {
        server.phase.set(Phase::Idle);
        let job = with_client(|client| {
            client.server().advertise(server.table.names())?;
            outage = Outage::default();
            client.server().next_job(WAIT_SLICE)
        });
        match job {
            Ok(job) => dispatch::perform(server, job, jumps),
            Err(error) if matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Interrupted) => {}
            Err(error) => outage.wait(&error),
        }
    }
}
