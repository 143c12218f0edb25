//! Sequencers, on a virtual clock.

mod bounds;
mod duplicates;
mod obstacles;
mod property;
mod rules;

use std::{path::Path, time::Duration};

use atmiq_proto::{
    format::text::TextFile,
    model::*,
    wire::{Call, FromReply, Reply, request},
};

use super::rig::Rig;
use crate::config::Config;

const STREAM: &str = "sender/GENERAL/LAB";

fn adt() -> Name {
    "adt".parse().unwrap()
}

fn config(settings: &str) -> Config {
    let text = format!("[sequencer.adt]\nnotices_to = 'SEQUENCER/adt.gaps'\n{settings}");
    let file = TextFile::decode(Path::new("atmiq.toml"), text.as_bytes()).unwrap();
    Config::from_file(Some(&file), &[]).unwrap()
}

fn hl7(application: &str, id: &str, number: impl std::fmt::Display) -> String {
    format!("MSH|^~\\&|{application}|GENERAL|EHR|WEST|||ADT^A01|{id}|P|2.5|{number}\rPID|1\r")
}

fn field(message: &[u8], field: usize) -> String {
    let header = str::from_utf8(message).unwrap().split('\r').next().unwrap();
    header.split('|').nth(field - 1).unwrap().to_owned()
}

/// One sequencer, `adt`.
struct Bench(Rig);

impl Bench {
    fn new(settings: &str) -> Self {
        Self(Rig::new(config(settings)))
    }

    fn reload(&mut self, settings: &str) {
        self.0.reload(config(settings));
        self.pass(0);
    }

    fn call<C: Call>(&mut self, request: C) -> Result<C::Reply> {
        C::Reply::from_reply(self.0.call(1, request).result?)
    }

    fn offer(&mut self, message: impl Into<bytes::Bytes>) -> Result<Sequenced> {
        self.call(request::Sequence {
            sequencer: adt(),
            content: NewMessage::new(message).content,
        })
    }

    fn send_as(&mut self, id: &str, number: impl std::fmt::Display) -> Disposition {
        self.offer(hl7("LAB", id, number)).unwrap().disposition
    }

    /// Each with its number as its control id.
    fn send(&mut self, numbers: &[u64]) -> Vec<Disposition> {
        let send = |number: &u64| self.send_as(&number.to_string(), number);
        numbers.iter().map(send).collect()
    }

    fn enqueue(&mut self, queue: &str, message: NewMessage) -> Result<Reply> {
        let request = request::Enqueue {
            transaction: None,
            queue: format!("SEQUENCER/{queue}").parse().unwrap(),
            message: Box::new(message),
        };
        self.0.call(1, request).result
    }

    fn dequeue(&mut self, queue: &str) -> Result<Message> {
        let request = request::Dequeue {
            transaction: None,
            queue: format!("SEQUENCER/{queue}").parse().unwrap(),
            options: Dequeue::default(),
        };
        self.0.call(1, request).result.map(|reply| match reply {
            Reply::Message(message) => *message,
            other => panic!("{other:?}"),
        })
    }

    fn drain(&mut self, ending: &str) -> Vec<Message> {
        std::iter::from_fn(|| self.dequeue(&format!("adt.{ending}")).ok()).collect()
    }

    /// The control ids of what a queue has.
    fn ids(&mut self, ending: &str) -> String {
        let id = |message: &Message| field(&message.content.data, 10);
        let ids: Vec<_> = self.drain(ending).iter().map(id).collect();
        ids.join(" ")
    }

    fn gaps(&mut self) -> Vec<String> {
        let summary = |message: &Message| {
            let notice: serde_json::Value = serde_json::from_slice(&message.content.data).unwrap();
            let [first, last, cause, given_up] =
                ["first_missing", "last_missing", "cause", "given_up"].map(|key| &notice[key]);
            format!("{first}-{last} {} {given_up}", cause.as_str().unwrap())
        };
        self.drain("gaps").iter().map(summary).collect()
    }

    /// Lets time pass, and the engine do all that it then has to.
    fn pass(&mut self, seconds: u64) {
        self.0.pass(Duration::from_secs(seconds));
        self.0.commit();
        for _ in 0..100 {
            let deadline = self.0.engine.next_deadline();
            if deadline.is_none_or(|deadline| deadline > self.0.now.tick) {
                return;
            }
            self.0.pass(Duration::ZERO);
            self.0.engine.run_background(&mut self.0.disk);
            self.0.commit();
        }
        panic!("the engine never comes to rest");
    }

    fn status(&mut self) -> SequencerStatus {
        self.call(request::ListSequencers { after: None })
            .unwrap()
            .remove(0)
    }

    fn streams(&mut self) -> Vec<StreamStatus> {
        self.call(request::ListStreams {
            sequencer: adt(),
            after: None,
        })
        .unwrap()
    }

    fn recent(&mut self) -> Vec<Incident> {
        self.call(request::ListIncidents { sequencer: adt() })
            .unwrap()
    }

    fn skip(&mut self, stream: &str, thread: Thread) -> Result<u64> {
        let stream = stream.to_owned();
        self.call(request::SkipGap {
            sequencer: adt(),
            stream,
            thread,
        })
    }

    fn records(&self, kind: &str) -> usize {
        let prefix = format!("sequencer adt\t{kind}");
        let keys = self.0.disk.state.keys();
        keys.filter(|key| key.starts_with(&prefix)).count()
    }
}
