//! Enqueues, transactions and dequeues, with a thread for each client.

use std::{
    sync::atomic::{AtomicIsize, Ordering},
    thread,
    time::Duration,
};

use atmiq_client::Client;
use atmiq_proto::model::{
    CorrelationId, Dequeue, Durability, ErrorKind, NewMessage, QueuePath, Selector,
};

use super::{
    Failure,
    tally::{Measurement, Tally},
};

pub(super) struct Workload<'a> {
    queue: &'a QueuePath,
    message: NewMessage,
    /// Picks only this workload's messages, whatever else the queue holds.
    own: Dequeue,
    time: Duration,
}

impl<'a> Workload<'a> {
    pub fn new(queue: &'a QueuePath, size: usize, time: Duration) -> Result<Self, Failure> {
        let (mut body, mut mark) = (vec![0; size], [0; 32]);
        getrandom::fill(&mut body)
            .and_then(|()| getrandom::fill(&mut mark))
            .map_err(Failure::new)?;
        let mark = CorrelationId::from(mark);
        Ok(Self {
            queue,
            message: NewMessage {
                correlation: Some(mark.clone()),
                durability: Some(Durability::Persistent),
                ..NewMessage::new(body)
            },
            own: Dequeue::of(Selector::Correlation(mark)),
            time,
        })
    }

    /// Takes its messages out again, however it ends.
    pub fn run(&self, clients: &mut [Client]) -> Result<[Measurement; 3], Failure> {
        let measured = self.measure_each(clients);
        let drained = self.drain(&mut clients[0]);
        measured.and_then(|measured| Ok(drained.map(|()| measured)?))
    }

    fn measure_each(&self, clients: &mut [Client]) -> Result<[Measurement; 3], Failure> {
        let put = |client: &mut Client| client.enqueue(self.queue, self.message.clone()).map(drop);
        let take = |client: &mut Client| client.dequeue(self.queue, self.own.clone()).map(drop);
        let exchange = |client: &mut Client| {
            client.transact(None, |client| take(client).and_then(|()| put(client)))
        };
        // Every client enqueues at least once, so every transaction finds a message.
        let enqueues = self.measure("enqueue", clients, isize::MAX, put)?;
        let transactions = self.measure("transaction", clients, isize::MAX, exchange)?;
        let dequeues = self.measure("dequeue", clients, enqueues.calls as isize, take)?;
        Ok([enqueues, dequeues, transactions])
    }

    fn measure(
        &self,
        work: &'static str,
        clients: &mut [Client],
        max_calls: isize,
        call: impl Fn(&mut Client) -> atmiq::Result<()> + Sync,
    ) -> Result<Measurement, Failure> {
        let calls_left = AtomicIsize::new(max_calls);
        let has_work = || calls_left.fetch_sub(1, Ordering::Relaxed) > 0;
        let tally = |client: &mut Client| {
            Tally::take(self.time, has_work, || call(client))
                .inspect_err(|_| calls_left.store(0, Ordering::Relaxed))
        };
        let tallies = thread::scope(|scope| {
            let threads: Vec<_> = clients
                .iter_mut()
                .map(|client| thread::Builder::new().spawn_scoped(scope, || tally(client)))
                .collect();
            let tallies = threads.into_iter().map(|thread| match thread {
                Ok(thread) => Ok(thread.join().expect("a client does not panic")?),
                Err(cause) => Err(Failure::new(format!("cannot start a thread: {cause}"))),
            });
            tallies.collect::<Result<Vec<_>, _>>()
        })?;
        let size = self.message.content.data.len();
        Ok(Measurement::of(work, size, tallies))
    }

    fn drain(&self, client: &mut Client) -> atmiq::Result<()> {
        loop {
            match client.dequeue_batch(self.queue, self.own.clone(), usize::MAX, u64::MAX) {
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::NoMessage => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }
}
