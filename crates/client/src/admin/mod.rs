//! What the command and the daemon's edges ask on an operator's behalf.

mod messages;
mod nodes;

use atmiq_proto::{
    model::{
        BufferType, Content, Name, QueuePath, QueueStatus, Result, Timestamp, TransactionId,
        TransactionStatus,
    },
    wire::{
        BackupReply, Call, ClientEntry, Force, QueueCall, QueueReply, ServiceEntry,
        SubscriptionEntry, Summary, TopicCall, TopicEntry, TopicStep, request, unexpected_reply,
    },
};
use bytes::Bytes;

pub use self::nodes::NodeAnswers;
use crate::{CallOptions, Client, Coordinator, Session};

impl Client {
    /// Every queue, in order of space and name.
    pub fn queues(&mut self) -> Result<Vec<QueueStatus>> {
        (self.session()).list(|last: Option<&QueueStatus>| request::ListQueues {
            after: last.map(|last| (last.space.clone(), last.queue.clone())),
        })
    }

    /// Every transaction that is open or unfinished, oldest first.
    pub fn transactions(&mut self) -> Result<Vec<TransactionStatus>> {
        let after = |last: Option<&TransactionStatus>| last.map(|last| last.id);
        (self.session()).list(|last| request::ListTransactions { after: after(last) })
    }
}

pub struct Admin<'a>(pub(crate) &'a mut Coordinator);

impl Admin<'_> {
    fn home(&mut self) -> &mut Session {
        &mut self.0.routing.home
    }

    /// Asks the daemon that has `queue`.
    fn ask_about<C: Call>(
        &mut self,
        queue: &QueuePath,
        request: impl FnOnce(QueuePath) -> C,
    ) -> Result<C::Reply> {
        let request = |_| request(queue.clone());
        (self.0).queue_work(&queue.space, request, CallOptions::default())
    }

    pub fn summary(&mut self) -> Result<Summary> {
        self.home().ask(request::Summarize)
    }

    pub fn clients(&mut self) -> Result<Vec<ClientEntry>> {
        (self.home()).list(|last: Option<&ClientEntry>| request::ListClients {
            after: last.map(|last| last.id),
        })
    }

    pub fn services(&mut self) -> Result<Vec<ServiceEntry>> {
        (self.home()).list(|last: Option<&ServiceEntry>| request::ListServices {
            after: last.map(|last| last.service.clone()),
        })
    }

    /// In order of name.
    pub fn topics(&mut self) -> Result<Vec<TopicEntry>> {
        let mut all = (self.home()).list(|last: Option<&TopicEntry>| request::ListTopics {
            after: last.map(|last| last.id),
        })?;
        all.sort_unstable_by(|a, b| a.topic.cmp(&b.topic));
        Ok(all)
    }

    pub fn subscriptions(&mut self) -> Result<Vec<SubscriptionEntry>> {
        let after = |last: Option<&SubscriptionEntry>| last.map(|last| last.key.clone());
        (self.home()).list(|last| request::ListSubscriptions { after: after(last) })
    }

    pub fn about_queue(&mut self, queue: &QueuePath, call: QueueCall) -> Result<QueueReply> {
        self.ask_about(queue, |queue| request::AboutQueue { queue, call })
    }

    pub fn about_topic(&mut self, topic: &Name, call: TopicCall) -> Result<TopicStep> {
        self.home().ask(request::AboutTopic(topic.clone(), call))
    }

    /// Fails with `InvalidArgument` if a field that the sequencer's checks use is empty or wrong.
    pub fn check_fields(&mut self, sequencer: &Name, message: &[u8]) -> Result<()> {
        self.home().ask(request::CheckFields {
            sequencer: sequencer.clone(),
            content: Content::new(BufferType::Carray, message.to_vec()),
        })
    }

    pub fn force(&mut self, id: TransactionId, word: Force) -> Result<()> {
        self.home().ask(request::Force(id, word))
    }

    /// Gives the warnings.
    pub fn reload(&mut self) -> Result<Vec<String>> {
        self.home().ask(request::Reload)
    }

    pub fn max_message_size(&mut self) -> Result<u64> {
        let home = self.home();
        Ok(home.connect(home.default_limits())?.max_message_size)
    }
}

/// A backup that the daemon has begun to send.
pub struct Backup<'a> {
    home: &'a mut Session,
    pub format: i64,
    pub taken_at: Timestamp,
    /// An estimate.
    pub size: Option<u64>,
}

impl<'a> Admin<'a> {
    pub fn begin_backup(self) -> Result<Backup<'a>> {
        let home = &mut self.0.routing.home;
        match home.ask(request::Backup::Begin)? {
            BackupReply::Begun {
                format,
                taken_at,
                size,
            } => Ok(Backup {
                home,
                format,
                taken_at,
                size,
            }),
            _ => Err(unexpected_reply()),
        }
    }
}

impl Backup<'_> {
    /// Gives `None` once all has come.
    pub fn next_part(&mut self) -> Result<Option<Bytes>> {
        match self.home.ask(request::Backup::Next)? {
            BackupReply::Part(part) => Ok(Some(part)),
            BackupReply::End => Ok(None),
            BackupReply::Begun { .. } => Err(unexpected_reply()),
        }
    }
}
