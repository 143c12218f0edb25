//! Operations of the C drivers, through the Rust API.

mod harness;

use atmiq_client::{Client, Stream, StreamOptions};
use atmiq_proto::model::{
    Acks, BufferType, Command, Dequeue, Disposition, Durability, Event, Message, Name, NewMessage,
    Publication, Query, QueuePath, Result, Start, Subscription, Topics,
};
use harness::{BODY_SIZE, DEPTH, body, hl7, json};

struct Driver {
    client: Client,
    stream: Stream,
    queue: QueuePath,
    /// Of the plain topic, the sequencer and the subscription.
    name: Name,
    records: Name,
    calls: usize,
}

fn check(message: &Message) {
    assert!(message.content.data == body(), "another message came");
}

impl Driver {
    fn attach() -> Result<Self> {
        Ok(Self {
            client: Client::connect()?,
            stream: Stream::open(StreamOptions::default())?,
            queue: "QSPACE/BENCH".parse()?,
            name: "bench".parse()?,
            records: "records".parse()?,
            calls: 0,
        })
    }

    fn enqueue(&mut self) -> Result<()> {
        let message = NewMessage::new(body());
        self.client.enqueue(&self.queue, message).map(drop)
    }

    fn enqueue_volatile(&mut self) -> Result<()> {
        let mut message = NewMessage::new(body());
        message.durability = Some(Durability::Volatile);
        self.client.enqueue(&self.queue, message).map(drop)
    }

    fn dequeue(&mut self) -> Result<()> {
        check(&self.client.dequeue(&self.queue, Dequeue::default())?);
        Ok(())
    }

    fn transaction(&mut self) -> Result<()> {
        self.client.begin(None)?;
        self.dequeue()?;
        self.enqueue()?;
        self.client.commit()
    }

    fn enqueue_batch(&mut self) -> Result<()> {
        let messages = vec![NewMessage::new(body()); DEPTH];
        self.client.enqueue_batch(&self.queue, messages).map(drop)
    }

    fn dequeue_batch(&mut self) -> Result<()> {
        let mut left = DEPTH;
        while left > 0 {
            let any = Dequeue::default();
            let batch = (self.client).dequeue_batch(&self.queue, any, left, u64::MAX)?;
            batch.iter().for_each(check);
            left -= batch.len();
        }
        Ok(())
    }

    fn sequence(&mut self) -> Result<()> {
        self.calls += 1;
        let outcome = self.client.sequence(&self.name, hl7(self.calls))?;
        assert_eq!(outcome.disposition, Disposition::Released);
        Ok(())
    }

    fn publish_one(&mut self) -> Result<()> {
        let publication = Publication::new(self.name.clone(), BufferType::Carray, body());
        self.client.publish(publication)
    }

    fn publish_records(&mut self) -> Result<()> {
        for id in 0..DEPTH {
            let record = Publication::new(self.records.clone(), BufferType::Json, json(id));
            self.stream.publish(record)?;
        }
        assert!(self.stream.flush()?.is_empty(), "a publish was refused");
        Ok(())
    }

    /// Reads up to the `completed` ack.
    fn expect_messages(&mut self, subscription: Subscription, count: usize) -> Result<()> {
        self.stream.subscribe(subscription, Acks::COMPLETED)?;
        let mut seen = 0;
        loop {
            match self.stream.next(None)? {
                Some(Event::Message(message)) if message.data.len() == BODY_SIZE => seen += 1,
                Some(Event::Ack(ack)) => break ack.status?,
                _ => {}
            }
        }
        assert_eq!(seen, count, "another number of messages came");
        Ok(())
    }

    fn replay(&mut self) -> Result<()> {
        let topics = Topics::Named(self.records.clone());
        let all = Subscription::new(self.name.clone(), topics, Start::Epoch);
        self.expect_messages(all, DEPTH)?;
        let unsubscribe = Command::Unsubscribe(None);
        self.stream.execute(unsubscribe, Acks::NONE).map(drop)
    }

    fn query(&self, query: Query) -> Subscription {
        let topics = Topics::Named(self.records.clone());
        Subscription::query(self.name.clone(), topics, query)
    }

    fn query_all(&mut self) -> Result<()> {
        self.expect_messages(self.query(Query::default()), DEPTH)
    }

    fn query_ordered(&mut self) -> Result<()> {
        let ordered = Query {
            order_by: Some("/id DESC".into()),
            ..Query::default()
        };
        self.expect_messages(self.query(ordered), DEPTH)
    }

    fn query_by_filter(&mut self) -> Result<()> {
        self.calls += 1;
        let mut one = self.query(Query::default());
        let filter = format!("/id = '{:09}'", self.calls * 7919 % DEPTH);
        one.filter = Some(filter.as_str().into());
        self.expect_messages(one, 1)
    }
}
