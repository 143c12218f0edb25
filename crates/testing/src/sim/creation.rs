//! The first start in a folder, under every fault.

use std::sync::Arc;

use atmiq_store::{
    Store, StoreError,
    disk::{Disk as _, Mode},
};

use super::{
    daemon::{Machine, STORE},
    disk::{Crash, Disk, State},
    faults::{Fault, Schedule},
    one_in, pick,
    trace::Trace,
};

const SEEDS: u64 = 600;

fn new_machine() -> (Machine, Arc<Schedule>) {
    let schedule = Arc::new(Schedule::new(&[], Trace::Off));
    let state = State::new(Arc::clone(&schedule), Trace::Off);
    (Machine::new(Disk::new(state)), schedule)
}

#[test]
fn no_run_of_faults_keeps_a_new_store_from_being_made() {
    for seed in 0..SEEDS {
        fastrand::seed(seed);
        let (machine, schedule) = new_machine();
        let (disk, path) = (&machine.disk, |name| machine.folder().join(name));
        if one_in(2) {
            disk.open(&path("atmiq.db"), Mode::New).unwrap();
        }
        // Most faults come early, so that one start after another is left unfinished.
        let reach = pick(&[4, 4, 4, 40]);
        for _ in 0..16 {
            for fault in Fault::IO_ERRORS.into_iter().filter(|_| one_in(2)) {
                schedule.set(fault, fastrand::u64(..reach));
            }
            let crash = pick(&[Fault::CutDuringIo, Fault::CutDuringIo, Fault::Kill]);
            schedule.set(crash, fastrand::u64(..10 * reach));
            let free = one_in(8).then(|| fastrand::usize(..100 << 10));
            disk.state().leave_free(free);
            drop(machine.open_store());
            schedule.stop();
            if one_in(3) {
                disk.state().crash = Some(Crash::PowerCut);
            }
            disk.state().come_back();
        }
        disk.state().leave_free(None);
        let meta = machine.open_store().and_then(|mut store| store.meta());
        let meta = meta.unwrap_or_else(|cause| panic!("seed {seed}: {cause}"));
        assert_eq!(meta.store, STORE);
        assert_eq!(disk.len(&path("atmiq.db-new")).unwrap(), None);
    }
}

#[test]
fn a_draft_does_not_make_a_damaged_store_new() {
    let (machine, _) = new_machine();
    let (disk, path) = (&machine.disk, |name| machine.folder().join(name));
    machine.open_store().unwrap().close(0).unwrap();
    disk.open(&path("atmiq.db-new"), Mode::New).unwrap();
    let database = disk.open(&path("atmiq.db"), Mode::Write).unwrap();
    database.write_at(&[0; 512], 0).unwrap();
    assert!(matches!(machine.open_store(), Err(StoreError::Foreign)));
    database.truncate(0).unwrap();
    assert!(matches!(machine.open_store(), Err(StoreError::Damaged(_))));
}
