mod bookmarks;
mod daemon;
mod files;
mod publishes;

use atmiq_proto::model::{Bookmark, ErrorKind, Name, Result, Serial, StoreId};
use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn at(position: i64) -> Bookmark {
    Bookmark::new(StoreId([7; 16]), Serial(position))
}

fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}
