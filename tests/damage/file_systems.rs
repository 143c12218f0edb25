//! File systems on which a store is less safe than it looks.

use std::{
    fs::{self, File},
    io::Write,
    process::Command,
};

use atmiq::NewMessage;
use nix::sys::{signal::Signal, statvfs::statvfs};

use crate::{
    common::{
        Process,
        machine::{take_own_mounts, tool},
        queues::{queue, run},
    },
    damage::{Site, fails, succeeds, wait_until},
};

const SERVE: [&str; 2] = ["--data", "disk/data"];
const MESSAGES: usize = 1000;
const BODY_LEN: usize = 12_000;

/// A site whose folder `disk` is another file system.
struct Mounted(Site);

impl Mounted {
    fn path(&self, name: &str) -> String {
        self.0.path(name).display().to_string()
    }

    /// A daemon with messages, on XFS.
    fn xfs() -> Self {
        take_own_mounts();
        let mut this = Self(Site::new());
        let (image, disk) = (this.path("image"), this.path("disk"));
        fs::create_dir(&disk).unwrap();
        // The least that mkfs.xfs takes.
        File::create(&image).unwrap().set_len(300 << 20).unwrap();
        tool(&["mkfs.xfs", "-qK", "-m", "reflink=1", &image]);
        tool(&["mount", "-o", "loop", &image, &disk]);
        this.0.start_on_sqlite(&SERVE);
        let batch = vec![NewMessage::new(vec![7; BODY_LEN]); MESSAGES];
        this.0.client().enqueue_batch(&queue("Q"), batch).unwrap();
        this
    }

    fn copy_store(&self) {
        let (data, copy) = (self.path("disk/data"), self.path("disk/copy"));
        tool(&["cp", "-a", "--reflink=always", &data, &copy]);
    }

    fn free(&self) -> u64 {
        let disk = statvfs(&*self.path("disk")).unwrap();
        disk.blocks_available() * disk.fragment_size()
    }

    fn leave_free(&self, bytes: u64) {
        let len = (self.free() - bytes).to_string();
        tool(&["fallocate", "-l", &len, &self.path("disk/other")]);
    }

    fn shares_blocks(&self) -> bool {
        ["", "-wal", "-shm", "-redo", "-bodies"].iter().any(|end| {
            let mut list = Command::new("xfs_io");
            list.args([
                "-rc",
                "fiemap -v",
                &self.path(&format!("disk/data/atmiq.db{end}")),
            ]);
            let extents = succeeds(list.output().unwrap());
            let mut flags = extents.lines().filter_map(|line| line.split_once(" 0x"));
            flags.any(|(_, flags)| u32::from_str_radix(flags, 16).unwrap() & 0x2000 != 0)
        })
    }

    fn fill(&self) {
        self.leave_free(1 << 20);
        let mut rest = File::create(self.path("disk/rest")).unwrap();
        while rest.write_all(&[1; 4096]).is_ok() {}
    }

    fn drains_and_starts(&mut self) {
        let purged = succeeds(run(&self.0, "purge QSPACE/Q --yes"));
        assert!(
            purged.replace(',', "").contains(&MESSAGES.to_string()),
            "{purged}"
        );
        self.0.stop(Signal::SIGTERM);
        self.0.start_on_sqlite(&SERVE);
        assert!(
            self.0
                .client()
                .queues()
                .unwrap()
                .iter()
                .all(|q| q.depth == 0)
        );
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = Command::new("umount")
            .args(["-l", &self.path("disk")])
            .status();
    }
}

#[test]
#[ignore = "needs root"]
fn the_reserve_holds_after_a_stopped_store_is_copied_on_xfs() {
    let mut xfs = Mounted::xfs();
    xfs.0.stop(Signal::SIGTERM);
    xfs.copy_store();
    assert!(xfs.shares_blocks());
    xfs.0.start_on_sqlite(&SERVE);
    assert!(!xfs.shares_blocks());
    xfs.fill();
    xfs.drains_and_starts();
}

#[test]
#[ignore = "needs root"]
fn the_reserve_holds_after_a_running_store_is_copied_on_xfs() {
    let mut xfs = Mounted::xfs();
    xfs.copy_store();
    wait_until(|| !xfs.shares_blocks());
    xfs.fill();
    xfs.drains_and_starts();
}

#[test]
#[ignore = "needs root"]
fn a_stopped_store_starts_and_drains_on_a_disk_that_filled_after_it_was_copied() {
    for stop in [Signal::SIGTERM, Signal::SIGKILL] {
        let mut xfs = Mounted::xfs();
        xfs.0.stop(stop);
        xfs.copy_store();
        xfs.fill();
        xfs.0.start_on_sqlite(&SERVE);
        xfs.drains_and_starts();
    }
}

#[test]
#[ignore = "needs root"]
fn with_no_room_for_blocks_of_its_own_it_warns_and_takes_them_later() {
    let mut xfs = Mounted::xfs();
    xfs.0.stop(Signal::SIGTERM);
    // Its log is then its own already, at full length.
    xfs.0.start_on_sqlite(&SERVE);
    xfs.0.stop(Signal::SIGKILL);
    let (database, copy) = (xfs.path("disk/data/atmiq.db"), xfs.path("disk/copy"));
    tool(&["cp", "--reflink=always", &database, &copy]);
    File::create(xfs.path("disk/data/atmiq.db-spare")).unwrap();
    let half = (MESSAGES * BODY_LEN / 2) as u64;
    xfs.leave_free(half);
    let daemon = Process::serving(&mut xfs.0.command(&["serve", SERVE[0], SERVE[1]]));
    daemon.await_log("shares disk blocks with a copy");
    assert!(xfs.free() > half / 2);
    fs::remove_file(xfs.path("disk/other")).unwrap();
    wait_until(|| !xfs.shares_blocks());
}

/// The kernel shows this mount as it shows one of sshfs.
#[test]
#[ignore = "needs root"]
fn a_network_file_system_is_refused_and_left_empty() {
    take_own_mounts();
    let remote = Mounted(Site::new());
    let (far, disk) = (remote.path("far"), remote.path("disk"));
    [&far, &disk]
        .iter()
        .for_each(|folder| fs::create_dir(folder).unwrap());
    tool(&["bindfs", "-o", "subtype=sshfs", &far, &disk]);
    let cause = "on a network file system (sshfs)";
    fails(run(&remote.0, "serve --data disk/new/data"), 1, cause);
    assert_eq!(fs::read_dir(&far).unwrap().count(), 0);

    fs::write(remote.path("disk/linked.db"), "").unwrap();
    fs::create_dir(remote.path("data")).unwrap();
    std::os::unix::fs::symlink("../disk/linked.db", remote.path("data/atmiq.db")).unwrap();
    fails(run(&remote.0, "serve --data data"), 1, cause);
}
