//! A sequencer's `mllp` key, and `[mllp_sender.NAME]`.

mod tls;

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    num::{NonZeroU16, NonZeroUsize},
    str::FromStr,
    time::Duration,
};

use atmiq_proto::model::{LARGEST_MESSAGE, QueuePath};
use serde::{Deserialize, Deserializer, de::Error};
use toml::Value;

pub(super) use self::tls::resolve_paths;
use self::tls::{ListenerTls, SenderTls};
use super::values::{OrNone, Size, Span, Word};

/// Keeps every deadline within what a clock can hold.
const LONGEST_TIME: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Debug, PartialEq)]
pub struct ListenerConfig {
    pub address: SocketAddr,
    /// Empty, which admits everyone, only on loopback or with client certificates.
    pub allow: Vec<Network>,
    pub max_frame_size: usize,
    pub idle_timeout: Option<Duration>,
    pub max_connections: usize,
    /// Whether a message that asks for no ack gets one too.
    pub always_ack: bool,
    pub tls: Option<ListenerTls>,
}

impl ListenerConfig {
    pub fn admits(&self, peer: IpAddr) -> bool {
        self.allow.is_empty() || self.allow.iter().any(|network| network.contains(peer))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct SenderConfig {
    pub from: QueuePath,
    /// `host:port`, looked up at each connection.
    pub to: String,
    pub ack_timeout: Duration,
    /// Whether an ack counts only if it names the message.
    pub check_ack_id: bool,
    pub retry_wait: Duration,
    pub max_retry_wait: Duration,
    /// Where a rejected message goes. With `None` it holds up the queue.
    pub park_to: Option<QueuePath>,
    pub tls: Option<SenderTls>,
}

/// An address, or a range such as `10.1.0.0/16`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Network {
    base: IpAddr,
    prefix: u32,
}

impl Network {
    fn contains(self, peer: IpAddr) -> bool {
        let shared_bits = match (self.base, peer.to_canonical()) {
            (IpAddr::V4(base), IpAddr::V4(peer)) => {
                (base.to_bits() ^ peer.to_bits()).leading_zeros()
            }
            (IpAddr::V6(base), IpAddr::V6(peer)) => {
                (base.to_bits() ^ peer.to_bits()).leading_zeros()
            }
            _ => return false,
        };
        shared_bits >= self.prefix
    }
}

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let problem = || format!("allow: {text:?} is not an address or a network like 10.1.0.0/16");
        let mut parts = text.trim().splitn(2, '/');
        let base = parts.next().and_then(|base| base.parse::<IpAddr>().ok());
        let base = base.ok_or_else(problem)?.to_canonical();
        let bits = if base.is_ipv4() { 32 } else { 128 };
        match parts.next().map_or(Ok(bits), str::parse) {
            Ok(prefix) if prefix <= bits => Ok(Self { base, prefix }),
            _ => Err(problem()),
        }
    }
}

/// An address alone, or a table that has one.
pub(super) struct ListenerTable(ListenerKeys);

#[derive(Default, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "an address such as \"127.0.0.1:2575\", or a table"
)]
struct ListenerKeys {
    address: String,
    #[serde(default)]
    allow: Vec<String>,
    max_frame_size: Option<Size>,
    idle_timeout: Option<OrNone<Span>>,
    max_connections: Option<NonZeroUsize>,
    #[serde(default)]
    always_ack: bool,
    tls: Option<ListenerTls>,
}

impl<'de> Deserialize<'de> for ListenerTable {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match Value::deserialize(input)? {
            Value::String(address) => Ok(Self(ListenerKeys {
                address,
                ..ListenerKeys::default()
            })),
            table => serde_path_to_error::deserialize(table)
                .map(Self)
                .map_err(|error| {
                    let (key, problem) = (error.path(), error.inner().message());
                    D::Error::custom(match key.iter().len() {
                        0 => problem.to_owned(),
                        _ => format!("{key}: {problem}"),
                    })
                }),
        }
    }
}

