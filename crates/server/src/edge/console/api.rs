//! What the page asks for. Each request is an ordinary client of the daemon, on a worker thread.

use std::sync::Arc;

use atmiq_client::{Admin, Client};
use atmiq_proto::{
    model::{ErrorKind, MessageId, Name, QueuePath, QueueStatus, Result, Space, invalid},
    wire::{Force, MessageAction, MessageFilter, MessageState, QueueCall},
};
use axum::{
    Json, Router,
    extract::{Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{MethodRouter, get, post},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::Site;
use crate::report::{Detail, Page, listings, parse_cursor};

const PAGE_LEN: usize = 20;
const LARGEST_BODY: u64 = 256 << 10;
/// Of each error queue, to say why its messages failed.
const FAILURES_EXAMINED: usize = 10_000;
const ERROR_QUEUES_SHOWN: usize = 50;
const QUEUES_SHOWN: usize = 500;

type Shared = State<Arc<Site>>;
type Route = MethodRouter<Arc<Site>>;

pub(super) fn routes() -> Router<Arc<Site>> {
    Router::new()
        .route("/status", listing(|c| Ok(json!(c.admin().summary()?))))
        .route("/queues", view(queues))
        .route("/queue", view(queue))
        .route("/messages", view(messages))
        .route("/errors", listing(errors))
        .route("/transactions", listing(transactions))
        .route("/topics", listing(topics))
        .route("/sequencers", listing(sequencers))
        .route("/clients", listing(clients))
        .route("/replay", action(replay))
        .route("/pause", action(pause))
        .route("/release", action(release))
}

fn listing(work: fn(&mut Client) -> Result<Value>) -> Route {
    get(move |site| answer(site, move |_, client| work(client)))
}

fn view<T: DeserializeOwned + Send + 'static>(
    work: fn(&Site, &mut Client, T) -> Result<Value>,
) -> Route {
    get(move |site, Query(asked)| answer(site, move |site, client| work(site, client, asked)))
}

fn action<T: DeserializeOwned + Send + 'static>(work: fn(Admin, T) -> Result<Value>) -> Route {
    post(move |site, Json(asked)| answer(site, move |_, client| work(client.admin(), asked)))
}

pub(super) fn problem(status: StatusCode, cause: &str) -> Response {
    (status, Json(json!({ "error": cause }))).into_response()
}

