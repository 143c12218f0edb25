//! An event when a queue's depth reaches `high_depth`, and another when it is back at `low_depth`.

use atmiq_proto::model::{BufferType, ErrorKind, Publication};
use serde_json::json;

use crate::{BodySource, Engine, QueueId};

const TOPIC: &str = "atmiq.depth";

impl Engine {
    /// Says whether it published any.
    pub(crate) fn report_depths(&mut self, source: &mut dyn BodySource) -> bool {
        let mut has_published = false;
        for id in std::mem::take(&mut self.catalog.depth_changed) {
            has_published |= self.report_depth(id, source).is_some();
        }
        has_published
    }

    /// The event is stored in the commit that crossed the threshold, with the queue's new standing.
    fn report_depth(&mut self, id: QueueId, source: &mut dyn BodySource) -> Option<()> {
        let queue = self.catalog.queues.get(&id)?;
        let (depth, was_high) = (queue.depth(), queue.definition.is_high);
        let (event, threshold) = match queue.config.thresholds() {
            Some((high, _)) if !was_high && depth >= high => ("high", Some(high)),
            Some((_, low)) if was_high && depth <= low => ("low", Some(low)),
            None if was_high => ("low", None),
            _ => return None,
        };
        let queue = self.catalog.describe(id);
        let body =
            json!({ "event": event, "queue": queue, "depth": depth, "threshold": threshold });
        let topic = TOPIC.parse().expect("a valid name");
        let publication = Publication::new(topic, BufferType::Json, body.to_string());
        match self.post_publication(0, None, publication, source) {
            Ok(_) => {}
            Err(cause) if cause.kind() == ErrorKind::Full && self.catalog.disk.is_short() => {
                return None;
            }
            Err(cause) => tracing::error!(queue, "cannot publish to {TOPIC}: {cause}"),
        }
        match was_high {
            true => tracing::info!(queue, depth, "a queue's depth is low again"),
            false => tracing::warn!(queue, depth, "a queue's depth is high"),
        }
        self.revise_definition(id, |definition| definition.is_high = !was_high);
        Some(())
    }

    pub(crate) fn check_all_depths(&mut self) {
        let queues = self.catalog.queues.iter();
        let watched = queues
            .filter(|(_, queue)| queue.config.high_depth.is_some() || queue.definition.is_high);
        let watched: Vec<_> = watched.map(|(&id, _)| id).collect();
        self.catalog.depth_changed.extend(watched);
    }
}
