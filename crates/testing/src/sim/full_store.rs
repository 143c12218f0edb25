//! A store on a full disk, with no engine to ask for room.

use std::{collections::BTreeMap, sync::Arc};

use atmiq_engine::{Body, BodySource, Change, Header, History, Record};
use atmiq_proto::model::{BufferType, Content, Durability, Serial, Timestamp};
use atmiq_store::{SqliteStore, Store, disk::Disk as _};

use super::{
    cuts::cut_everywhere,
    daemon::Machine,
    disk::{Crash, Disk, State},
    faults::Schedule,
    one_in,
    trace::Trace,
};

const MESSAGES: i64 = 1500;

fn header(serial: i64, reason: &str) -> Header {
    Header {
        size: 100,
        history: Some(History {
            reason: reason.to_owned(),
            ..History::default()
        }),
        ..Header::bare(
            Serial(serial),
            1,
            Durability::Persistent,
            Timestamp::from_unix_seconds(0),
        )
    }
}

fn body(serial: i64) -> Body {
    Body {
        content: Content::new(BufferType::Carray, vec![serial as u8; 100]),
        sender: "test".into(),
    }
}

fn reopen(machine: &Machine, store: SqliteStore, stored: &BTreeMap<i64, Header>) -> SqliteStore {
    machine.disk.state().crash = Some(Crash::PowerCut);
    drop(store);
    machine.disk.state().come_back();
    machine.disk.state().leave_free(Some(0));
    let (mut store, mut found) = (machine.open_store().unwrap(), Vec::new());
    let mut keep = |record| {
        if let Record::Message(header) = record {
            found.push(header);
        }
        Ok(())
    };
    store.load(&mut keep).unwrap();
    assert!(found.iter().eq(stored.values()));
    store
}

/// The room that a cut gives back is taken by another program before the next start.
#[test]
fn the_log_never_relies_on_room_that_a_cut_can_take() {
    let work = |machine: &Machine| {
        let mut store = machine.open_store()?;
        // The first commit syncs the room that the store began with.
        store.commit(&[Change::DeleteOutcome(Serial(0))])?;
        let reason = "why ".repeat(40 << 10);
        store.commit(&[Change::InsertMessage(header(1, &reason), Arc::new(body(1)))])?;
        store.close(0)
    };
    cut_everywhere(work, |machine, _| {
        let journal = machine.folder().join("atmiq.db-redo");
        if machine.disk.len(&journal).unwrap() > Some(0) {
            machine.disk.state().leave_free(Some(0));
            let mut store = machine.open_store().unwrap();
            store.load(&mut |_| Ok(())).unwrap();
        }
    });
}

#[test]
fn it_opens_and_drains_though_the_database_has_no_room_for_what_was_committed() {
    for seed in 0..3 {
        fastrand::seed(seed);
        let schedule = Arc::new(Schedule::new(&[], Trace::Off));
        let machine = Machine::new(Disk::new(State::new(schedule, Trace::Off)));
        let mut store = machine.open_store().unwrap();
        let mut stored: BTreeMap<_, _> = (1..=MESSAGES).map(|it| (it, header(it, ""))).collect();
        let insert =
            |(&it, header): (_, &Header)| Change::InsertMessage(header.clone(), Arc::new(body(it)));
        let inserts: Vec<_> = stored.iter().map(insert).collect();
        store.commit(&inserts).unwrap();
        store.close(0).unwrap();
        machine.disk.state().leave_free(Some(0));

        // Headers grow, from the last, until the database cannot have them.
        let is_all_applied = |store: &mut SqliteStore| store.close(0).is_ok();
        let mut grown = stored.values_mut().rev();
        while is_all_applied(&mut store) {
            let updates = grown.by_ref().take(8).map(|old| {
                *old = header(old.serial.0, &"why ".repeat(700));
                Change::UpdateMessage(old.clone())
            });
            let updates: Vec<_> = updates.collect();
            assert!(!updates.is_empty(), "it all fitted");
            store.commit(&updates).unwrap();
        }
        assert!(!store.room().unwrap().secure(1));

        // Many journals' worth of commits that free nothing, and then a drain.
        let idle = (0..300).map(|_| None);
        for taken in idle.chain((1..=MESSAGES).map(Some)) {
            let change = taken.map_or(Change::DeleteOutcome(Serial(0)), |serial| {
                assert_eq!(store.body(Serial(serial)).unwrap(), body(serial));
                stored.remove(&serial);
                Change::DeleteMessage(Serial(serial))
            });
            store.commit(&[change]).unwrap();
            if one_in(150) {
                store = reopen(&machine, store, &stored);
            }
        }
        assert!(store.room().unwrap().secure(1000));
        assert!(is_all_applied(&mut store));
    }
}
