use std::collections::BTreeMap;

use atmiq_proto::model::{Bookmark, ErrorKind, Name, Serial, StoreId};
use proptest::prelude::*;

use super::{at, daemon::FakeDaemon, kind, name, seeded};
use crate::stores::{
    BookmarkStore, DaemonBookmarks, FileBookmarks, MemoryBookmarks,
    daemon_bookmarks::VersionedValues,
};

/// Every position ever noted, with its sequence number (0 if persisted) and whether it is done.
#[derive(Clone, Default)]
struct Model(BTreeMap<i64, (u64, bool)>);

impl Model {
    fn newest(&self) -> i64 {
        self.0.keys().last().copied().unwrap_or(0)
    }

    fn is_discarded(&self, position: i64) -> bool {
        self.0
            .range(position..)
            .next()
            .is_some_and(|(_, mark)| mark.1)
    }

    fn most_recent(&self) -> Option<Bookmark> {
        self.0
            .iter()
            .take_while(|(_, mark)| mark.1)
            .last()
            .map(|(position, _)| at(*position))
    }

    fn step(&mut self, action: Action, s: &Name, store: &mut dyn BookmarkStore) {
        let newest = self.newest();
        match action {
            Action::Log(offset) => {
                let position = (newest + offset).max(1);
                if position > newest {
                    let logged = self.0.values().filter(|mark| mark.0 > 0).count();
                    self.0.insert(position, (logged as u64 + 1, false));
                }
                let expected = match self.is_discarded(position) {
                    true => Some(0),
                    false => self.0.get(&position).map(|mark| mark.0),
                };
                assert_eq!(store.log(s, at(position)).ok(), expected);
            }
            Action::Discard(offset) => {
                let position = (newest + offset).max(1);
                self.0.entry(position).and_modify(|mark| mark.1 = true);
                assert_eq!(
                    store.discard(s, at(position)).is_ok(),
                    self.is_discarded(position)
                );
            }
            Action::Persisted(offset) => {
                self.0.insert(newest + offset, (0, true));
                store.persisted(s, at(newest + offset)).unwrap();
            }
            _ => {
                for position in 1..newest + 2 {
                    assert_eq!(
                        store.is_discarded(s, at(position)),
                        Ok(self.is_discarded(position))
                    );
                }
                assert_eq!(store.most_recent(s), Ok(self.most_recent()));
                let oldest = self
                    .0
                    .values()
                    .find(|mark| !mark.1)
                    .map_or(0, |mark| mark.0);
                assert_eq!(store.oldest_bookmark_seq(s), Ok(oldest));
            }
        }
    }

    fn done(&self) -> usize {
        self.0.values().filter(|mark| mark.0 > 0 && mark.1).count()
    }
}

/// Offsets count from the newest position.
#[derive(Clone, Copy, Debug)]
enum Action {
    Log(i64),
    Discard(i64),
    Persisted(i64),
    Check,
    Purge { all: bool },
    Reopen,
    Begin,
    Commit,
    RollBack,
}

fn script() -> impl Strategy<Value = Vec<(usize, Action)>> {
    let action = prop_oneof![
        24 => (-2..4i64).prop_map(Action::Log),
        30 => (-5..2i64).prop_map(Action::Discard),
        4 => (1..3i64).prop_map(Action::Persisted),
        10 => Just(Action::Check),
        1 => any::<bool>().prop_map(|all| Action::Purge { all }),
        3 => Just(Action::Reopen),
        8 => Just(Action::Begin),
        4 => Just(Action::Commit),
        4 => Just(Action::RollBack),
    ];
    prop::collection::vec((0..2usize, action), 0..200)
}

fn run(models: &mut [Model; 2], (i, action): (usize, Action), store: &mut dyn BookmarkStore) {
    let s = name(["a", "b"][i]);
    match action {
        Action::Purge { all: true } => {
            *models = store.purge(None).map(|()| Default::default()).unwrap()
        }
        Action::Purge { all: false } => {
            models[i] = store.purge(Some(&s)).map(|()| Model::default()).unwrap()
        }
        _ => models[i].step(action, &s, store),
    }
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn the_memory_store_follows_the_model(script in script()) {
        let (mut models, mut store) = (Default::default(), MemoryBookmarks::new());
        for step in script {
            run(&mut models, step, &mut store);
        }
    }

    #[test]
    fn the_file_store_follows_the_model(script in script()) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (mut models, mut store) = (Default::default(), FileBookmarks::open(&file).unwrap());
        for step in script {
            if let Action::Reopen = step.1 {
                drop(store);
                store = FileBookmarks::open(&file).unwrap();
            }
            run(&mut models, step, &mut store);
        }
    }

    #[test]
    fn the_daemon_store_follows_the_model(script in script()) {
        let (mut daemon, mut store) = (FakeDaemon::default(), DaemonBookmarks::new(name("b")));
        let [mut live, mut saved, mut committed]: [[Model; 2]; 3] = Default::default();
        for (i, action) in script {
            match action {
                Action::Begin => daemon.begin(),
                Action::Commit | Action::Purge { .. } => {
                    daemon.commit();
                    committed = saved.clone();
                }
                Action::RollBack => {
                    daemon.roll_back();
                    for (live, committed) in live.iter_mut().zip(&committed) {
                        for (position, mark) in live.0.iter_mut().filter(|(_, mark)| mark.0 > 0) {
                            mark.1 = committed.0.get(position).is_some_and(|mark| mark.1);
                        }
                    }
                    saved = committed.clone();
                }
                Action::Reopen => {
                    daemon.roll_back();
                    store = DaemonBookmarks::new(name("b"));
                    (live, saved) = (committed.clone(), committed.clone());
                }
                _ => {}
            }
            if let Action::Begin | Action::Commit | Action::RollBack = action {
                continue;
            }
            let before = (live[i].done(), live[i].most_recent());
            run(&mut live, (i, action), &mut store.through(&mut daemon));
            match action {
                Action::Purge { all: true } => saved = live.clone(),
                Action::Purge { all: false } => saved[i] = live[i].clone(),
                _ if before != (live[i].done(), live[i].most_recent()) => saved[i] = live[i].clone(),
                _ => {}
            }
            if daemon.transaction().is_none() {
                committed = saved.clone();
            }
        }
    }
}

#[test]
fn the_resume_point_ends_the_unbroken_run_of_discards() {
    let (mut store, s) = (MemoryBookmarks::new(), name("s"));
    let [a, b, c, d] = [1, 2, 3, 4].map(at);
    assert_eq!(
        [a, b, c, d].map(|bookmark| store.log(&s, bookmark).unwrap()),
        [1, 2, 3, 4]
    );
    for (discard, resume, seen_again) in [
        (b, None, vec![a, c, d]),
        (a, Some(b), vec![c, d]),
        (d, Some(b), vec![c]),
        (c, Some(d), vec![]),
    ] {
        store.discard(&s, discard).unwrap();
        store.persisted(&s, a).unwrap();
        assert_eq!(store.most_recent(&s), Ok(resume));
        let mut left = vec![a, b, c, d];
        left.retain(|&bookmark| !store.is_discarded(&s, bookmark).unwrap());
        assert_eq!(left, seen_again);
    }
}

#[test]
fn a_bookmark_of_another_log_is_refused() {
    let (mut store, s) = (MemoryBookmarks::new(), name("s"));
    store.persisted(&s, at(5)).unwrap();
    let foreign = Bookmark::new(StoreId([1; 16]), Serial(9));
    assert_eq!(
        kind(store.is_discarded(&s, foreign)),
        Some(ErrorKind::BadBookmark)
    );
}
