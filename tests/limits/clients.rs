//! A client that misbehaves is cut off or waits alone, and leaves nothing behind.

use std::{
    fs::File,
    os::{fd::AsRawFd, unix::fs::FileExt},
    process::Stdio,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use atmiq::{Client, Dequeue, NewMessage};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    common::{
        queues::await_reader,
        raw::{self, Raw},
        wait_until,
    },
    limits::{
        Footprint, MEMORY_CAP, MESSAGE_SIZE, MIB, assert_serves, capped, memory, queue, status,
        volatile,
    },
};

/// Between them they ask for more memory than the daemon may have.
const CROWD: usize = MEMORY_CAP / MESSAGE_SIZE + 8;

/// Runs `check` while `nuisance` is repeated in another thread.
fn meanwhile(mut nuisance: impl FnMut() + Send, check: impl FnOnce() + Send) {
    let has_begun = AtomicBool::new(false);
    thread::scope(|scope| {
        let checking = scope.spawn(|| {
            wait_until(|| has_begun.load(Relaxed));
            check();
        });
        while !checking.is_finished() {
            nuisance();
            has_begun.store(true, Relaxed);
        }
    });
}

#[test]
fn a_stopped_process_waits_alone_and_its_death_frees_its_message() {
    let site = capped("");
    let before = Footprint::of(&site);
    let mut reader = site.command(&["get", "QSPACE/Q", "--wait", "60s"]);
    let mut reader = reader.stdout(Stdio::piped()).spawn().unwrap();
    await_reader(&mut site.client());
    kill(Pid::from_raw(reader.id() as i32), Signal::SIGSTOP).unwrap();
    site.client()
        .enqueue(&queue("Q"), NewMessage::new(vec![1; MIB]))
        .unwrap();
    assert_serves(&site, MESSAGE_SIZE);
    assert_eq!(status(&site, "Q").locked, 1);
    reader.kill().unwrap();
    reader.wait().unwrap();
    before.await_return(&site);
    assert_eq!(status(&site, "Q").ready, 1);
}

#[test]
fn clients_that_die_in_mid_message_leave_nothing() {
    let site = capped("");
    let before = Footprint::of(&site);
    site.client()
        .enqueue(&queue("IN"), NewMessage::new("kept"))
        .unwrap();
    let request = raw::enqueue(None, "IN", volatile(vec![1; MESSAGE_SIZE]));
    let mut memory_after = Vec::new();
    for sent in [1, 4, 5]
        .into_iter()
        .chain([MIB; 40])
        .chain([request.len() - 1])
    {
        let mut client = Raw::greeted(&site);
        let transaction = client.begin();
        client
            .ask(&raw::dequeue(transaction, "IN", Dequeue::default()))
            .unwrap();
        client.send(&request[..sent]);
        wait_until(|| client.is_all_taken());
        drop(client);
        before.await_return(&site);
        memory_after.push(memory(&site, "VmData"));
    }
    assert!(
        memory_after[43] < memory_after[3] + 16 * MIB,
        "{memory_after:?}"
    );
    let left = status(&site, "IN");
    assert_eq!((left.depth, left.ready), (1, 1));
}

#[test]
fn half_sent_requests_share_one_budget() {
    let site = capped("");
    let before = Footprint::of(&site);
    let request = raw::enqueue(None, "Q", volatile(vec![1; MESSAGE_SIZE]));
    let part = &request[..request.len() - 1];
    let mut crowd: Vec<_> = (0..CROWD).map(|_| (Raw::greeted(&site), part)).collect();
    wait_until(|| {
        for (client, rest) in &mut crowd {
            *rest = &rest[client.offer(rest)..];
        }
        assert_serves(&site, 1000);
        crowd
            .iter()
            .filter(|(client, _)| client.is_cut_off())
            .count()
            >= 2
    });
    assert_serves(&site, MESSAGE_SIZE);
    assert!(memory(&site, "VmHWM") < 128 * MIB);
    drop(crowd);
    before.await_return(&site);
}

#[test]
fn unread_replies_share_one_budget_and_their_messages_return() {
    let site = capped("");
    let before = Footprint::of(&site);
    let mut taker = Raw::greeted(&site);
    site.client()
        .enqueue(&queue("TAKEN"), NewMessage::new(vec![1; MIB]))
        .unwrap();
    taker.send(&raw::dequeue(None, "TAKEN", Dequeue::default()));
    let mut crowd: Vec<_> = (0..CROWD).map(|_| Raw::greeted(&site)).collect();
    for client in &mut crowd {
        client.send(&raw::dequeue(
            None,
            "Q",
            Dequeue::default().peeking().waiting(),
        ));
    }
    wait_until(|| crowd.iter().all(Raw::is_all_taken));
    site.client()
        .enqueue(&queue("Q"), volatile(vec![1; MESSAGE_SIZE]))
        .unwrap();
    assert_serves(&site, MESSAGE_SIZE);
    assert!(taker.is_cut_off());
    assert_eq!(status(&site, "TAKEN").ready, 1);
    wait_until(|| crowd.iter().all(Raw::has_reply));
    assert!(memory(&site, "VmHWM") < 128 * MIB);
    drop((crowd, taker));
    before.await_return(&site);
}

