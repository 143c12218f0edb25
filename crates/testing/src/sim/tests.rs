use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex},
    thread,
    time::Instant,
};

use super::{
    Broken,
    disk::Sites,
    faults::{Counts, Fault},
    flaws::Flaw,
    trace::Trace,
    wedges::Wedge,
    world::{self, Outcome},
};

const MAX_FAILURES: usize = 10;

const CUTS: &[Fault] = &[
    Fault::CutDuringIo,
    Fault::CutDuringRecovery,
    Fault::CutBetweenBatches,
];

/// Calls that only the store's own file layer makes, and in which faults must strike.
const SITES: [&str; 11] = [
    "write directly atmiq.db-redo",
    "sync atmiq.db-redo",
    "sync atmiq.db-bodies",
    "worker: write atmiq.db-wal",
    "worker: sync atmiq.db-wal",
    "worker: write atmiq.db",
    "worker: sync atmiq.db",
    "allocate atmiq.db",
    "allocate atmiq.db-wal",
    "truncate atmiq.db-wal",
    // The guard against a damaged log.
    "scan atmiq.db-wal",
];

/// Gives the promise that was broken. Any other panic goes on its way.
fn attempt(
    seed: u64,
    faults: Option<&[Fault]>,
    flaw: Option<Flaw>,
    trace: Trace,
) -> Result<Outcome, String> {
    catch_unwind(AssertUnwindSafe(|| world::run(seed, faults, flaw, trace))).map_err(|panic| {
        match panic.downcast::<Broken>() {
            Ok(broken) => broken.0,
            Err(_) => panic!("seed {seed} panicked"),
        }
    })
}

#[derive(Default)]
struct Campaign {
    next_seed: u64,
    faults: Counts,
    sites: Sites,
    messages: u64,
    failures: Vec<(u64, String)>,
}

impl Campaign {
    fn cuts_and_io_faults(&self) -> u64 {
        let counted = self.faults.iter().filter(|(f, _)| f.is_cut_or_io_fault());
        counted.map(|(_, count)| count).sum()
    }

    /// Runs seeds from `first` on every core, until `is_enough` or too many fail.
    fn run(first: u64, is_enough: impl Fn(&Self) -> bool + Sync) -> Self {
        let shared = Mutex::new(Self {
            next_seed: first,
            ..Self::default()
        });
        let next_seed = || {
            let mut campaign = shared.lock().unwrap();
            (campaign.failures.len() < MAX_FAILURES && !is_enough(&campaign)).then(|| {
                campaign.next_seed += 1;
                campaign.next_seed - 1
            })
        };
        let work = || {
            while let Some(seed) = next_seed() {
                let result = catch_unwind(|| attempt(seed, None, None, Trace::Off));
                let result = result.unwrap_or_else(|_| Err("a panic".to_owned()));
                shared.lock().unwrap().add(seed, result);
            }
        };
        thread::scope(|scope| {
            for _ in 0..thread::available_parallelism().map_or(1, Into::into) {
                scope.spawn(work);
            }
        });
        shared.into_inner().unwrap()
    }

    fn add(&mut self, seed: u64, result: Result<Outcome, String>) {
        match result {
            Ok(outcome) => {
                self.messages += outcome.messages;
                for (fault, count) in outcome.faults {
                    *self.faults.entry(fault).or_default() += count;
                }
                for (site, count) in outcome.sites {
                    *self.sites.entry(site).or_default() += count;
                }
            }
            Err(problem) => self.failures.push((seed, problem)),
        }
    }

