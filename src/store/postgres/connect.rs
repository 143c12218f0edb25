//! Finding the primary among a URL's hosts, and telling what its errors mean.

use std::{
    error::Error as _,
    future::poll_fn,
    io,
    os::unix::ffi::OsStringExt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::task::JoinSet;
use tokio_postgres::{
    AsyncMessage, Client, Config,
    config::{Host, SslMode, TargetSessionAttrs},
    error::DbError,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Result, tls};
use crate::{
    config::{StoreUrl, describe_host},
    store::StoreError,
};

/// What `fence` in the schema raises.
const FENCED_OUT: &str = "QQ001";

pub(super) struct Link {
    pub client: Client,
    /// Set once a commit has been reported as done though the standby may lack it.
    pub is_unreplicated: Arc<AtomicBool>,
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(refusal) = error.as_db_error() {
            // Its details may quote a row.
            let said = format!("PostgreSQL says: {}", refusal.message());
            return match refusal.code().code() {
                FENCED_OUT => Self::Deposed,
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
        let said = format!("{error}: {cause}");
        // TLS reports a certificate that it does not accept as invalid data.
        match cause.downcast_ref::<io::Error>().map(io::Error::kind) {
            None | Some(io::ErrorKind::InvalidData) => Self::Refused(said),
            Some(_) => Self::Unreachable(said),
        }
    }
}

pub(super) fn patience(url: &StoreUrl) -> Duration {
    let chosen = url.connection.get_connect_timeout().copied();
    chosen.unwrap_or(url.lease)
}

/// Tries all hosts at once, so that a dead one costs nothing. `name` is what others see of us.
pub(super) async fn to_primary(url: &StoreUrl, name: &str) -> Result<Link> {
    let tls = tls::connector(url).map_err(StoreError::Refused)?;
    let mut common = url.connection.clone();
    common.application_name(name);
    common.target_session_attrs(TargetSessionAttrs::ReadWrite);
    if let Some(password) = password(url)? {
        common.password(password);
    }
    let mut attempts = JoinSet::new();
    for host in &url.hosts {
        let mut config = common.clone();
        match &host.0 {
            Host::Tcp(name) => config.host(name),
            Host::Unix(folder) => config.host_path(folder).ssl_mode(SslMode::Disable),
        };
        config.port(host.1);
        let (host, attempt) = (describe_host(host), to_host(config, tls.clone()));
        attempts.spawn(async move { (host, attempt.await) });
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

fn password(url: &StoreUrl) -> Result<Option<Vec<u8>>> {
    if let Some(path) = &url.password_file {
        let text = tls::read(path).map_err(StoreError::Refused)?;
        let mut lines = text.split(|&byte| byte == b'\n');
        return Ok(lines.next().map(Into::into));
    }
    let given = url.connection.get_password().map(Into::into);
    Ok(given.or_else(|| Some(std::env::var_os("PGPASSWORD")?.into_vec())))
}

async fn to_host(config: Config, tls: MakeRustlsConnect) -> Result<Link> {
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
        is_unreplicated,
    })
}

/// The warning has no code of its own, and its words depend on the server's language.
fn ends_wait_for_standby(notice: &DbError) -> bool {
    notice.routine().is_some_and(|r| r.starts_with("SyncRep"))
        || notice.message().contains("synchronous replication")
}
