//! `/metrics`, in the OpenMetrics text format. Dashboards rest on these names, so they stay.

mod page;

use std::{convert::Infallible, sync::Arc, time::SystemTime};

use atmiq_client::Client;
use atmiq_engine::config::NetworkConfig;
use atmiq_proto::{
    model::{QueueStatus, Result, SequencerStatus},
    net::tls::Lifetime,
    wire::{ServiceEntry, SubscriptionEntry, Summary, TopicEntry, Wait},
};
use axum::{
    body::Body,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use tokio::sync::Semaphore;

use self::page::{Labels, Metric, Page};
use super::Site;
use crate::report::listings;

const FORMAT: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A page is kept until its reader has the last of it.
static PAGES_AT_ONCE: Semaphore = Semaphore::const_new(4);

macro_rules! labels {
    ($($name:ident = $value:expr),*) => { Labels::new(&[$((stringify!($name), &$value)),*]) };
}

#[rustfmt::skip]
const DAEMON: &[Metric<Summary>] = &[
    ("uptime_seconds", "Time since the daemon began to serve", |s| s.uptime_seconds),
    ("clients", "Clients that are attached", |s| s.clients),
    ("commits_total", "Commits to the store", |s| s.commits),
    ("disk_full", "Whether new messages are refused for want of disk", |s| s.disk_full.into()),
    ("transactions_open", "Transactions that are not prepared", |s| s.open_transactions),
    ("transactions_in_doubt", "Transactions that are prepared, or not finished everywhere", |s| s.in_doubt),
    ("oldest_in_doubt_seconds", "Age of the oldest of those", |s| s.oldest_in_doubt_seconds.unwrap_or(0)),
    ("dropped_calls_total", "Calls and events that wanted no reply, and did not run to their end", |s| s.dropped_calls),
    ("possibly_delivered_total", "Messages set aside because their reader was lost", |s| s.possibly_delivered),
];

#[rustfmt::skip]
const WAIT: &[Metric<Wait>] = &[
    ("queue_held_up", "1 for an automatic queue whose backlog waits for this cause", |_| 1),
];

#[rustfmt::skip]
const QUEUE: &[Metric<QueueStatus>] = &[
    ("queue_depth", "Committed messages", |q| q.depth),
    ("queue_ready", "Messages that are due and not locked", |q| q.ready),
    ("queue_blocked", "Messages that wait for another of their group", |q| q.blocked),
    ("queue_delayed", "Messages that are not yet due", |q| q.delayed),
    ("queue_locked", "Messages that a transaction has taken", |q| q.locked),
    ("queue_damaged", "Messages that cannot be read", |q| q.damaged),
    ("queue_given_up", "Messages that another queue gave up on", |q| q.given_up),
    ("queue_bytes", "Size of all bodies", |q| q.bytes),
    ("queue_waiting", "Dequeues that wait for a message", |q| q.waiting),
    ("queue_oldest_seconds", "Age of the oldest message", |q| q.oldest_seconds.unwrap_or(0)),
    ("queue_paused", "Whether deliveries are stopped", |q| q.paused.into()),
    ("queue_high", "Whether the depth has reached high_depth and not fallen to low_depth", |q| q.high.into()),
    ("queue_enqueued_total", "Messages that arrived", |q| q.enqueued),
    ("queue_dequeued_total", "Messages that were consumed", |q| q.dequeued),
    ("queue_expired_total", "Messages that expired", |q| q.expired),
    ("queue_repeats_total", "Enqueues that repeated a unique id", |q| q.repeats),
    ("queue_failures_total", "Tries that failed", |q| q.failures),
];

#[rustfmt::skip]
const SERVICE: &[Metric<ServiceEntry>] = &[
    ("service_servers", "Servers that offer the service", |s| s.servers),
    ("service_busy", "Those of them that are in a call", |s| s.busy),
    ("service_queued", "Calls that wait for a server", |s| s.queued),
];

const TOPIC: &[Metric<TopicEntry>] = &[("topic_bytes", "Size of what is retained", |t| t.bytes)];

#[rustfmt::skip]
const SUBSCRIPTION: &[Metric<SubscriptionEntry>] = &[
    ("subscription_lag", "Messages that have yet to be given", |s| s.lag.messages),
    ("subscription_lag_seconds", "Age of the oldest of those", |s| s.lag.seconds),
];

#[rustfmt::skip]
const SEQUENCER: &[Metric<SequencerStatus>] = &[
    ("sequencer_held", "Messages that wait for a lower number, or for room", |s| s.held),
    ("sequencer_streams", "Streams that are known", |s| s.streams),
    ("sequencer_blocked", "Whether it cannot go on", |s| s.obstacle.is_some().into()),
    ("sequencer_accepted_total", "Messages that were accepted", |s| s.counters.total),
    ("sequencer_duplicated_total", "Duplicates", |s| s.counters.duplicated),
    ("sequencer_reused_total", "Messages taken although a different one had their control id or number", |s| s.counters.reused),
    ("sequencer_expired_total", "Messages released because a wait ran out", |s| s.counters.expired),
    ("sequencer_out_of_sequence_total", "Messages that came too late", |s| s.counters.out_of_sequence),
    ("sequencer_failed_total", "Messages moved to the error queue", |s| s.counters.failed),
];

/// Its key in the configuration, and its dates if they can be read.
type Certificate<'a> = (&'a str, Option<Lifetime>);

