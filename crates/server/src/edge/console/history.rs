//! The last hour of the queues that are in use, for the charts. It is kept in memory only.

use std::{
    collections::{HashMap, VecDeque},
    thread,
    time::{Duration, Instant},
};

use atmiq_proto::model::{QueuePath, QueueStatus};
use serde::Serialize;

use super::{Site, api::path_of};

const INTERVAL: Duration = Duration::from_secs(5);
const SAMPLES: usize = 720;
const SAMPLES_IN_TREND: usize = 60;
const MAX_QUEUES: usize = 500;

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    depth: u64,
    enqueued: u64,
    dequeued: u64,
}

#[derive(Serialize)]
pub(super) struct Point {
    seconds_ago: f32,
    depth: u64,
    enqueued_per_second: f32,
    dequeued_per_second: f32,
}

#[derive(Default)]
pub(super) struct History(HashMap<QueuePath, VecDeque<Sample>>);

impl History {
    fn add(&mut self, mut queues: Vec<QueueStatus>, at: Instant) {
        queues.retain(|queue| queue.depth + queue.enqueued + queue.dequeued > 0);
        let weight = |q: &QueueStatus| q.depth + (q.enqueued_per_second * 10.0).ceil() as u64;
        queues.sort_by_key(|queue| std::cmp::Reverse(weight(queue)));
        let mut earlier = std::mem::take(&mut self.0);
        for queue in queues.iter().take(MAX_QUEUES) {
            let path = path_of(queue);
            let mut samples = earlier.remove(&path).unwrap_or_default();
            if samples.len() == SAMPLES {
                samples.pop_front();
            }
            samples.push_back(Sample {
                at,
                depth: queue.depth,
                enqueued: queue.enqueued,
                dequeued: queue.dequeued,
            });
            self.0.insert(path, samples);
        }
    }

    pub fn recent_depths(&self, queue: &QueuePath) -> Vec<u64> {
        let samples = self.0.get(queue).into_iter();
        let recent =
            samples.flat_map(|all| all.range(all.len().saturating_sub(SAMPLES_IN_TREND)..));
        recent.map(|sample| sample.depth).collect()
    }

    /// Each rate is that of the time since the sample before.
    pub fn of(&self, queue: &QueuePath) -> Vec<Point> {
        let samples = self.0.get(queue).into_iter().flatten();
        let point = |(before, sample): (&Sample, &Sample)| {
            let seconds = (sample.at - before.at).as_secs_f32();
            let rate = |now: u64, then| now.saturating_sub(then) as f32 / seconds;
            Point {
                seconds_ago: sample.at.elapsed().as_secs_f32(),
                depth: sample.depth,
                enqueued_per_second: rate(sample.enqueued, before.enqueued),
                dequeued_per_second: rate(sample.dequeued, before.dequeued),
            }
        };
        samples.clone().zip(samples.skip(1)).map(point).collect()
    }
}

pub(super) fn keep(site: &Site) {
    loop {
        thread::sleep(INTERVAL);
        if let Ok(queues) = site.client().and_then(|mut client| client.queues()) {
            site.history.lock().add(queues, Instant::now());
        }
    }
}