#[test]
fn clients_that_keep_up_are_all_served_however_short_the_memory() {
    let site = capped("");
    site.client()
        .enqueue(&queue("Q"), volatile(vec![1; MESSAGE_SIZE]))
        .unwrap();
    thread::scope(|scope| {
        for _ in 0..CROWD {
            scope.spawn(|| {
                let mut client = site.client();
                let message = client.dequeue(&queue("Q"), Dequeue::default().peeking());
                let elsewhere = "NOWHERE/Q".parse().unwrap();
                let refusal = client.enqueue(&elsewhere, message.unwrap().content.into());
                assert_eq!(refusal.unwrap_err().kind(), atmiq::ErrorKind::UnknownSpace);
            });
        }
    });
}

#[test]
fn a_client_that_asks_and_never_reads_waits_alone() {
    let site = capped("");
    site.client()
        .enqueue(&queue("Q"), volatile(vec![1; MIB]))
        .unwrap();
    let mut client = Raw::greeted(&site);
    client.send(&raw::dequeue(None, "Q", Dequeue::default().peeking()).repeat(2000));
    wait_until(|| client.has_reply());
    assert_serves(&site, MESSAGE_SIZE);
    assert!(memory(&site, "VmHWM") < 64 * MIB);
    for _ in 0..20 {
        client.reply().unwrap();
    }
}

#[test]
fn a_flood_of_notices_and_rings_keeps_nobody_out() {
    let site = capped("");
    let flooder = Raw::greeted(&site);
    let mut tokens = (0..flooder.token + 50).cycle();
    let flood = || {
        let notice = tokens.next().unwrap().to_le_bytes();
        // SAFETY: the notice outlives the call.
        unsafe {
            libc::mq_send(
                flooder.notices.as_ref().unwrap().as_raw_fd(),
                notice.as_ptr().cast(),
                8,
                0,
            )
        };
        flooder.ring();
    };
    meanwhile(flood, || {
        (0..20).for_each(|_| assert_serves(&site, 300_000))
    });
}

#[test]
fn stolen_notices_only_delay() {
    let site = capped("");
    let thief = Raw::greeted(&site);
    // A receiver that sleeps in the kernel is handed each notice before the daemon hears of it.
    let queue = File::open(format!(
        "/proc/self/fd/{}",
        thief.notices.as_ref().unwrap().as_raw_fd()
    ))
    .unwrap();
    let mut stolen = 0;
    let steal = || {
        let until =
            std::time::UNIX_EPOCH.elapsed().unwrap() + std::time::Duration::from_millis(200);
        let until = nix::sys::time::TimeSpec::from(until);
        let (mut notice, priority) = ([0; 8], std::ptr::null_mut());
        // SAFETY: the buffer has the queue's message size, and the deadline outlives the call.
        let len = unsafe {
            libc::mq_timedreceive(
                queue.as_raw_fd(),
                notice.as_mut_ptr(),
                8,
                priority,
                until.as_ref(),
            )
        };
        stolen += usize::from(len == 8);
    };
    meanwhile(steal, || (0..3).for_each(|_| assert_serves(&site, 1000)));
    assert!(stolen > 0);
}

#[test]
fn a_client_that_never_greets_gives_way_when_the_daemon_is_full() {
    let site = capped("max_clients = 2");
    let before = Footprint::of(&site);
    let (greeted, mut stranger) = (Raw::greeted(&site), Raw::attached(&site));
    let refusal = stranger.ask(&raw::dequeue(None, "Q", Dequeue::default()));
    assert!(refusal.unwrap_err().to_string().contains("greet first"));
    let mut newcomer = None;
    wait_until(|| {
        thread::sleep(std::time::Duration::from_millis(100));
        newcomer = Client::connect_to(&site.address()).ok();
        newcomer.is_some()
    });
    assert!(stranger.is_cut_off() && !greeted.is_cut_off());
    let refusal = Client::connect_to(&site.address()).err().unwrap();
    assert!(refusal.to_string().contains("already has 2 clients"));
    drop((greeted, newcomer));
    before.await_return(&site);
}

#[test]
fn a_client_that_scribbles_is_cut_off_and_its_locks_are_freed() {
    let site = capped("");
    let before = Footprint::of(&site);
    site.client()
        .enqueue(&queue("Q"), NewMessage::new("kept"))
        .unwrap();
    let scribbles: [fn(&mut Raw); 6] = [
        |client| client.set_word(raw::REQUESTS_WRITTEN, u64::MAX),
        |client| client.set_word(raw::REQUESTS_WRITTEN, 0),
        |client| {
            client.set_word(raw::REPLIES_READ, 1 << 40);
            client.send(&raw::dequeue(None, "NONE", Dequeue::default()));
        },
        |client| client.send(&[0xff; 8]),
        |client| client.send(&[0; 4]),
        |client| {
            assert!(client.memory.set_len(0).is_err());
            let noise = vec![0xa5; (raw::REQUESTS + 2 * raw::RING) as usize];
            client.memory.write_all_at(&noise, 0).unwrap();
            client.ring();
        },
    ];
    for scribble in scribbles {
        let mut client = Raw::greeted(&site);
        let transaction = client.begin();
        client
            .ask(&raw::dequeue(transaction, "Q", Dequeue::default()))
            .unwrap();
        scribble(&mut client);
        wait_until(|| client.is_cut_off());
        assert_serves(&site, 1000);
        assert_eq!(status(&site, "Q").ready, 1);
        before.await_return(&site);
    }
}
