//! The `atmiq` command: its list of verbs, and its exit codes.

mod failure;
mod help;
mod prelude;
mod support;
mod verbs;

use std::process::ExitCode;

use atmiq_proto::format::text::ini::globals_of_environment;
use clap::{CommandFactory, FromArgMatches, Parser};

use self::{
    failure::{Failure, Result},
    support::{form::Form, logging},
    verbs::{daemon, queues, sequencer, setup, stores, topics, tx, watch},
};

const AFTER_HELP: &str = "\
`atmiq VERB --help` has each verb's options, and examples.

The daemon and its clients meet at the socket named by ATMIQ_ADDR,
or at a private per-user one if that is not set. For a client it is a comma-separated
list that may hold tls://host:port, with ATMIQ_CA_FILE and either ATMIQ_CERT_FILE and
ATMIQ_KEY_FILE, or ATMIQ_USER and ATMIQ_PASSWORD_FILE.

Exit codes: 0 done, 1 failed, 2 wrong usage, 3 no message, 4 no daemon, 5 outcome unknown.";

/// Makes the command's parser, its dispatch and the groups of its help from one list of verbs.
/// Each verb's module has an `Args` and a `run`.
macro_rules! verbs {
    ($($title:literal { $($(#[$attribute:meta])* $verb:ident: $($module:ident)::+,)* })*) => {
        /// A transactional queue server
        #[derive(Parser)]
        #[command(name = "atmiq", version, after_help = AFTER_HELP)]
        enum Command {
            $($($(#[$attribute])* $verb($($module)::+::Args),)*)*
        }

        fn dispatch(command: Command) -> Result {
            match command {
                $($(Command::$verb(args) => $($module)::+::run(args),)*)*
            }
        }

        const GROUPS: &[(&str, &[&str])] = &[$(($title, &[$(stringify!($verb)),*])),*];
    };
}

verbs! {
    "Run" {
        Serve: daemon::serve,
        Reload: daemon::reload,
        #[command(hide = true)]
        Resolve: daemon::resolve,
    }
    "Watch" {
        Status: watch::status,
        Ls: watch::ls,
        Top: watch::top,
        Console: watch::console,
        Clients: watch::clients,
        Services: watch::services,
        Topics: watch::topics,
        Subscriptions: watch::subscriptions,
    }
    "Queues" {
        Put: queues::put,
        Get: queues::get,
        Browse: queues::browse,
        Remove: queues::remove,
        Move: queues::r#move,
        Purge: queues::purge,
        Replay: queues::replay,
        Edit: queues::edit,
        Retry: queues::retry,
        Export: queues::export,
        Import: queues::import,
        #[command(subcommand)]
        Queue: queues::queue,
    }
    "Topics" {
        Publish: topics::publish,
        Subscribe: topics::subscribe,
        Query: topics::query,
        #[command(subcommand)]
        Topic: topics::topic,
    }
    "Transactions and sequencers" {
        #[command(subcommand)]
        Tx: tx,
        #[command(subcommand)]
        Sequencer: sequencer,
    }
    "Stores" {
        Backup: stores::backup,
        Restore: stores::restore,
        Check: stores::check,
        Copy: stores::copy,
        Bench: stores::bench,
    }
    "Set up" {
        Cert: setup::cert,
        Passwd: setup::passwd,
        Mkfldhdr: setup::mkfldhdr,
        Completions: setup::completions,
        Man: setup::man,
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
fn adopt_globals() -> Result {
    let globals = globals_of_environment()?;
    for warning in globals.warnings {
        eprintln!("atmiq: warning: {warning}");
    }
    for (name, value) in globals.variables {
        // SAFETY: the command has started no thread yet.
        unsafe { std::env::set_var(name, value) };
    }
    Ok(())
}