fn seconds_left((_, lifetime): &Certificate) -> u64 {
    let now = SystemTime::now();
    let valid = lifetime.filter(|lifetime| lifetime.from <= now);
    let left = valid.and_then(|lifetime| lifetime.until.duration_since(now).ok());
    left.map_or(0, |left| left.as_secs())
}

fn certificates(site: &Site) -> Vec<Certificate<'_>> {
    let network = NetworkConfig::lifetime_in_force().map(|it| ("network", Some(it)));
    let in_use = site.tls.as_ref().and_then(|tls| tls.current().ok());
    let console = in_use.map(|it| ("console", it.lifetime));
    let files = site.mllp_certificates.iter();
    let mllp = files.map(|(key, file)| (&**key, Lifetime::of_file(file).ok()));
    network.into_iter().chain(console).chain(mllp).collect()
}

fn gather(client: &mut Client) -> Result<Page> {
    let mut all = Page::default();
    let summary = client.admin().summary()?;
    all.add(WAIT, &summary.waits, |wait| {
        let (space, queue) = wait.queue.split_once('/').unwrap_or_default();
        labels!(space = space, queue = queue, cause = wait.cause)
    });
    all.add(DAEMON, &[summary], |_| labels!());
    let (queues, sequencers) = (client.queues()?, client.sequencers()?);
    let mut admin = client.admin();
    let (services, topics) = (admin.services()?, admin.topics()?);
    all.add(QUEUE, &queues, |q| {
        labels!(space = q.space, queue = q.queue)
    });
    all.add(SERVICE, &services, |s| labels!(service = s.service));
    all.add(TOPIC, &topics, |t| labels!(topic = t.topic));
    all.add(SUBSCRIPTION, &admin.subscriptions()?, |s| {
        labels!(kind = listings::kind_of(s), name = s.name)
    });
    all.add(SEQUENCER, &sequencers, |s| labels!(sequencer = s.name));
    Ok(all)
}

fn render(site: &Site) -> Page {
    let gathered = site.client().and_then(|mut client| gather(&mut client));
    let is_up = gathered.is_ok();
    let mut all = gathered.unwrap_or_default();
    let up: Metric<bool> = ("up", "Whether this daemon serves its store", |&is| {
        is.into()
    });
    all.add(&[up], &[is_up], |_| labels!());
    let build: Metric<&str> = ("build_info", "Always 1, with the daemon's version", |_| 1);
    let version = env!("CARGO_PKG_VERSION");
    all.add(&[build], &[version], |it| labels!(version = it));
    let help = "Time until a certificate of the daemon expires";
    let left: Metric<Certificate> = ("certificate_remaining_seconds", help, seconds_left);
    all.add(&[left], &certificates(site), |c| labels!(key = c.0));
    all
}

pub(super) async fn serve(State(site): State<Arc<Site>>) -> Response {
    let place = PAGES_AT_ONCE.acquire().await;
    let turn = Arc::clone(&site.scrapes).acquire_owned().await;
    let work = move || {
        let _turn = turn;
        render(&site)
    };
    match tokio::task::spawn_blocking(work).await {
        Ok(page) => {
            let pieces = page.into_text().map(move |piece| {
                let _place = &place;
                Ok::<_, Infallible>(piece)
            });
            let body = Body::from_stream(futures_util::stream::iter(pieces));
            ([(CONTENT_TYPE, FORMAT)], body).into_response()
        }
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
