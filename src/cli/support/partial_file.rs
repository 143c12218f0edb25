//! A new file, of which a signal leaves nothing behind.

use std::{fs, io, path::Path, sync::Arc, thread};

use atmiq_store::disk::{Partial, RealDisk};
use nix::sys::signal::{Signal, raise};

use super::signals::endings;

/// Call it before starting any thread, which would take the signals that end the process.
pub fn create(target: &Path) -> io::Result<Partial> {
    // A write past the file size limit should fail as a full disk does.
    let endings = endings();
    (endings | Signal::SIGXFSZ).thread_block()?;
    let partial = Partial::create(Arc::new(RealDisk), target)?;
    let path = partial.path.clone();
    thread::Builder::new().spawn(move || {
        if let Ok(signal) = endings.wait() {
            let _ = fs::remove_file(path);
            let _ = endings.thread_unblock().and_then(|()| raise(signal));
        }
    })?;
    Ok(partial)
}
