//! Connections, and what every request must pass.
//!
//! The token travels only in a header that the page's script sets. There is no cookie, so a
//! request that another site causes carries no authority.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header::*},
    middleware::{self, Next},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    runtime,
    sync::Semaphore,
    task, time,
};
use tokio_rustls::TlsAcceptor;

use super::{Site, api, is_loopback, metrics, token};

const MAX_CONNECTIONS: usize = 64;
const MAX_WORKERS: usize = 8;
const MAX_HEAD_BYTES: usize = 16 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// So that a peer that never reads cannot keep its place.
const LONGEST_CONNECTION: Duration = Duration::from_secs(600);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Of every response that does not set its own.
const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", NOTHING_ALLOWED),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
];
const NOTHING_ALLOWED: &str = "default-src 'none'; frame-ancestors 'none'";

const PAGE: &str = include_str!("page/index.html");
const STYLE: &str = include_str!("page/style.css");
const SCRIPT: &str = concat!(
    include_str!("page/dom.js"),
    include_str!("page/charts.js"),
    include_str!("page/queues.js"),
    include_str!("page/listings.js"),
    include_str!("page/main.js"),
);

/// Gives what a thread must run.
pub(super) fn prepare(
    listener: std::net::TcpListener,
    site: Arc<Site>,
) -> io::Result<impl FnOnce() + Send + 'static> {
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_WORKERS)
        .thread_name("console worker")
        .build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
    let routes = Router::new()
        .route("/", get(async || page(StatusCode::OK)))
        .route("/metrics", get(metrics::serve))
        .route("/healthz", get(api::health))
        .nest("/api", api::routes())
        .layer(middleware::from_fn_with_state(Arc::clone(&site), guard))
        .with_state(Arc::clone(&site));
    Ok(move || runtime.block_on(accept(listener, site, routes)))
}

async fn accept(listener: TcpListener, site: Arc<Site>, routes: Router) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let connection = converse(socket, Arc::clone(&site), routes.clone());
        tokio::spawn(async move {
            _ = time::timeout(LONGEST_CONNECTION, connection).await;
            drop(place);
        });
    }
}

async fn converse(socket: TcpStream, site: Arc<Site>, routes: Router) -> Option<()> {
    if site.tls.is_none() {
        return answer(socket, routes).await;
    }
    let read = task::spawn_blocking(move || site.tls.as_ref()?.current().ok());
    let handshake = TlsAcceptor::from(read.await.ok()??.settings).accept(socket);
    let stream = time::timeout(HEAD_TIMEOUT, handshake).await.ok()?.ok()?;
    answer(stream, routes).await
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Router) -> Option<()> {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    connection.await.ok()
}

/// Any other name for a loopback port is one that some site has pointed there.
fn is_own_name(request: &Request) -> bool {
    let host = request.headers().get(HOST).map(HeaderValue::as_bytes);
    let host = host.map(axum::http::uri::Authority::try_from);
    host.is_none_or(|host| {
        host.is_ok_and(|host| {
            let name = host.host().trim_matches(['[', ']']);
            name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
        })
    })
}

fn has_token(site: &Site, request: &Request) -> bool {
    let offered = request.headers().get(AUTHORIZATION);
    let parts = offered.and_then(|value| value.as_bytes().split_at_checked("Bearer ".len()));
    parts.is_some_and(|(scheme, token)| {
        scheme.eq_ignore_ascii_case(b"Bearer ") && site.token.is(token)
    })
}

async fn guard(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let mut response = match request.uri().path() {
        _ if has_token(&site, &request) => next.run(request).await,
        "/metrics" if !is_loopback(site.address) => api::problem(
            StatusCode::UNAUTHORIZED,
            "beyond loopback, send the console's token; console_token_file keeps one",
        ),
        "/metrics" if !is_own_name(&request) => {
            let advice = "on loopback, ask by IP address or as localhost, or send the token";
            api::problem(StatusCode::FORBIDDEN, advice)
        }
        "/metrics" | "/healthz" => next.run(request).await,
        // It holds no data, and asks for the token.
        "/" => page(StatusCode::UNAUTHORIZED),
        _ => api::problem(
            StatusCode::UNAUTHORIZED,
            "send the console's token; see `atmiq console`",
        ),
    };
    let is_refusal = response.status() == StatusCode::UNAUTHORIZED;
    let challenge = is_refusal.then_some(("www-authenticate", "Bearer"));
    for (name, value) in HEADERS.into_iter().chain(challenge) {
        (response.headers_mut().entry(name)).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Only its own script may run, and that may not turn text into markup.
fn page(status: StatusCode) -> Response {
    let nonce = match token::random_hex() {
        Ok(nonce) => nonce,
        Err(cause) => return api::problem(StatusCode::INTERNAL_SERVER_ERROR, &cause.to_string()),
    };
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'"
    );
    let style = format!("<style nonce=\"{nonce}\">{STYLE}</style>");
    let script = format!("<script type=\"module\" nonce=\"{nonce}\">{SCRIPT}</script>");
    let page = (PAGE.replace("<!-- style -->", &style)).replace("<!-- script -->", &script);
    (status, [(CONTENT_SECURITY_POLICY, policy)], Html(page)).into_response()
}
