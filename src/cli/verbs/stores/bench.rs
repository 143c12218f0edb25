mod scratch;
mod tally;
mod workload;

use std::{
    fs::File,
    io::{self, IsTerminal},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use atmiq_client::Client;
use atmiq_engine::config::{self, parse_duration};
use atmiq_proto::model::{LARGEST_MESSAGE, Name, QueuePath, Space};
use bytesize::ByteSize;
use nix::sys::{
    signal::Signal,
    statfs::{TMPFS_MAGIC, statfs},
};
use serde::Serialize;

use self::{
    scratch::{Folder, PrivateDaemon},
    tally::{Measurement, Tally},
    workload::Workload,
};
use crate::cli::{Failure, Form, support::table};

const QUEUE: &str = "ATMIQ.BENCH";
const PAGE: usize = 4096;

/// Measure how fast a disk syncs, and how fast atmiq is on it
///
/// It starts a daemon of its own in a new folder, and removes both when it ends.
/// Every call blocks until its work is on disk. A transaction is a dequeue and an enqueue.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq bench --data /var/lib/atmiq
  atmiq bench --data /mnt/ssd --clients 1,64 --size 200,64KiB --time 10s --json
  atmiq bench --running BANK")]
pub struct Args {
    /// A folder on the disk to measure; what it holds is left alone
    #[arg(long, value_name = "DIR", default_value = ".")]
    data: PathBuf,
    /// Measure the daemon at ATMIQ_ADDR instead, on the queue ATMIQ.BENCH of this space
    #[arg(long, value_name = "SPACE", value_parser = config::space_name, conflicts_with = "data")]
    running: Option<Name>,
    /// How many clients call at once; each number is measured
    #[arg(
        long,
        value_name = "N,...",
        value_delimiter = ',',
        default_value = "1,8,32"
    )]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    clients: Vec<u16>,
    /// The size of a body; each size is measured
    #[arg(
        long = "size",
        value_name = "BYTES,...",
        value_delimiter = ',',
        default_value = "1KiB"
    )]
    #[arg(value_parser = parse_size)]
    sizes: Vec<usize>,
    /// How long each measurement lasts
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_duration)]
    time: Duration,
    #[command(flatten)]
    form: Form,
    /// Become the private daemon, which ends when its parent does
    #[arg(long, hide = true)]
    be_daemon: bool,
}

#[derive(Serialize)]
struct Report {
    /// `None` for a running daemon, whose disk may be anywhere.
    sync_floor: Option<Measurement>,
    results: Vec<Measurement>,
}

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

fn parse_size(text: &str) -> Result<usize, String> {
    match text.parse().map(|ByteSize(size)| size) {
        Ok(size @ ..=LARGEST_MESSAGE) => Ok(size as usize),
        _ => Err("write a size such as 200 or 64KiB, up to 512MiB".to_owned()),
    }
}

pub fn run(args: Args) -> Result<(), Failure> {
    if args.be_daemon {
        return Err(scratch::become_daemon(&args.data));
    }
    catch_signals().map_err(|cause| Failure::new(format!("cannot catch signals: {cause}")))?;
    let report = match &args.running {
        Some(space) => Report {
            sync_floor: None,
            results: measure(&args, space.clone(), Client::connect)?,
        },
        None => measure_disk(&args)?,
    };
    if is_interrupted() {
        return Err(Failure::new("interrupted"));
    }
    let rows = report.sync_floor.iter().chain(&report.results);
    let text = table::render(rows, Measurement::COLUMNS);
    args.form.print(&report, &text)
}

/// The first signal ends the measurements, so that all is cleaned up. A second does not wait.
fn catch_signals() -> io::Result<()> {
    let signals = Signal::SIGINT | Signal::SIGTERM | Signal::SIGHUP;
    signals.thread_block()?;
    std::thread::Builder::new().spawn(move || {
        while signals.wait().is_ok() {
            if INTERRUPTED.swap(true, Ordering::Relaxed) {
                std::process::exit(Failure::FAILED.into());
            }
        }
    })?;
    Ok(())
}

fn measure_disk(args: &Args) -> Result<Report, Failure> {
    let folder = Folder::inside(&args.data)?;
    let shown = args.data.display();
    if statfs(&args.data).is_ok_and(|found| found.filesystem_type() == TMPFS_MAGIC) {
        eprintln!("atmiq: {shown} is in memory, so these figures say nothing of any disk");
    }
    let floor = measure_sync(&folder.path.join("floor"), args.time)
        .map_err(|cause| Failure::new(format!("cannot write in {shown}: {cause}")))?;
    let daemon = PrivateDaemon::start(&folder.path)?;
    let connect = || Client::connect_to(&daemon.address);
    Ok(Report {
        sync_floor: Some(floor),
        results: measure(args, "QSPACE".parse()?, connect)?,
    })
}

/// Overwriting a page and syncing it is the least that a durable call can cost.
fn measure_sync(path: &Path, time: Duration) -> io::Result<Measurement> {
    let file = File::create_new(path)?;
    let overwrite = || {
        file.write_all_at(&[1; PAGE], 0)?;
        file.sync_data()
    };
    overwrite()?;
    let tally = Tally::take(time, || true, overwrite)?;
    Ok(Measurement::of("sync floor", PAGE, vec![tally]))
}

fn measure(
    args: &Args,
    space: Name,
    connect: impl Fn() -> atmiq::Result<Client>,
) -> Result<Vec<Measurement>, Failure> {
    let queue = QueuePath {
        space: Space::Named(space),
        queue: QUEUE.parse()?,
    };
    let mut results = Vec::new();
    for &size in &args.sizes {
        for &count in args.clients.iter().take_while(|_| !is_interrupted()) {
            if io::stderr().is_terminal() {
                eprintln!("Measuring with --clients {count} --size {size}");
            }
            let clients = (0..count).map(|_| connect());
            let mut clients = clients.collect::<Result<Vec<_>, _>>()?;
            results.extend(Workload::new(&queue, size, args.time)?.run(&mut clients)?);
        }
    }
    Ok(results)
}
