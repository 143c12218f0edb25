//! The ids that a user namespace shows for all the users and groups that it does not map.
//! See user_namespaces(7).

use std::fs;

const USUAL: u32 = 65534;

/// `None` where every id is mapped, so that `nobody` is a user like any other.
pub fn overflow_uid() -> Option<u32> {
    overflow("uid")
}

pub(super) fn overflow_gid() -> Option<u32> {
    overflow("gid")
}

fn overflow(kind: &str) -> Option<u32> {
    let maps_all = match fs::read_to_string(format!("/proc/self/{kind}_map")) {
        Ok(map) => count_mapped(&map) >= u32::MAX.into(),
        // A kernel without user namespaces has no such file.
        Err(cause) => cause.kind() == std::io::ErrorKind::NotFound && is_proc_mounted(),
    };
    (!maps_all).then(|| {
        let set = fs::read_to_string(format!("/proc/sys/kernel/overflow{kind}"));
        set.ok()
            .and_then(|id| id.trim().parse().ok())
            .unwrap_or(USUAL)
    })
}

fn is_proc_mounted() -> bool {
    fs::exists("/proc/self/status").unwrap_or(false)
}

fn count_mapped(map: &str) -> u64 {
    let count = |line: &str| line.split_whitespace().nth(2)?.parse::<u64>().ok();
    map.lines().filter_map(count).sum()
}
