//! Frames, and the requests in them run by the engine. Two clients take turns by call id.

mod seeds;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use atmiq_engine::{Now, Output, config::Config};
use atmiq_proto::{
    model::Principal,
    wire::{self, CallId, Decoder, ReplyFrame, Request},
};
use atmiq_server::CommitLoop;

pub(super) use self::seeds::seeds;
use super::configuration;
use crate::rig::{self, MemoryStore};

const CONFIG: &str = "
max_message_size = 4096
max_transaction_size = 8192
[space.S]
max_messages = 16
[space.S.queue.'@']
[space.S.queue.AUTO]
forward_to = 'SVC'
[topic.K]
key = ['/id']
[broker]
adl = ['FILE']
";

const SESSIONS: u64 = 2;

thread_local! {
    static LOADED: Arc<Config> = Arc::new(
        configuration::load(CONFIG, configuration::ORDER_ADL.as_bytes()).expect("it is valid"),
    );
}

struct Daemon {
    core: CommitLoop,
    elapsed: Duration,
    /// How many requests of each call id have not been answered.
    unanswered: BTreeMap<CallId, usize>,
}

fn after(elapsed: Duration) -> Now {
    rig::clocks(1_700_000_000, elapsed)
}

impl Daemon {
    fn start() -> Self {
        atmiq_engine::test_mode::turn_on();
        let open = || Ok(Box::new(MemoryStore::default()) as _);
        let mut daemon = Self {
            core: LOADED
                .with(|config| rig::start(config, Config::clone, open, after(Duration::ZERO)))
                .unwrap(),
            elapsed: Duration::ZERO,
            unanswered: BTreeMap::new(),
        };
        for session in 0..SESSIONS {
            daemon
                .core
                .connect(session + 1, Principal::root(), "fuzz".to_owned());
            daemon.run(session, rig::hello(""));
        }
        daemon
    }

    /// A higher call id lets more time pass first.
    fn run(&mut self, call: CallId, request: Request) -> Vec<Output> {
        self.elapsed += Duration::from_millis(call.min(600_000));
        *self.unanswered.entry(call).or_default() += usize::from(request != Request::Cancel);
        self.core
            .handle(call % SESSIONS + 1, call, request, after(self.elapsed));
        self.commit()
    }

    fn commit(&mut self) -> Vec<Output> {
        let outputs = self.core.drain(after(self.elapsed));
        for output in &outputs {
            let count = self.unanswered.entry(output.to.call).or_default();
            *count = count.checked_sub(1).expect("one answer for each request");
            let reply: ReplyFrame = (output.to.call, output.result.clone());
            assert_eq!(through_a_frame(&reply), reply);
        }
        outputs
    }

    fn stop(mut self) {
        self.core.disconnect(1, after(self.elapsed));
        self.elapsed += Duration::from_secs(3600);
        self.commit();
        self.core.dismiss_waiters();
        self.commit();
        let mut staying = self
            .unanswered
            .iter()
            .filter(|(call, _)| *call % SESSIONS == 1);
        assert_eq!(staying.find(|(_, count)| **count > 0), None);
        self.core.disconnect(2, after(self.elapsed));
        self.core.stop(after(self.elapsed));
    }
}

fn through_a_frame<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    let mut decoder = Decoder::default();
    wire::encode(value, decoder.input());
    decoder.next(u64::MAX).unwrap().unwrap()
}

pub(super) fn run(input: &[u8]) -> bool {
    let mut as_replies = Decoder::default();
    as_replies.input().extend(input);
    while let Ok(Some(_)) = as_replies.next::<ReplyFrame>(u64::MAX) {}

    let (mut daemon, mut decoder) = (Daemon::start(), Decoder::default());
    'stream: for chunk in input.chunks(61) {
        decoder.make_room(chunk.len()).unwrap();
        decoder.input().extend(chunk);
        loop {
            let (call, request) = match decoder.next_request(daemon.core.max_frame_len()) {
                Ok(Some((call, Ok(request)))) => (call, request),
                Ok(Some(_)) => continue,
                Ok(None) => break,
                Err(_) => break 'stream,
            };
            assert_eq!(through_a_frame(&request), request);
            for receipt in daemon
                .run(call, request)
                .into_iter()
                .filter_map(|o| o.receipt)
            {
                match call % 3 {
                    0 => daemon.core.reply_was_lost(receipt, after(daemon.elapsed)),
                    _ => daemon.core.reply_was_read(receipt),
                }
            }
        }
    }
    daemon.stop();
    decoder.held() == 0
}
