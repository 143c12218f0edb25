//! The `atmiq` command: its list of verbs, and its exit codes.

mod help;
mod support;
mod verbs;

use std::{io, process::ExitCode};

use atmiq_proto::{
    format::text::ini::globals_of_environment,
    model::{Error, ErrorKind},
};
use clap::{CommandFactory, FromArgMatches, Parser};

use self::{
    support::{form::Form, logging},
    verbs::{daemon::*, queues::*, sequencer, setup::*, stores::*, topics::*, tx, watch::*},
};

const AFTER_HELP: &str = "\
`atmiq VERB --help` has each verb's options, and examples.

The daemon and its clients meet at the socket named by ATMIQ_ADDR,
or at a private per-user one if that is not set. For a client it is a comma-separated
list that may hold tls://host:port, with ATMIQ_CA_FILE and either ATMIQ_CERT_FILE and
ATMIQ_KEY_FILE, or ATMIQ_USER and ATMIQ_PASSWORD_FILE.

Exit codes: 0 done, 1 failed, 2 wrong usage, 3 no message, 4 no daemon, 5 outcome unknown.";

/// A transactional queue server
#[derive(Parser)]
#[command(name = "atmiq", version, after_help = AFTER_HELP)]
enum Command {
    Serve(serve::Args),
    Reload(reload::Args),
    #[command(hide = true)]
    Resolve(resolve::Args),
    Put(put::Args),
    Get(get::Args),
    Status(status::Args),
    Console(console::Args),
    Ls(ls::Args),
    Top(top::Args),
    Browse(browse::Args),
    Remove(remove::Args),
    Move(r#move::Args),
    Purge(purge::Args),
    Replay(replay::Args),
    Retry(retry::Args),
    Export(export::Args),
    Import(import::Args),
    Queue(queue::Args),
    Publish(publish::Args),
    Subscribe(subscribe::Args),
    Query(query::Args),
    Topic(topic::Args),
    Topics(topics::Args),
    Subscriptions(subscriptions::Args),
    Clients(clients::Args),
    Services(services::Args),
    #[command(subcommand)]
    Tx(tx::Args),
    Sequencer(sequencer::Args),
    Backup(backup::Args),
    Restore(restore::Args),
    Check(check::Args),
    Copy(copy::Args),
    Bench(bench::Args),
    Cert(cert::Args),
    Passwd(passwd::Args),
    Mkfldhdr(mkfldhdr::Args),
    Completions(completions::Args),
    Man(man::Args),
}

/// Why the command failed, and its exit code.
struct Failure {
    code: u8,
    message: String,
}

impl Failure {
    const FAILED: u8 = 1;
    const USAGE: u8 = 2;
    const NO_MESSAGE: u8 = 3;
    const NO_DAEMON: u8 = 4;
    const UNKNOWN: u8 = 5;

    fn new(message: impl ToString) -> Self {
        Self {
            code: Self::FAILED,
            message: message.to_string(),
        }
    }

    fn usage(message: impl ToString) -> Self {
        Self {
            code: Self::USAGE,
            message: message.to_string(),
        }
    }

    fn output(cause: io::Error) -> Self {
        Self::new(format!("cannot write to standard output: {cause}"))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::NoMessage => Self::NO_MESSAGE,
            ErrorKind::NoDaemon => Self::NO_DAEMON,
            kind if kind.outcome_is_unknown() => Self::UNKNOWN,
            _ => Self::FAILED,
        };
        Self {
            code,
            message: error.to_string(),
        }
    }
}

/// Prints a report. A reader that has seen enough, such as `head`, is no failure.
fn print(report: &str) -> Result<(), Failure> {
    match io::Write::write_all(&mut io::stdout(), report.as_bytes()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(Failure::output(cause)),
        _ => Ok(()),
    }
}

/// Runs the command line of this process.
pub fn run() -> ExitCode {
    let matches = help::grouped(Command::command()).get_matches();
    let command = Command::from_arg_matches(&matches).unwrap_or_else(|mistake| mistake.exit());
    match adopt_globals().and_then(|()| dispatch(command)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failure { code, message }) => {
            logging::last_words(&message);
            code.into()
        }
    }
}

/// Every verb sees the `[@global]` variables of `NDRX_CCONFIG`, as programs do.
#[allow(unsafe_code, reason = "other code reads the environment")]
fn adopt_globals() -> Result<(), Failure> {
    let globals = globals_of_environment().map_err(Failure::new)?;
    for warning in globals.warnings {
        eprintln!("atmiq: warning: {warning}");
    }
    for (name, value) in globals.variables {
        // SAFETY: the command has started no thread yet.
        unsafe { std::env::set_var(name, value) };
    }
    Ok(())
}

fn dispatch(command: Command) -> Result<(), Failure> {
    match command {
        Command::Serve(args) => serve::run(args),
        Command::Reload(args) => reload::run(args),
        Command::Resolve(args) => resolve::run(args),
        Command::Put(args) => put::run(args),
        Command::Get(args) => get::run(args),
        Command::Status(args) => status::run(args),
        Command::Console(args) => console::run(args),
        Command::Ls(args) => ls::run(args),
        Command::Top(args) => top::run(args),
        Command::Browse(args) => browse::run(args),
        Command::Remove(args) => remove::run(args),
        Command::Move(args) => r#move::run(args),
        Command::Purge(args) => purge::run(args),
        Command::Replay(args) => replay::run(args),
        Command::Retry(args) => retry::run(args),
        Command::Export(args) => export::run(args),
        Command::Import(args) => import::run(args),
        Command::Queue(args) => queue::run(args),
        Command::Publish(args) => publish::run(args),
        Command::Subscribe(args) => subscribe::run(args),
        Command::Query(args) => query::run(args),
        Command::Topic(args) => topic::run(args),
        Command::Topics(args) => topics::run(args),
        Command::Subscriptions(args) => subscriptions::run(args),
        Command::Clients(args) => clients::run(args),
        Command::Services(args) => services::run(args),
        Command::Tx(args) => tx::run(args),
        Command::Sequencer(args) => sequencer::run(args),
        Command::Backup(args) => backup::run(args),
        Command::Restore(args) => restore::run(args),
        Command::Check(args) => check::run(args),
        Command::Copy(args) => copy::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Cert(args) => cert::run(args),
        Command::Passwd(args) => passwd::run(args),
        Command::Mkfldhdr(args) => mkfldhdr::run(args),
        Command::Completions(args) => completions::run(args),
        Command::Man(args) => man::run(args),
    }
}
