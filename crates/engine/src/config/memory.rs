//! How much memory the process may use, and the defaults that share it out.

use std::{fs, path::Path, sync::LazyLock};

use nix::sys::{
    resource::{Resource, getrlimit},
    sysinfo::sysinfo,
};

/// For the program itself and the store's cache.
const SET_ASIDE: u64 = 64 << 20;

const USUAL_MESSAGE_SIZE: u64 = 64 << 20;
const MIB: u64 = 1 << 20;

/// How many messages of the largest size may be on their way at once: six in requests, five in
/// replies, four in calls, and five copies of one that is being stored.
const MESSAGES_IN_PASSING: u64 = 20;

/// The other half is for messages on their way.
pub(super) fn default_budget(usable: u64) -> u64 {
    usable / 2
}

/// It is worked out once, since a reload cannot change it.
pub(super) fn default_message_size() -> u64 {
    static SIZE: LazyLock<u64> = LazyLock::new(|| message_size_for(usable()));
    *SIZE
}

fn message_size_for(usable: u64) -> u64 {
    let size = (usable - default_budget(usable)) / MESSAGES_IN_PASSING;
    (size - size % MIB).clamp(MIB, USUAL_MESSAGE_SIZE)
}

/// What the process may use for messages, at rest and on their way.
pub(super) fn usable() -> u64 {
    let own = [Resource::RLIMIT_AS, Resource::RLIMIT_DATA].map(getrlimit);
    let own = own.into_iter().flatten().map(|(soft, _)| soft);
    let machine = sysinfo().map(|info| info.ram_total());
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = cgroup_limit(Path::new("/sys/fs/cgroup"), &groups);
    let limit = own.chain(machine).chain(group).min().unwrap_or(u64::MAX);
    limit.saturating_sub(SET_ASIDE).max(limit / 4)
}

/// The least limit of the process's control group and of those above it, in either version.
fn cgroup_limit(mount: &Path, groups: &str) -> Option<u64> {
    let files = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let name = match controllers {
            "" => "memory.max",
            "memory" => "memory.limit_in_bytes",
            _ => return None,
        };
        let above = Path::new(group).ancestors();
        Some(above.map(move |group| mount.join(controllers).join(group).join(name)))
    });
    let limit_in = |file| fs::read_to_string(file).ok()?.trim().parse().ok();
    files.flatten().filter_map(limit_in).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_message_follows_the_limit_until_the_usual_one_fits() {
        let sizes = [16, 128, 424, 2560, 25_600].map(|usable| message_size_for(usable * MIB) / MIB);
        assert_eq!(sizes, [1, 3, 10, 64, 64]);
    }

    #[test]
    fn the_least_limit_above_the_process_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("a/b/c/memory.max", "max"),
            ("a/b/memory.max", "3000"),
            ("a/memory.max", "2000"),
            ("other/memory.max", "10"),
            ("memory/memory.limit_in_bytes", "5000"),
        ] {
            let file = mount.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, format!("{limit}\n")).unwrap();
        }
        let limit = |groups| cgroup_limit(mount.path(), groups);
        assert_eq!(limit("0::/a/b/c\n"), Some(2000));
        assert_eq!(limit("5:cpu:/other\n4:memory:/container\n"), Some(5000));
        assert_eq!(limit("0::/\n"), None);
    }
}
