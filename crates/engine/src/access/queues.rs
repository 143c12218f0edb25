//! Permissions on queues, and on the queues that a message names.

use atmiq_proto::model::{Content, ErrorKind, Name, QueuePath, Result, Space};

use crate::{
    Engine, QueueId, broker,
    config::{Object, Permission, Rights, SEQUENCER_SPACE},
};

impl Engine {
    /// A warning for each pattern in the rules that names no space, which is most likely a typo.
    pub fn grants_on_unknown_spaces(&self) -> Vec<String> {
        // The Broker's is made with its first client.
        let served = self.spaces().map(|record| record.name.as_str());
        let spaces: Vec<_> = served.chain([broker::SPACE]).collect();
        self.config.access.grants_outside(&spaces)
    }

    /// Rules go by a space's name, however a request names it. Unlike the catalog's, this
    /// error does not list the spaces.
    fn space_name(&self, space: &Space) -> Result<&Name> {
        let found = self.spaces().find(|record| match space {
            Space::Named(name) => record.name == *name,
            Space::Numbered { nodeid, srvid } => (record.nodeid, record.srvid) == (*nodeid, *srvid),
        });
        found
            .map(|record| &record.name)
            .ok_or_else(|| ErrorKind::UnknownSpace.because(format!("no queue space {space}")))
    }

    pub(crate) fn check_queue(
        &self,
        rights: &Rights,
        permission: Permission,
        path: &QueuePath,
    ) -> Result<()> {
        let space = self.space_name(&path.space)?;
        rights.check(permission, Object::Queue(space, &path.queue))
    }

    pub(crate) fn check_queue_by_id(
        &self,
        rights: &Rights,
        permission: Permission,
        id: QueueId,
    ) -> Result<()> {
        let queue = self.catalog.queue(id);
        let space = &self.catalog.spaces[queue.space].record.name;
        rights.check(permission, Object::Queue(space, &queue.name))
    }

    /// A reply or failure queue is named within the space that the message is forwarded from,
    /// and a sequencer can carry it to another. So the sender must be free to use those names
    /// wherever the message can go.
    pub(crate) fn check_enqueue(
        &self,
        rights: &Rights,
        path: &QueuePath,
        content: &Content,
    ) -> Result<()> {
        self.check_queue(rights, Permission::Enqueue, path)?;
        let named = [&content.reply_queue, &content.failure_queue];
        if named.iter().all(|name| name.is_none()) {
            return Ok(());
        }
        let mut seen = Vec::new();
        let mut ahead = vec![(self.space_name(&path.space)?, &path.queue)];
        while let Some(stop @ (space, queue)) = ahead.pop() {
            if seen.contains(&stop) {
                continue;
            }
            seen.push(stop);
            let names = named.into_iter().flatten();
            for name in names.filter(|name| !self.is_absent_among_sequencers(space, name)) {
                rights.check(Permission::Enqueue, Object::Queue(space, name))?;
                ahead.push((space, name));
            }
            let sequencers = self.config.sequencers.values().filter(|sequencer| {
                let intake = &sequencer.intake;
                intake.queue == *queue && self.space_name(&intake.space) == Ok(space)
            });
            for sequencer in sequencers {
                let sidings = [
                    &sequencer.duplicates.queue,
                    &sequencer.out_of_sequence.queue,
                ];
                for next in sequencer
                    .to
                    .iter()
                    .chain(sidings)
                    .chain([&sequencer.errors])
                {
                    ahead.push((self.space_name(&next.space)?, &next.queue));
                }
            }
        }
        Ok(())
    }

    /// The sequencers' space makes no queue on first use, so such a name leads nowhere there.
    fn is_absent_among_sequencers(&self, space: &Name, queue: &Name) -> bool {
        let is_absent = |&index: &usize| {
            let found = self.catalog.look_up_in(index, queue);
            found.is_err_and(|error| error.kind() == ErrorKind::UnknownQueue)
        };
        space.as_str() == SEQUENCER_SPACE
            && self.catalog.space_names.get(space).is_some_and(is_absent)
    }
}
