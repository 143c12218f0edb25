use std::{env, path::PathBuf};

use nix::sys::signal::{self, Signal};

use super::Failure;
use crate::{
    config::{self, Config},
    edge::Edges,
    model::Name,
    server,
    transport::Address,
};

/// Run the daemon until SIGTERM or SIGINT
///
/// It prints "atmiq ready" once it serves, and logs to standard error.
/// Set ATMIQ_LOG to error, warn, info or debug to choose how much.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  atmiq serve --data /var/lib/atmiq --space BANK")]
pub(super) struct Args {
    /// Read settings from this TOML file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Keep the store in this folder [default: ~/.local/share/atmiq]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Serve this queue space too; may be repeated [default: QSPACE, if no other is named]
    #[arg(long = "space", value_name = "NAME", value_parser = config::space_name)]
    spaces: Vec<Name>,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    super::start_logging()?;
    let load_config = move || Config::load(args.config.as_deref(), &args.spaces);
    let config = load_config().map_err(Failure::new)?;
    let data = args
        .data
        .or_else(|| config.data.clone())
        .or_else(default_data);
    let data = data.ok_or_else(|| Failure::new("this user has no home folder; pass --data DIR"))?;
    let [address] = &Address::from_environment()?[..] else {
        return Err(Failure::new(
            "ATMIQ_ADDR lists several addresses; a daemon has one",
        ));
    };
    let mut edges = Edges::bind(&config).map_err(Failure::new)?;
    let mut started = Ok(());
    let on_ready = || {
        started = edges.start();
        match started {
            // A daemon whose output has been closed serves all the same.
            Ok(()) => drop(super::print("atmiq ready\n")),
            Err(_) => drop(signal::raise(Signal::SIGTERM)),
        }
    };
    let served = server::serve(config, Box::new(load_config), &data, address, on_ready);
    edges.stop();
    served.map_err(Failure::new)?;
    started.map_err(|cause| Failure::new(format!("cannot start a thread: {cause}")))
}

fn default_data() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_DATA_HOME").map(PathBuf::from);
    let chosen = chosen.filter(|path| path.is_absolute());
    let base = chosen.or_else(|| Some(env::home_dir()?.join(".local/share")))?;
    Some(base.join("atmiq"))
}
