//! A server from its start to its end.

use std::{
    ffi::{c_char, c_int},
    io::Write,
    time::Duration,
};

use atmiq_proto::model::{Dialect, Error, ErrorKind};

use super::{
    dispatch,
    options::{Alias, Options},
    process::{self, Arguments},
    signals::Signals,
    state::{Phase, Server, complain, is_server_thread, with_client},
    table::Function,
};
use crate::{
    context::with_context,
    notices::Difference,
    pointer::invalid,
    xatmi::{
        constants::{TPEPROTO, TPESYSTEM},
        errors::{TpError, TpResult},
        transactions,
    },
};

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
    pub built_in: Option<&'a [(&'a str, Function)]>,
    /// Whether it was built for dispatch threads, which would call a hook that nothing here does.
    pub skips_thread_hook: bool,
    pub jumps: bool,
}

impl Program<'_> {
    fn rows(&self) -> &[(&str, Function)] {
        self.built_in.unwrap_or_default()
    }

    fn resolve(&self, server: &Server, alias: &Alias) -> Option<Function> {
        let (target, rows) = (alias.target.as_str(), self.rows());
        let row = rows.iter().find(|(service, _)| *service == target);
        let service = server.table.find(target).or(row.map(|row| row.1.clone()));
        let row = rows.iter().find(|(_, function)| function.name == target);
        let function = (server.table.find_function(target)).or(row.map(|row| row.1.clone()));
        match alias.prefers_function {
            true => function.or(service),
            false => service.or(function),
        }
    }
}

pub(super) unsafe fn run(arguments: Arguments, program: &Program) -> TpResult<c_int> {
    if is_server_thread() {
        return Err(TpError::new(
            TPEPROTO,
            "this thread is already running a server",
        ));
    }
    // SAFETY: the caller's contract is this function's.
    let result = unsafe { configure_and_serve(arguments, program) };
    result.inspect_err(|error| complain(&error.message))?;
    Ok(libc::EXIT_SUCCESS)
}

unsafe fn configure_and_serve(arguments: Arguments, program: &Program) -> TpResult<()> {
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
        let line =
            |(service, function): &(&str, Function)| format!("{service}:{}\n", function.name);
        let text: String = program.rows().iter().map(line).collect();
        let written = std::io::stdout().write_all(text.as_bytes());
        return Ok(written.map_err(|cause| Error::os("list the services", cause))?);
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
        let _ = with_client(|client| client.server().advertise(Vec::new()));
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
fn await_daemon(server: &Server) -> TpResult<bool> {
    with_context(|context| {
        context.is_server = true;
        Ok::<_, Error>(())
    })?;
    let mut outage = Outage::default();
    while let Err(error) = with_client(|client| client.session().attach()) {
        if error.kind() != ErrorKind::NoDaemon {
            return Err(error.into());
        }
        outage.wait(&error);
        if server.is_stopping() {
            return Ok(false);
        }
    }
    Ok(true)
}

unsafe fn start(server: &Server, arguments: Arguments, program: &Program) -> TpResult<()> {
    let options = &server.options;
    Difference::ServiceSettings.note();
    if program.skips_thread_hook {
        Difference::ThreadHooks.note();
    }
    let pending = offer_before_init(server, program)?;
    match program.init {
        // SAFETY: `optind` is getopt's, which this thread is about to use, and the hook is the
        // application's own function.
        Some(init) => unsafe {
            optind = options.first_unread as c_int;
            if init(arguments.argc, arguments.argv) != 0 {
                return Err(TpError::new(TPESYSTEM, "tpsvrinit failed"));
            }
        },
        None if program.built_in.is_some() => with_context(transactions::open)?,
        None => {}
    }
    if with_client(|client| Ok(client.in_transaction()))? {
        return Err(TpError::new(TPEPROTO, "tpsvrinit left a transaction open"));
    }
    offer_after_init(server, program, &pending)?;
    process::settle(options);
    server.phase.set(Phase::Idle);
    server.publish_services()
}

/// Gives the aliases that must wait for what `tpsvrinit` advertises.
fn offer_before_init<'a>(server: &'a Server, program: &Program) -> TpResult<Vec<&'a Alias>> {
    let rows = program.rows().iter();
    for (service, function) in rows.filter(|row| !row.0.is_empty()) {
        if !server.options.omits_built_in {
            server.table.add(service, function.clone())?;
        }
    }
    let mut pending = Vec::new();
    for alias in &server.options.aliases {
        let is_early = server.dialect.rules().aliases_precede_init;
        match program.resolve(server, alias).filter(|_| is_early) {
            Some(function) => server.table.add(&alias.service, function)?,
            None => pending.push(alias),
        }
    }
    Ok(pending)
}

fn offer_after_init(server: &Server, program: &Program, aliases: &[&Alias]) -> TpResult<()> {
    let (options, table) = (&server.options, &server.table);
    for alias in aliases {
        let unknown = || invalid(format!("-s: there is no function {}", alias.target));
        let function = program.resolve(server, alias).ok_or_else(unknown)?;
        table.add(&alias.service, function)?;
    }
    // Not refused: a service may advertise them later.
    for (name, _) in &options.conversions {
        let is_built_in = program.rows().iter().any(|row| row.1.name == *name);
        if !is_built_in && table.find_function(name).is_none() {
            complain(format_args!("-x: there is no function {name}"));
        }
    }
    for name in &options.omitted {
        let is_built_in = program.rows().iter().any(|row| row.0 == name);
        if !is_built_in && table.find(name).is_none() {
            complain(format_args!("-n: there is no service {name}"));
        }
    }
    table.retain(|service| {
        let is_named = options.aliases.iter().any(|alias| alias.service == service);
        (is_named || !options.offers_only_aliases) && options.omitted.iter().all(|o| o != service)
    });
    if table.names().is_empty() && !program.rows().is_empty() {
        complain("its options leave it no service to offer; see -A and -s");
    }
    Ok(())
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
