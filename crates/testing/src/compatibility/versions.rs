//! This client against daemons of other versions. `tests/compatibility` has the reverse.

use std::{fs::File, thread, time::Duration};

use atmiq_client::{
    Client,
    transport::{Address, Listener},
};
use atmiq_proto::{
    model::{ErrorKind, Result},
    wire::{self, Decoder, Reply, ReplyFrame, RequestFrame},
};
use tempfile::TempDir;

fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let pause = || thread::sleep(Duration::from_millis(1));
    let mut attempts = (0..30_000).map(|_| attempt().ok_or_else(pause));
    attempts
        .find_map(|found| found.ok())
        .expect("the client went quiet")
}

/// Runs `client` against a daemon that takes one connection and gives these answers.
fn against<T: Send>(
    answers: Vec<Result<Reply>>,
    client: impl FnOnce(Result<Client>) -> T + Send,
) -> T {
    let folder = TempDir::new().unwrap();
    let address = folder.path().join("socket").display().to_string();
    let listener =
        Listener::bind(&Address::parse_list(&address)[0], |lock| File::create(lock)).unwrap();
    thread::scope(|scope| {
        let client = scope.spawn(|| client(Client::connect_to(&address)));
        let mut peer = eventually(|| listener.accept(1, |_| Ok(())).unwrap()).unwrap();
        let mut decoder = Decoder::default();
        for answer in answers {
            let (call, _): RequestFrame = eventually(|| {
                peer.read(decoder.input()).unwrap();
                decoder.next(1 << 20).unwrap()
            });
            let (frame, mut outbox): (ReplyFrame, _) = ((call, answer), wire::Outbox::default());
            outbox.push(&frame, None).unwrap();
            peer.send(&mut outbox).unwrap();
        }
        client.join().unwrap()
    })
}

fn welcome(version: u32) -> Result<Reply> {
    Ok(Reply::Welcome {
        version,
        session: 1,
        max_message_size: 1024,
    })
}

#[test]
fn a_daemon_that_answers_in_another_version_is_refused() {
    for version in [wire::VERSION - 1, wire::VERSION + 1] {
        let error = against(vec![welcome(version)], |client| client.err().unwrap());
        assert_eq!(error.kind(), ErrorKind::Protocol);
        assert!(
            error
                .to_string()
                .contains(&format!("protocol version {version}")),
            "{error}"
        );
    }
}

#[test]
fn a_newer_daemons_refusal_reaches_the_caller() {
    let refusal = wire::unsupported("client", wire::VERSION);
    assert_eq!(
        against(vec![Err(refusal.clone())], |client| client.err()),
        Some(refusal)
    );
}