impl ListenerTable {
    pub fn to_config(&self) -> Result<ListenerConfig, String> {
        let keys = &self.0;
        let address = listening_address(keys.address.trim()).ok_or_else(|| {
            format!(
                "{:?} is not an address and port, such as \"127.0.0.1:2575\"",
                keys.address
            )
        })?;
        let authenticates = keys.tls.as_ref().is_some_and(ListenerTls::authenticates);
        if keys.allow.is_empty() && !authenticates && !address.ip().to_canonical().is_loopback() {
            return Err(format!(
                "MLLP has no authentication, so listening beyond loopback needs tls.client_ca or a \
                 list of allowed addresses: {{ address = \"{address}\", allow = [\"10.1.0.0/16\"] }}"
            ));
        }
        let max_frame_size = keys.max_frame_size.map_or(16 << 20, |size| size.0);
        if max_frame_size > LARGEST_MESSAGE {
            return Err(format!(
                "max_frame_size: the most is {}MiB",
                LARGEST_MESSAGE >> 20
            ));
        }
        let idle_timeout = match keys.idle_timeout {
            Some(OrNone(None)) => None,
            written => Some(time("idle_timeout", written.and_then(|span| span.0), 3600)?),
        };
        Ok(ListenerConfig {
            address,
            allow: keys
                .allow
                .iter()
                .map(|text| text.parse())
                .collect::<Result<_, _>>()?,
            max_frame_size: max_frame_size as usize,
            idle_timeout,
            max_connections: keys.max_connections.map_or(64, Into::into),
            always_ack: keys.always_ack,
            tls: keys.tls.clone(),
        })
    }
}

