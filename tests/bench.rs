//! `atmiq bench` measures, and leaves everything as it found it.

use std::{fs, path::Path, process::Stdio};

use atmiq::{Dequeue, NewMessage};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

use crate::common::{Site, fails, succeeds, wait_until};

const BRIEF: [&str; 5] = ["bench", "--time", "20ms", "--clients", "1,3"];

fn bench(site: &Site, more: &[&str]) -> std::process::Output {
    site.run(&[&BRIEF, more].concat(), b"")
}

fn scratch_folders(parent: &Path) -> usize {
    let names = fs::read_dir(parent)
        .unwrap()
        .map(|e| e.unwrap().file_name());
    let names = names.filter(|name| name.to_string_lossy().starts_with("atmiq-bench-"));
    names.count()
}

fn depth(site: &Site) -> u64 {
    let queues = site.client().queues().unwrap();
    queues.iter().map(|queue| queue.depth).sum()
}

#[test]
fn it_measures_a_disk_beside_a_store_that_is_in_use() {
    let site = Site::running();
    let output = bench(&site, &["--data", "data", "--size", "0,2KiB", "--json"]);
    let report: Value = serde_json::from_str(&succeeds(output)).unwrap();
    let results = report["results"].as_array().unwrap();
    assert_eq!(results.len(), 2 * 2 * 3);
    for row in results.iter().chain([&report["sync_floor"]]) {
        assert!(row["per_second"].as_f64().unwrap() > 0.0, "{row}");
    }
    let last = ["work", "clients", "size"].map(|key| results[11][key].to_string());
    assert_eq!(last, ["\"transaction\"", "3", "2048"]);
    assert_eq!(scratch_folders(&site.path("data")), 0);
    assert_eq!(site.client().queues().unwrap(), []);
}

#[test]
fn on_a_running_daemon_it_takes_all_its_own_messages_and_no_others() {
    let site = Site::running();
    let (mut client, queue) = (site.client(), "QSPACE/ATMIQ.BENCH".parse().unwrap());
    client.enqueue(&queue, NewMessage::new("mine")).unwrap();
    let table = succeeds(bench(&site, &["--running", "QSPACE"]));
    assert_eq!(table.lines().count(), 1 + 2 * 3, "{table}");
    assert_eq!(depth(&site), 1);
    let left = client.dequeue(&queue, Dequeue::default()).unwrap();
    assert_eq!(left.content.data, "mine");
}

#[test]
fn an_interrupt_leaves_nothing_behind() {
    let site = Site::running();
    let interrupt = |place: [&str; 2], has_begun: &dyn Fn() -> bool| {
        let mut command = site.command(&["bench", "--time", "1h"]);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.args(place).spawn().unwrap();
        wait_until(has_begun);
        kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
        fails(child.wait_with_output().unwrap(), 1, "interrupted");
    };
    interrupt(["--running", "QSPACE"], &|| depth(&site) > 0);
    assert_eq!(depth(&site), 0);
    interrupt(["--data", "."], &|| scratch_folders(&site.path(".")) > 0);
    assert_eq!(scratch_folders(&site.path(".")), 0);
}

#[test]
fn mistakes_are_named() {
    let site = Site::new();
    fails(bench(&site, &["--data", "nowhere"]), 1, "folder in nowhere");
    fails(bench(&site, &["--running", "QSPACE"]), 4, "daemon");
    fails(bench(&site, &["--size", "1TiB"]), 2, "up to 512MiB");
    fails(bench(&site, &["--clients", "0"]), 2, "--clients");
}
