//! The certificates that the daemon shows to others, and the time that each has left.

use std::{
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use atmiq_engine::config::Config;
use atmiq_proto::net::tls::{self, ClientCertificate, Lifetime};

/// With less than this left, a start or reload warns.
const SOON: Duration = Duration::from_secs(14 * 24 * 3600);

/// The key and the file of each MLLP listener's and sender's certificate.
pub(super) fn of_mllp(config: &Config) -> Vec<(String, PathBuf)> {
    let listeners = config.listeners().filter_map(|(name, listener)| {
        let file = listener.tls.as_ref()?.certificate.clone();
        Some((format!("sequencer.{name}.mllp.tls"), file))
    });
    let senders = config.mllp_senders.iter().filter_map(|(name, sender)| {
        let file = sender.tls.as_ref()?.certificate.clone()?;
        Some((format!("mllp_sender.{name}.tls"), file))
    });
    listeners.chain(senders).collect()
}

/// Refuses one that no peer would accept now.
///
/// It is for a start and a reload. A takeover goes ahead, since local clients need none.
pub fn check_certificates(config: &Config) -> Result<(), String> {
    if let Some(tls) = config.network.as_ref().and_then(|it| it.tls.as_ref()) {
        check("network", &tls.file, Ok(tls.lifetime))?;
    }
    if let Some(identity) = config.console.identity()? {
        let loaded = tls::server(identity, ClientCertificate::Unwanted);
        let lifetime = loaded.and_then(|_| Lifetime::of_file(identity.certificate));
        check("console", identity.certificate, lifetime)?;
    }
    let mut files = of_mllp(config).into_iter();
    files.try_for_each(|(key, file)| check(&key, &file, Lifetime::of_file(&file)))
}

fn check(key: &str, file: &Path, lifetime: Result<Lifetime, String>) -> Result<(), String> {
    let lifetime = lifetime.map_err(|why| format!("{key}: {why}"))?;
    let now = SystemTime::now();
    let name = format!("{key}: a certificate in {}", file.display());
    (lifetime.check(now)).map_err(|why| format!("{name} {why}; replace it, or check the clock"))?;
    if lifetime.until < now + SOON {
        let end = atmiq_proto::model::rfc3339(lifetime.until, 0);
        tracing::warn!("{name} expires soon, at {end}");
    }
    Ok(())
}
