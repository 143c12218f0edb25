//! The two stores are given the same random changes, and must give the same answers.

#[path = "../../../../tests/postgres/cluster.rs"]
#[allow(dead_code, reason = "the tests from outside use the rest")]
mod cluster;

use std::{path::Path, sync::Arc};

use atmiq_engine::config::StoreUrl;

use super::{Candidate, Purpose};
use crate::{
    SqliteStore, Store,
    random_changes::{Author, compare_reads, load},
};

const SEEDS: u64 = 3;
const BATCHES: usize = 80;

#[test]
fn postgres_answers_as_sqlite_does() {
    let server = cluster::Cluster::running();
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let url = format!("{}?schema=seed{seed}", server.url());
        let url = StoreUrl::parse(&url, Path::new("")).unwrap();
        let mut candidate = Candidate::new(url, Purpose::Serve, Arc::new(|| false)).unwrap();
        let (lease, folder) = (
            candidate.await_turn().unwrap(),
            tempfile::tempdir().unwrap(),
        );
        let sqlite = SqliteStore::open(&folder.path().join("db")).unwrap();
        let mut stores: [Box<dyn Store>; 2] = [Box::new(sqlite), Box::new(lease.open().unwrap())];
        let mut author = Author::new(seed);
        for batch in 0..BATCHES {
            let changes = author.batch();
            stores.iter_mut().for_each(|store| match batch % 2 {
                0 => store.commit(&changes).unwrap(),
                _ => store.begin_commit(&changes).unwrap(),
            });
            if batch % 2 == 1 {
                compare_reads(stores.each_mut().map(|it| &mut **it as _), &mut author);
                stores
                    .iter_mut()
                    .for_each(|store| store.await_commit().unwrap());
            }
            if batch % 10 == 9 {
                stores[1] = Box::new(lease.open().unwrap());
                assert!(load(&mut *stores[0]) == load(&mut *stores[1]));
            }
            compare_reads(stores.each_mut().map(|it| &mut **it as _), &mut author);
        }
    }
}
