use std::{env, net::SocketAddr, sync::Arc};

use atmiq_client::transport::Address;
use atmiq_engine::config::{self, Config, LogFormat, StoreUrl};
use atmiq_proto::format::text::FileError;
use atmiq_server::{
    Daemon, Ending, StoreLocation,
    edge::{self, Console, Edges},
};
use atmiq_store::LARGEST_POSTGRES_MESSAGE;
use nix::sys::signal::{self, Signal};

use crate::cli::{
    prelude::*,
    support::{logging, store::postgres_home},
};

/// Run the daemon until SIGTERM or SIGINT
///
/// It prints "atmiq ready" once it serves, and logs to standard error.
/// Of several daemons that name one PostgreSQL store, one serves and the others stand by.
/// Set ATMIQ_LOG to error, warn, info or debug to choose how much.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq serve --data data --space BANK --console
  atmiq serve --config atmiq.toml --log-format json")]
pub struct Args {
    /// Read settings from this TOML file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Keep the store in this folder [default: ~/.local/share/atmiq]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Keep the store in PostgreSQL instead, as in postgres://USER@HOST/DATABASE, with no password
    #[arg(long, value_name = "URL", conflicts_with = "data")]
    store: Option<String>,
    /// Serve this queue space too; may be repeated [default: QSPACE, if no other is named]
    #[arg(long = "space", value_name = "NAME", value_parser = config::space_name)]
    spaces: Vec<Name>,
    /// Open the web console, /metrics and /healthz; with no address, at 127.0.0.1:7434. Beyond
    /// loopback it needs console_certificate and console_key in the file
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "7434")]
    #[arg(value_parser = config::parse_console_address)]
    console: Option<SocketAddr>,
    /// How to write the log [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

pub fn run(args: Args) -> Result {
    let file = args.config.clone().unwrap_or_default();
    let checked = move |config: Config| match edge::check_certificates(&config) {
        Ok(()) => Ok(config),
        Err(problem) => Err(FileError::of(&file, problem)),
    };
    let load_config = move |former: Option<&Config>| {
        let mut config = Config::load_after(former, args.config.as_deref(), &args.spaces)?;
        config.console.address = args.console.or(config.console.address);
        config.log_format = args.log_format.unwrap_or(config.log_format);
        Ok(config)
    };
    let config = load_config(None);
    let in_file = config.as_ref().map_or(LogFormat::Text, |it| it.log_format);
    logging::start(args.log_format.unwrap_or(in_file))?;
    let config = config.and_then(&checked)?;
    let home = match (args.data, args.store, &config.store) {
        (_, Some(url), _) => postgres_home(&url)?,
        (None, None, Some(url)) => StoreLocation::Postgres(Box::new(url.clone())),
        (data, ..) => {
            let data = data.or_else(|| config.data.clone()).or_else(default_data);
            StoreLocation::Folder(data.ok_or("this user has no home folder; pass --data DIR")?)
        }
    };
    match &home {
        StoreLocation::Postgres(_) if config.max_message_size > LARGEST_POSTGRES_MESSAGE => {
            fail!("with a PostgreSQL store, max_message_size is at most 256MiB");
        }
        StoreLocation::Folder(path) if StoreUrl::is_one(&path.to_string_lossy()) => {
            fail!("`data` is a folder; give a URL as `store` or --store");
        }
        _ => {}
    }
    let [address] = &Address::to_listen_at()?[..] else {
        fail!("ATMIQ_ADDR lists several addresses; a daemon has one");
    };
    let reload = Arc::new(move |former: &Config| load_config(Some(former)).and_then(&checked));
    let mut daemon = Daemon::new(config, reload, home)?;
    let console = Console::start(daemon.config(), address)?;
    while let Some(turn) = daemon.acquire()? {
        let mut edges = Edges::bind(daemon.config())?;
        let mut started = Ok(());
        let on_ready = || {
            started = edges.start();
            console.begin_turn();
            match started {
                // A daemon whose output has been closed serves all the same.
                Ok(()) => drop(print("atmiq ready\n")),
                Err(_) => drop(signal::raise(Signal::SIGTERM)),
            }
        };
        let ending = daemon.serve(&turn, address, on_ready, || console.keep_link());
        console.end_turn();
        edges.stop();
        let ending = ending?;
        started.map_err(|cause| format!("cannot start a thread: {cause}"))?;
        if ending == Ending::Stopped {
            break;
        }
    }
    tracing::info!("stopped");
    Ok(())
}

fn default_data() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_DATA_HOME").map(PathBuf::from);
    let chosen = chosen.filter(|path| path.is_absolute());
    let base = chosen.or_else(|| Some(env::home_dir()?.join(".local/share")))?;
    Some(base.join("atmiq"))
}
