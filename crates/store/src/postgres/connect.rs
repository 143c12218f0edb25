//! Finding the primary among a URL's hosts, and telling what its errors mean.

use std::{
    error::Error as _,
    future::poll_fn,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use atmiq_engine::config::{SslMode, StoreHost, StoreUrl};
use atmiq_proto::net::tls::explain;
use tokio::task::JoinSet;
use tokio_postgres::{
    AsyncMessage, Client, Config, NoTls, Socket,
    config::{SslMode as Encryption, TargetSessionAttrs},
    error::DbError,
    tls::MakeTlsConnect,
};

use super::{
    Result,
    password::{self, Password},
    tls,
};
use crate::StoreError;

/// What `fence` in the schema raises.
const FENCED_OUT: &str = "QQ001";

const NO_TLS: &str = "server does not support TLS";

pub(super) struct Link {
    pub client: Client,
    pub host: StoreHost,
    /// Set once a commit has been reported as done though the standby may lack it.
    pub is_unreplicated: Arc<AtomicBool>,
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(refusal) = error.as_db_error() {
            // Its details may quote a row.
            let said = format!("PostgreSQL says: {}", refusal.message());
            return match refusal.code().code() {
                FENCED_OUT => Self::Replaced,
                "55P03" => Self::Busy,
                "XX001" | "XX002" => Self::Damaged(said),
                code if ["08", "53", "57"].iter().any(|c| code.starts_with(c)) => {
                    Self::Unreachable(said)
                }
                _ => Self::Refused(said),
            };
        }
        let Some(cause) = error.source() else {
            return Self::Unreachable(error.to_string());
        };
        let said = match cause.downcast_ref().and_then(tls_failure) {
            Some(words) => words,
            None => format!("{error}: {cause}"),
        };
        // TLS reports a certificate that it does not accept as invalid data.
        match cause.downcast_ref::<io::Error>().map(io::Error::kind) {
            None | Some(io::ErrorKind::InvalidData) => Self::Refused(said),
            Some(_) => Self::Unreachable(said),
        }
    }
}

fn tls_failure(cause: &io::Error) -> Option<String> {
    match cause.get_ref()?.downcast_ref()? {
        rustls::Error::General(words) => Some(words.clone()),
        rustls::Error::AlertReceived(
            rustls::AlertDescription::HandshakeFailure | rustls::AlertDescription::ProtocolVersion,
        ) => Some(
            "TLS failed: the server shares no version, cipher or kind of key with atmiq, which has \
             fewer than libpq"
                .to_owned(),
        ),
        _ => explain(cause, "this daemon", "the server"),
    }
}

pub(super) fn timeout(url: &StoreUrl) -> Duration {
    let chosen = url.connection.get_connect_timeout().copied();
    chosen.unwrap_or(url.lease)
}

/// Tries all hosts at once, so that a dead one costs nothing. `name` is what others see of us.
pub(super) async fn to_primary(url: &StoreUrl, name: &str) -> Result<Link> {
    let mut attempts = JoinSet::new();
    for host in &url.hosts {
        let (url, host, name) = (url.clone(), host.clone(), url.session_name(name));
        attempts.spawn(async move { (host.to_string(), to_host(&url, &host, &name).await) });
    }
    let (mut causes, mut is_refused) = (Vec::new(), false);
    while let Some(attempt) = attempts.join_next().await {
        match attempt.map_err(io::Error::other)? {
            (_, Ok(link)) => return Ok(link),
            (host, Err(cause)) => {
                is_refused |= matches!(cause, StoreError::Refused(_));
                causes.push(format!("{host}: {cause}"));
            }
        }
    }
    causes.sort();
    Err(match is_refused {
        true => StoreError::Refused(causes.join("; ")),
        false => StoreError::Unreachable(causes.join("; ")),
    })
}

/// `allow` and `prefer` try the other way if the server, or TLS, refuses the first.
async fn to_host(url: &StoreUrl, host: &StoreHost, name: &str) -> Result<Link> {
    let mut config = url.connection.clone();
    config.host(&host.name).port(host.port);
    config.application_name(name);
    config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    if let Some(address) = host.address {
        config.hostaddr(address);
    }
    let password = password::find(url, host).map_err(StoreError::Refused)?;
    if let Password::Found(password, _) = &password {
        config.password(password);
    }
    let ways: &[Encryption] = match host.mode {
        SslMode::Disable => &[Encryption::Disable],
        SslMode::Allow => &[Encryption::Disable, Encryption::Require],
        SslMode::Prefer => &[Encryption::Require, Encryption::Disable],
        _ => &[Encryption::Require],
    };
    let mut refusals = Vec::new();
    for &way in ways {
        config.ssl_mode(way);
        let attempt = match way {
            Encryption::Disable => attach(&config, host, NoTls).await,
            _ => {
                let tls = tls::connector(&url.tls, host).map_err(StoreError::Refused)?;
                attach(&config, host, tls).await
            }
        };
        match attempt {
            Err(StoreError::Refused(cause)) if ways.len() > 1 && cause.ends_with(NO_TLS) => {}
            Err(StoreError::Refused(cause)) => refusals.push(advise(cause, host, &password)),
            outcome => return outcome,
        }
    }
    refusals.dedup();
    Err(StoreError::Refused(refusals.join("; then ")))
}

/// Adds the remedy. The driver's own errors differ only in their words.
fn advise(cause: String, host: &StoreHost, password: &Password) -> String {
    let is_of_tls = cause.ends_with(NO_TLS) || cause.starts_with("the server's certificate");
    match password {
        Password::Missing(why) if cause.ends_with("password missing") => {
            format!("the server asks for a password: {why}")
        }
        Password::Found(_, Some(file)) if cause.contains("password authentication failed") => {
            let file = file.display();
            format!("{cause} (the password is from {file}, with any spaces at its end)")
        }
        _ if cause.ends_with("unsupported authentication method") => {
            "the server asks for GSSAPI or SSPI, which atmiq, unlike libpq, does not support".into()
        }
        _ if is_of_tls && host.is_mode_raised => format!(
            "{cause}. Unlike with libpq, beyond loopback sslmode is verify-full unless the URL \
             itself names another"
        ),
        _ => cause,
    }
}

async fn attach<T>(config: &Config, host: &StoreHost, tls: T) -> Result<Link>
where
    T: MakeTlsConnect<Socket, Stream: Send + 'static>,
{
    let (client, mut connection) = config.connect(tls).await?;
    let is_unreplicated = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&is_unreplicated);
    tokio::spawn(async move {
        let mut has_warned = false;
        // A notice is seen before the reply that follows it is handed on.
        while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
            let AsyncMessage::Notice(notice) = message else {
                continue;
            };
            if ends_wait_for_standby(&notice) {
                flag.store(true, SeqCst);
            } else if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("PostgreSQL warns: {}", notice.message());
            }
        }
    });
    Ok(Link {
        client,
        host: host.clone(),
        is_unreplicated,
    })
}

/// The warning has no code of its own, and its words depend on the server's language.
fn ends_wait_for_standby(notice: &DbError) -> bool {
    notice.routine().is_some_and(|r| r.starts_with("SyncRep"))
        || notice.message().contains("synchronous replication")
}