async fn answer(
    State(site): Shared,
    work: impl FnOnce(&Site, &mut Client) -> Result<Value> + Send + 'static,
) -> Response {
    let cause = match tokio::task::spawn_blocking(move || work(&site, &mut site.client()?)).await {
        Ok(Ok(value)) => return Json(value).into_response(),
        Ok(Err(cause)) => cause,
        Err(cause) => return problem(StatusCode::INTERNAL_SERVER_ERROR, &cause.to_string()),
    };
    let status = match cause.kind() {
        ErrorKind::UnknownSpace | ErrorKind::UnknownQueue => StatusCode::NOT_FOUND,
        ErrorKind::InvalidArgument => StatusCode::BAD_REQUEST,
        ErrorKind::PermissionDenied => StatusCode::FORBIDDEN,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    problem(status, &cause.to_string())
}

/// It needs no token, so it tells no more than one word.
pub(super) async fn health(State(site): Shared) -> (StatusCode, &'static str) {
    let summary = tokio::task::spawn_blocking(move || site.client()?.admin().summary()).await;
    match summary {
        Ok(Ok(summary)) if summary.disk_full => (StatusCode::OK, "disk full\n"),
        Ok(Ok(_)) => (StatusCode::OK, "ok\n"),
        Ok(Err(cause)) if cause.kind() == ErrorKind::NoDaemon => {
            (StatusCode::SERVICE_UNAVAILABLE, "not serving\n")
        }
        _ => (StatusCode::SERVICE_UNAVAILABLE, "failing\n"),
    }
}

pub(super) fn path_of(status: &QueueStatus) -> QueuePath {
    QueuePath {
        space: Space::Named(status.space.clone()),
        queue: status.queue.clone(),
    }
}

#[derive(Deserialize)]
struct Search {
    #[serde(default)]
    containing: String,
}

fn queues(site: &Site, client: &mut Client, search: Search) -> Result<Value> {
    let (mut all, part) = (client.queues()?, search.containing.to_lowercase());
    let sums = json!({
        "depth": all.iter().map(|one| one.depth).sum::<u64>(),
        "given_up": all.iter().map(|one| one.given_up).sum::<u64>(),
        "enqueued_per_second": all.iter().map(|one| one.enqueued_per_second).sum::<f64>(),
        "dequeued_per_second": all.iter().map(|one| one.dequeued_per_second).sum::<f64>(),
    });
    all.retain(|status| path_of(status).to_string().to_lowercase().contains(&part));
    let total = all.len();
    if total > QUEUES_SHOWN {
        all.sort_by_key(|status| std::cmp::Reverse(status.depth));
    }
    let history = site.history.lock();
    let entries = all.iter().take(QUEUES_SHOWN).map(|status| {
        let mut entry = json!(status);
        entry["trend"] = json!(history.recent_depths(&path_of(status)));
        entry
    });
    Ok(json!({ "total": total, "sums": sums, "queues": entries.collect::<Vec<_>>() }))
}

#[derive(Deserialize)]
struct Place {
    queue: String,
    state: Option<MessageState>,
    filter: Option<String>,
    after: Option<String>,
}

fn queue(site: &Site, client: &mut Client, place: Place) -> Result<Value> {
    let path = place.queue.parse()?;
    let reply = client.admin().about_queue(&path, QueueCall::Show)?;
    let history = site.history.lock().of(&path);
    Ok(json!({ "status": reply.status, "settings": reply.settings, "history": history }))
}

fn messages(_: &Site, client: &mut Client, place: Place) -> Result<Value> {
    let from = place.after.as_deref().map(parse_cursor).transpose();
    let choice = MessageFilter {
        state: place.state,
        matching: place.filter.as_deref().map(Into::into),
        ..MessageFilter::default()
    };
    let (queue, size) = (
        place.queue.parse()?,
        (PAGE_LEN, Detail::up_to(LARGEST_BODY)),
    );
    let page = Page::starting(client, &queue, &choice, from.map_err(invalid)?, size)?;
    Ok(json!(page))
}

fn errors(client: &mut Client) -> Result<Value> {
    let mut holders = client.queues()?;
    holders.retain(|status| status.given_up > 0);
    let entries = holders.iter().take(ERROR_QUEUES_SHOWN).map(|status| {
        let (path, mut admin) = (path_of(status), client.admin());
        let ids = admin.chosen_ids(&path, &MessageFilter::default(), FAILURES_EXAMINED)?;
        let mut failures = admin.last_failures(&path, &ids)?;
        failures.retain(|failure| failure.failed_in.is_some());
        let causes = listings::causes(&failures);
        Ok(json!({ "status": status, "causes": causes, "examined": failures.len() }))
    });
    Ok(json!({ "total": holders.len(), "queues": entries.collect::<Result<Vec<_>>>()? }))
}

fn each<T>(all: &[T], describe: impl Fn(&T) -> Value) -> Value {
    all.iter().map(describe).collect()
}

fn transactions(client: &mut Client) -> Result<Value> {
    let all = client.transactions()?;
    Ok(each(&all, |one| listings::transaction(one, None)))
}

fn topics(client: &mut Client) -> Result<Value> {
    let topics = each(&client.admin().topics()?, listings::topic);
    let subscriptions = each(&client.admin().subscriptions()?, listings::subscription);
    Ok(json!({ "topics": topics, "subscriptions": subscriptions }))
}

fn sequencers(client: &mut Client) -> Result<Value> {
    let entries = client.sequencers()?.into_iter().map(|sequencer| {
        let streams = client.sequencer_streams(&sequencer.name)?;
        let mut entry = listings::sequencer(&sequencer);
        entry["gaps"] = (streams.iter().filter(|s| s.held > 0).map(listings::stream)).collect();
        Ok(entry)
    });
    entries.collect()
}

fn clients(client: &mut Client) -> Result<Value> {
    Ok(json!({ "services": client.admin().services()?, "clients": client.admin().clients()? }))
}

/// One message, those that failed in one queue for one reason, or all.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Replay {
    queue: String,
    id: Option<String>,
    failed_in: Option<Name>,
    reason: Option<String>,
}

fn replay(mut admin: Admin, asked: Replay) -> Result<Value> {
    let queue = asked.queue.parse()?;
    let choice = MessageFilter {
        failed_in: asked.failed_in,
        ..MessageFilter::default()
    };
    let mut ids: Vec<MessageId> = match asked.id {
        Some(id) => vec![id.parse()?],
        None => admin.chosen_ids(&queue, &choice, usize::MAX)?,
    };
    // The whole reason, where a `MessageFilter` would take "code 1" to cover "code 12".
    if let Some(reason) = asked.reason {
        let failures = admin.last_failures(&queue, &ids)?.into_iter();
        let alike = failures.filter(|failure| failure.reason == reason);
        ids = alike.map(|failure| failure.id).collect();
    }
    let changed = admin.change_messages(&queue, &ids, &MessageAction::Replay, drop);
    Ok(listings::changed(&changed))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Pause {
    queue: String,
    paused: bool,
}

fn pause(mut admin: Admin, asked: Pause) -> Result<Value> {
    let reply = admin.about_queue(&asked.queue.parse()?, QueueCall::SetPaused(asked.paused))?;
    Ok(json!(reply.status))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Release {
    transaction: String,
}

fn release(mut admin: Admin, asked: Release) -> Result<Value> {
    admin.force(asked.transaction.parse()?, Force::Release)?;
    Ok(json!({ "released": true }))
}
