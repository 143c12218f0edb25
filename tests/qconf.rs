//! Enduro/X's queue files in a real daemon.

use std::fs;

use atmiq::{Client, Dequeue, Message, NewMessage};

use crate::common::{Site, succeeds, wait_until};

fn site(files: &[(&str, &[u8])], qconf: &str) -> Site {
    let mut site = Site::new();
    fs::create_dir(site.path("conf")).unwrap();
    for (name, content) in files {
        fs::write(site.path(&format!("conf/{name}")), content).unwrap();
    }
    let config = format!("data = 'data'\nserver_grace = '10ms'\n[space.S]\nqconf = '{qconf}'");
    fs::write(site.path("atmiq.toml"), config).unwrap();
    site.start(&["--config", "atmiq.toml"]);
    site
}

/// A site with this q.conf, and a message in its queue `IN`.
fn with_message(qconf: &str) -> (Site, Client) {
    let site = site(&[("q.conf", qconf.as_bytes())], "conf/q.conf");
    let mut client = site.client();
    let queue = "S/IN".parse().unwrap();
    client.enqueue(&queue, NewMessage::new("order")).unwrap();
    (site, client)
}

fn take(client: &mut Client, queue: &str) -> Message {
    let options = Dequeue::default().waiting();
    client.dequeue(&queue.parse().unwrap(), options).unwrap()
}

#[test]
fn an_automatic_queue_with_no_service_sends_all_to_its_error_queue() {
    let (_site, mut client) = with_message("@,svcnm=-,autoq=n\nIN,autoq=y,errorq=LATER\nLATER");
    assert_eq!(take(&mut client, "S/LATER").content.data, "order");
}

#[test]
fn a_message_follows_errorq_through_automatic_queues() {
    let qconf = "@,svcnm=@,autoq=y\nIN,errorq=B\nB,errorq=C\nC,errorq=LAST\nLAST,autoq=n";
    let (_site, mut client) = with_message(qconf);
    assert_eq!(take(&mut client, "S/LAST").content.data, "order");
}

#[test]
fn a_queue_that_is_its_own_error_queue_tries_for_ever() {
    let (_site, mut client) = with_message("IN,svcnm=LATE,autoq=y,tries=1,errorq=IN");
    wait_until(|| {
        let mut holders = client.queues().unwrap();
        holders.retain(|status| status.depth > 0);
        assert_eq!((holders.len(), holders[0].queue.as_str()), (1, "IN"));
        holders[0].failures >= 3
    });
}

#[test]
fn a_folder_of_ini_files_loads_with_its_variables() {
    let files: [(_, &[u8]); 2] = [
        ("app.ini", b"; Z\xfcrich\r\n[@global]\r\nSERVICE=SETTLE\r\n"),
        ("queues.ini", b"[@queue]\nPAY=svcnm=${SERVICE},autoq=y\n"),
    ];
    let shown = succeeds(site(&files, "conf").run(&["queue", "show", "S/PAY"], b""));
    assert!(shown.contains("SETTLE"), "{shown}");
}
