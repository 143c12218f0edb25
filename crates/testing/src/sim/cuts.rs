//! Work on a new disk, with the power cut at each of its calls in turn.

use std::sync::Arc;

use atmiq_store::StoreError;

use super::{
    daemon::Machine,
    disk::{Crash, Disk, State},
    faults::{Fault, Schedule},
    trace::Trace,
};

/// A cut leaves some of what was not synced, by chance, so each is tried more than once.
const TRIES: u64 = 3;

/// `check` hears whether `work` had reported success. The last cut comes after that.
pub fn cut_everywhere(
    work: impl Fn(&Machine) -> Result<(), StoreError>,
    check: impl Fn(&Machine, bool),
) {
    for seed in 0..TRIES {
        for calls in 0.. {
            fastrand::seed(seed << 32 | calls);
            let schedule = Arc::new(Schedule::new(&[], Trace::Off));
            let machine = Machine::new(Disk::new(State::new(schedule.clone(), Trace::Off)));
            schedule.set(Fault::CutDuringIo, calls);
            let result = work(&machine);
            schedule.stop();
            let was_cut = machine
                .disk
                .state()
                .crash
                .replace(Crash::PowerCut)
                .is_some();
            assert!(was_cut || result.is_ok(), "{result:?}");
            machine.disk.state().come_back();
            check(&machine, result.is_ok());
            if !was_cut {
                assert!(calls > 5, "the work went past the disk");
                break;
            }
        }
    }
}