    fn assert_clean(&self) {
        for (seed, problem) in &self.failures {
            println!("seed {seed}: {problem}\n  to replay it: make simulate REPLAY={seed}");
        }
        assert!(self.failures.is_empty(), "a promise was broken");
    }
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty())?;
    let number = text.parse();
    Some(number.unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

#[test]
#[ignore = "takes minutes; `make simulate` runs it"]
fn simulate() {
    if let Some(seed) = setting("ATMIQ_SIM_REPLAY") {
        let log = tracing_subscriber::fmt().without_time().finish();
        let _guard = tracing::subscriber::set_default(log);
        let result = attempt(seed, None, None, Trace::Printed);
        return assert_eq!(result.err(), None);
    }
    let first = setting("ATMIQ_SIM_FIRST_SEED").unwrap_or(0);
    let wanted = setting("ATMIQ_SIM_FAULTS").unwrap_or(100_000);
    let start = Instant::now();
    let campaign = Campaign::run(first, |so_far| so_far.cuts_and_io_faults() >= wanted);
    for (fault, count) in &campaign.faults {
        println!("{count:>9} {fault:?}");
    }
    for (site, count) in &campaign.sites {
        println!("{count:>9} in {site}");
    }
    println!(
        "{} cuts and I/O faults, {} messages, seeds {first}..{}, {:.0?}",
        campaign.cuts_and_io_faults(),
        campaign.messages,
        campaign.next_seed,
        start.elapsed()
    );
    campaign.assert_clean();
}

#[test]
fn the_promises_hold_under_every_kind_of_fault() {
    let campaign = Campaign::run(0, |so_far| so_far.next_seed == 32);
    campaign.assert_clean();
    assert!(Fault::all().eq(campaign.faults.into_keys()));
    assert!(campaign.messages > 1000);
    for site in SITES {
        assert!(campaign.sites.contains_key(site), "no fault struck {site}");
    }
}

#[test]
fn a_timeout_falls_on_time_while_readers_wait_for_the_resolvers() {
    for seed in [112, 793, 1628, 2581] {
        attempt(seed, None, None, Trace::Off).unwrap();
    }
}

#[test]
fn a_seed_gives_the_same_run_again() {
    let faults: Vec<_> = Fault::all().collect();
    let trace_of = |seed| {
        let lines = Arc::default();
        attempt(seed, Some(&faults), None, Trace::Kept(Arc::clone(&lines))).unwrap();
        std::mem::take(&mut *lines.lock().unwrap())
    };
    let (first, second) = (trace_of(1), trace_of(1));
    assert_eq!(first.iter().zip(&second).find(|(a, b)| a != b), None);
    assert!(first.len() == second.len() && first.len() > 1000);
    let is_overtaken = |calls: &[String]| {
        let is_copy = |call: &String| call.contains("worker: write");
        is_copy(&calls[0]) && !calls[1].contains("worker") && calls[2..].iter().any(is_copy)
    };
    assert!(first.windows(4).any(is_overtaken), "no threads interleaved");
}

/// The first seed that fails with the flaw must pass without it.
fn assert_caught(flaw: Flaw) {
    let run = |seed, flaw| attempt(seed, Some(CUTS), flaw, Trace::Off).err();
    let caught = (0..16).find_map(|seed| Some((seed, run(seed, Some(flaw))?)));
    let (seed, problem) = caught.expect("the flaw went unnoticed");
    println!("seed {seed}: {problem}");
    assert_eq!(run(seed, None), None);
}

#[test]
fn it_catches_a_reply_before_the_sync() {
    assert_caught(Flaw::RepliesBeforeSync);
}

#[test]
fn it_catches_a_journal_that_is_not_synced() {
    assert_caught(Flaw::JournalIsNotSynced);
}

#[test]
fn it_catches_a_journal_that_is_reused_before_sqlite_has_synced() {
    assert_caught(Flaw::JournalIsReusedBeforeSqliteSyncs);
}

#[test]
fn it_catches_a_reply_that_skips_a_change_it_observed() {
    assert_caught(Flaw::ReplySkipsAChange);
}

#[test]
fn it_catches_a_prepare_that_is_not_stored() {
    assert_caught(Flaw::PrepareIsNotStored);
}

#[test]
fn it_catches_a_checkpoint_that_does_not_sync() {
    assert_caught(Flaw::CheckpointDoesNotSync);
}

#[test]
fn it_catches_each_way_to_wedge_on_a_full_disk() {
    for wedge in Wedge::ALL {
        let flaw = Some(Flaw::Wedge(wedge));
        let is_caught = |seed| {
            let problem = attempt(seed, Some(&[Fault::FullDisk]), flaw, Trace::Off).err();
            println!("{wedge:?}, seed {seed}: {problem:?}");
            problem.is_some_and(|it| it.contains(&format!("no room for {wedge:?}")))
        };
        assert!((0..20).any(is_caught), "{wedge:?} went unnoticed");
    }
}
