//! Mounts that only the test can see.

use std::{
    fs::{self, File},
    io,
    path::Path,
    process::Command,
};

use crate::common::succeeds;

#[track_caller]
pub fn tool(words: &[&str]) {
    let output = Command::new(words[0]).args(&words[1..]).output();
    succeeds(output.unwrap_or_else(|cause| panic!("cannot run {}: {cause}", words[0])));
}

/// From here on, mounts are this thread's and its children's.
pub fn take_own_mounts() {
    // SAFETY: no memory is passed.
    let code = unsafe { libc::unshare(libc::CLONE_NEWNS) };
    assert_eq!(code, 0, "only root can mount");
    tool(&["mount", "--make-rprivate", "/"]);
}

/// Gives this thread an empty `/tmp` and `/run`. Call it after [`take_own_mounts`].
pub fn empty_temporary_folders() {
    let path = Path::new(env!("CARGO_BIN_EXE_atmiq"));
    let mut program = File::open(path).unwrap();
    for folder in ["/tmp", "/run"] {
        tool(&["mount", "-t", "tmpfs", "none", folder]);
    }
    fs::create_dir_all(std::env::temp_dir()).unwrap();
    if !path.exists() {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        io::copy(&mut program, &mut File::create(path).unwrap()).unwrap();
        fs::set_permissions(path, program.metadata().unwrap().permissions()).unwrap();
    }
}
