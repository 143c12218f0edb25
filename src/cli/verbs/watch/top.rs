mod screen;

use std::{cmp::Reverse, num::NonZeroU64, thread};

use atmiq_proto::wire::Summary;
use serde::Serialize;

use self::screen::{Input, Screen};
use super::{
    ls::{Entry, Patterns},
    status,
};
use crate::cli::{prelude::*, support::body::write_lines};

const TIMEOUT: Duration = Duration::from_secs(3);
const KEYS: &str = "q quits; sort by d depth, a age, i in, o out, n name";

/// Watch the queues, the deepest first
///
/// Away from a terminal it prints one report after another; with --json, one on each line.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq top
  atmiq top 'BANK/*' --sort age --interval 5s
  atmiq top --count 1 --json | jq '.queues[0]'")]
pub struct Args {
    #[command(flatten)]
    patterns: Patterns,
    /// What comes first
    #[arg(long, default_value = "depth")]
    sort: Sort,
    /// The time between reports
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_interval)]
    interval: Duration,
    /// Print this many reports, and stop
    #[arg(long, value_name = "N")]
    count: Option<NonZeroU64>,
    #[command(flatten)]
    form: Form,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Sort {
    Depth,
    Age,
    In,
    Out,
    Name,
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    let span = Some(parse_duration(text)?).filter(|span| span.as_millis() >= 10);
    span.ok_or_else(|| "the least is 10ms".to_owned())
}

#[derive(Serialize)]
struct Report {
    at: String,
    /// Only for those who may administer.
    status: Option<Summary>,
    queues: Vec<Entry>,
}

impl Report {
    fn gather(client: &mut Client, args: &Args, may_sum_up: bool) -> atmiq::Result<Self> {
        let mut queues = client.queues()?;
        queues.retain(|queue| args.patterns.cover(queue));
        queues.sort_by_key(|queue| {
            Reverse(match args.sort {
                Sort::Depth => queue.depth,
                Sort::Age => queue.oldest_seconds.map_or(0, |age| age + 1),
                Sort::In => (queue.enqueued_per_second * 100.0) as u64,
                Sort::Out => (queue.dequeued_per_second * 100.0) as u64,
                Sort::Name => 0,
            })
        });
        Ok(Self {
            at: Timestamp::now().to_utc(),
            status: may_sum_up.then(|| client.admin().summary()).transpose()?,
            queues: queues.into_iter().map(Entry::from).collect(),
        })
    }

    fn describe(&self) -> String {
        let heading = self.status.as_ref().map(status::describe);
        heading.map_or(String::new(), |text| text + "\n") + &super::ls::render(&self.queues)
    }
}

pub fn run(args: Args) -> Result {
    let mut client = Client::connect()?;
    client.set_timeout(Timeout::After(TIMEOUT));
    let is_denied = |error: Error| error.kind() == ErrorKind::PermissionDenied;
    let may_sum_up = !client.admin().summary().is_err_and(is_denied);
    if Screen::is_there() && !args.form.json && args.count.is_none() {
        return watch(&mut client, args, may_sum_up).map_err(Failure::output);
    }
    for done in 1.. {
        let report = Report::gather(&mut client, &args, may_sum_up)?;
        let text = match args.form.json {
            true => table::json_line(&report)?,
            false => report.describe(),
        };
        if !write_lines(&mut (text + "\n").into_bytes())? || args.count == NonZeroU64::new(done) {
            break;
        }
        thread::sleep(args.interval);
    }
    Ok(())
}

/// Outlasts the daemon, since a restart is when it is most wanted.
fn watch(client: &mut Client, mut args: Args, may_sum_up: bool) -> io::Result<()> {
    let screen = Screen::take()?;
    loop {
        let report = Report::gather(client, &args, may_sum_up);
        let text = report.map_or_else(|cause| cause.to_string(), |report| report.describe());
        screen.draw(&text, KEYS)?;
        args.sort = match screen.wait(args.interval)? {
            Input::Quit | Input::Key(b'q') => return Ok(()),
            Input::Key(b'd') => Sort::Depth,
            Input::Key(b'a') => Sort::Age,
            Input::Key(b'i') => Sort::In,
            Input::Key(b'o') => Sort::Out,
            Input::Key(b'n') => Sort::Name,
            Input::Key(_) | Input::Redraw => args.sort,
        };
    }
}