fn listening_address(text: &str) -> Option<SocketAddr> {
    match text.strip_prefix("localhost:") {
        Some(port) => Some((Ipv4Addr::LOCALHOST, port.parse().ok()?).into()),
        None => text.parse().ok(),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [mllp_sender.lab]")]
pub(super) struct SenderTable {
    from: String,
    to: String,
    ack_timeout: Option<Span>,
    check_ack_id: Option<bool>,
    retry_wait: Option<Span>,
    max_retry_wait: Option<Span>,
    on_reject: Option<Word<OnReject>>,
    park_to: Option<String>,
    tls: Option<SenderTls>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum OnReject {
    Hold,
    Park,
}

impl SenderTable {
    pub fn to_config(&self) -> Result<SenderConfig, String> {
        let queue = |key: &str, text: &str| {
            text.parse::<QueuePath>()
                .map_err(|error| format!("{key}: {error}"))
        };
        let from = queue("from", &self.from)?;
        let park_to = match (self.on_reject.map(|word| word.0), &self.park_to) {
            (Some(OnReject::Hold), Some(_)) => {
                return Err("park_to has no use with on_reject = \"hold\"".to_owned());
            }
            (_, Some(path)) => Some(queue("park_to", path)?),
            (Some(OnReject::Park), None) => Some(queue("park_to", &format!("{from}.rejected"))?),
            (_, None) => None,
        };
        if park_to.as_ref() == Some(&from) {
            return Err("park_to must be another queue than from".to_owned());
        }
        let to = self.to.trim();
        let is_address = to.rsplit_once(':').is_some_and(|(host, port)| {
            let is_host = !host.is_empty() && !host.contains(['/', ' ']);
            is_host && port.parse::<NonZeroU16>().is_ok()
        });
        if !is_address {
            return Err(format!(
                "to: {to:?} is not a host and port, such as \"lab.example:2575\""
            ));
        }
        let retry_wait = time("retry_wait", self.retry_wait, 1)?;
        let max_retry_wait = time("max_retry_wait", self.max_retry_wait, 60)?;
        if self.max_retry_wait.is_some() && self.retry_wait.is_some() && max_retry_wait < retry_wait
        {
            return Err("max_retry_wait is less than retry_wait".to_owned());
        }
        let retry_wait = self
            .max_retry_wait
            .map_or(retry_wait, |most| retry_wait.min(most.0));
        Ok(SenderConfig {
            from,
            to: to.to_owned(),
            ack_timeout: time("ack_timeout", self.ack_timeout, 30)?,
            check_ack_id: self.check_ack_id.unwrap_or(true),
            retry_wait,
            max_retry_wait: max_retry_wait.max(retry_wait),
            park_to,
            tls: self.tls.clone(),
        })
    }
}

fn time(key: &str, written: Option<Span>, default_seconds: u64) -> Result<Duration, String> {
    match written.map_or(Duration::from_secs(default_seconds), |span| span.0) {
        span if span.is_zero() || span > LONGEST_TIME => {
            Err(format!("{key}: write a time above zero and up to a year"))
        }
        span => Ok(span),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn listener(value: &str) -> Result<ListenerConfig, String> {
        let keys: BTreeMap<String, ListenerTable> =
            toml::from_str(&format!("mllp = {value}")).map_err(|e| e.message().to_owned())?;
        keys["mllp"].to_config()
    }

    fn sender(keys: &str) -> Result<SenderConfig, String> {
        toml::from_str::<SenderTable>(&format!("from = 'A/OUT'\n{keys}"))
            .unwrap()
            .to_config()
    }

    #[test]
    fn only_listed_networks_are_admitted() {
        let config =
            listener("{ address = '[::]:2575', allow = ['10.1.0.0/16', 'fd00::1'] }").unwrap();
        for (peer, is_admitted) in [
            ("10.1.255.3", true),
            ("::ffff:10.1.0.9", true),
            ("fd00::1", true),
            ("10.0.0.3", false),
            ("fd00::", false),
            ("127.0.0.1", false),
        ] {
            assert_eq!(config.admits(peer.parse().unwrap()), is_admitted, "{peer}");
        }
    }

    #[test]
    fn mistakes_in_a_listener_are_named() {
        assert_eq!(
            listener("'localhost:2575'"),
            listener("{ address = '127.0.0.1:2575' }")
        );
        for (value, expected) in [
            ("'0.0.0.0:2575'", "allowed addresses"),
            ("{ address = '[::]:2575', allow = [] }", "allowed addresses"),
            ("'2575'", "not an address and port"),
            ("2575", "or a table"),
            (
                "{ address = '[::1]:1', allow = ['10.0.0.0/33'] }",
                "10.0.0.0/33",
            ),
            ("{ address = '[::1]:1', idle_timeout = 0 }", "idle_timeout"),
            (
                "{ address = '[::1]:1', max_connections = 0 }",
                "max_connections",
            ),
            ("{ address = '[::1]:1', alow = [] }", "alow"),
        ] {
            let problem = listener(value).unwrap_err();
            assert!(problem.contains(expected), "{value}: {problem}");
        }
    }

    #[test]
    fn a_sender_holds_unless_told_to_park() {
        let park_to = |keys: &str| {
            sender(&format!("to = 'lab:1'\n{keys}"))
                .map(|config| config.park_to.map(|path| path.to_string()))
        };
        assert_eq!(park_to(""), Ok(None));
        assert_eq!(
            park_to("on_reject = 'Park'"),
            Ok(Some("A/OUT.rejected".to_owned()))
        );
        assert_eq!(park_to("park_to = 'A/BAD'"), Ok(Some("A/BAD".to_owned())));
        assert!(
            park_to("park_to = 'A/OUT'")
                .unwrap_err()
                .contains("another queue")
        );
        assert!(
            park_to("park_to = 'A/BAD'\non_reject = 'hold'")
                .unwrap_err()
                .contains("no use")
        );
        assert!(sender("to = 'lab'").unwrap_err().contains("host and port"));
    }
}
