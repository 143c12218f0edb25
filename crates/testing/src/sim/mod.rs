//! The daemon under power cuts and failing disks, replayable from a seed.
//!
//! `workloads` and `oracle` see only requests and replies. `world` runs them against the real
//! commit loop and store, over `disk`. Every choice comes from the thread's `fastrand`.

/// Ends the run with a broken promise.
macro_rules! broken {
    ($($message:tt)*) => {
        std::panic::resume_unwind(Box::new($crate::sim::Broken(format!($($message)*))))
    };
}

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            broken!($($message)*)
        }
    };
}

mod client;
mod creation;
mod cuts;
mod daemon;
mod disk;
mod faults;
mod flaws;
mod full_store;
mod operator;
mod oracle;
mod tests;
mod trace;
mod wedges;
mod workloads;
mod world;

struct Broken(String);

fn one_in(n: u32) -> bool {
    fastrand::u32(..n) == 0
}

fn pick<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}

/// Below 2^`bits`, with every order of magnitude as likely as another.
fn skewed(bits: u32) -> u64 {
    fastrand::u64(..1 << fastrand::u32(..=bits))
}
