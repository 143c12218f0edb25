//! A sequencer's `mllp` key, and `[mllp_sender.NAME]`.

mod tls;

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    num::NonZeroU16,
    str::FromStr,
    time::Duration,
};

use atmiq_proto::model::QueuePath;

use self::tls::{ListenerTls, SenderTls};
use super::{
    entry::{Entry, Result, settings},
    values::{either, list, message_size, or_none, parsed, plain, positive, seconds, span, text},
};

/// Keeps every deadline within what a clock can hold.
const LONGEST_TIME: Duration = Duration::from_secs(365 * 24 * 3600);

settings! {
    fn read_keys(table: &Entry);

    #[derive(Clone, Debug, PartialEq)]
    pub struct ListenerConfig {
        pub address: SocketAddr = address(table)?,
        /// Empty, which admits everyone, only on loopback or with client certificates.
        pub allow: Vec<Network> = table.get_or("allow", list(parsed), Vec::new())?,
        pub max_frame_size: usize =
            table.get_or("max_frame_size", message_size, 16 << 20)? as usize,
        pub idle_timeout: Option<Duration> =
            table.get_or("idle_timeout", or_none(time), Some(seconds(3600)))?,
        pub max_connections: usize = table.get_or("max_connections", positive, 64)?,
        /// Whether a message that asks for no ack gets one too.
        pub always_ack: bool = table.get_or("always_ack", plain, false)?,
        pub tls: Option<ListenerTls> = table.get("tls", ListenerTls::read)?,
    }
}

impl ListenerConfig {
    /// From an address alone, or a table that has one.
    pub(super) fn read(table: &Entry) -> Result<Self> {
        let listener = Self::read_keys(table)?;
        let address = listener.address;
        table.check_keys()?;
        let is_open = listener.allow.is_empty() && !table.at("tls").has("client_ca");
        if is_open && !address.ip().to_canonical().is_loopback() {
            return Err(table.mistake(format!(
                "MLLP has no authentication, so listening beyond loopback needs tls.client_ca or a \
                 list of allowed addresses: {{ address = \"{address}\", allow = [\"10.1.0.0/16\"] }}"
            )));
        }
        Ok(listener)
    }

    pub fn admits(&self, peer: IpAddr) -> bool {
        self.allow.is_empty() || self.allow.iter().any(|network| network.contains(peer))
    }
}

settings! {
    fn read_keys(table: &Entry);

    #[derive(Clone, Debug, PartialEq)]
    pub struct SenderConfig {
        pub from: QueuePath = table.require("from", parsed)?,
        /// `host:port`, looked up at each connection.
        pub to: String = table.require("to", text(host_and_port))?,
        pub ack_timeout: Duration = table.get_or("ack_timeout", time, seconds(30))?,
        /// Whether an ack counts only if it names the message.
        pub check_ack_id: bool = table.get_or("check_ack_id", plain, true)?,
        pub retry_wait: Duration = table.get_or("retry_wait", time, seconds(1))?,
        pub max_retry_wait: Duration = table.get_or("max_retry_wait", time, seconds(60))?,
        /// Where a rejected message goes. With `None` it holds up the queue.
        pub park_to: Option<QueuePath> = table.get("park_to", parsed)?,
        pub tls: Option<SenderTls> = table.get("tls", SenderTls::read)?,
    }
}

impl SenderConfig {
    pub(super) fn read(table: &Entry) -> Result<Self> {
        table.expect_table("a table such as [mllp_sender.lab]")?;
        let mut sender = Self::read_keys(table)?;
        let refuse = |problem| Err(table.mistake(problem));
        let holds = table.get("on_reject", either(&["hold", "park"]))?;
        match (holds, &sender.park_to) {
            (Some(true), Some(_)) => return refuse("park_to has no use with on_reject = \"hold\""),
            (_, Some(path)) if *path == sender.from => {
                return refuse("park_to must be another queue than from");
            }
            (Some(false), None) => {
                let path = format!("{}.rejected", sender.from).parse();
                sender.park_to = Some(path.map_err(|why| table.at("park_to").mistake(why))?);
            }
            _ => {}
        }
        // A default gives way to the one that is written.
        match ["retry_wait", "max_retry_wait"].map(|key| table.has(key)) {
            _ if sender.retry_wait <= sender.max_retry_wait => {}
            [true, true] => return refuse("max_retry_wait is less than retry_wait"),
            [true, false] => sender.max_retry_wait = sender.retry_wait,
            [false, _] => sender.retry_wait = sender.max_retry_wait,
        }
        Ok(sender)
    }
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
        let problem = || format!("{text:?} is not an address or a network like 10.1.0.0/16");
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

fn address(table: &Entry) -> Result<SocketAddr> {
    if plain::<String>(table).is_ok() {
        return text(listening_address)(table);
    }
    table.expect_table("an address such as \"127.0.0.1:2575\", or a table")?;
    table.require("address", text(listening_address))
}

fn listening_address(text: &str) -> Result<SocketAddr, String> {
    let address = match text.trim().strip_prefix("localhost:") {
        Some(port) => (port.parse().ok()).map(|port| (Ipv4Addr::LOCALHOST, port).into()),
        None => text.trim().parse().ok(),
    };
    address.ok_or(format!(
        "{text:?} is not an address and port, such as \"127.0.0.1:2575\""
    ))
}

fn host_and_port(text: &str) -> Result<String, String> {
    let to = text.trim();
    let (host, port) = to.rsplit_once(':').unwrap_or_default();
    let is_host = !host.is_empty() && !host.contains(['/', ' ']);
    let checked = (is_host && port.parse::<NonZeroU16>().is_ok()).then(|| to.to_owned());
    checked.ok_or_else(|| format!("{to:?} is not a host and port, such as \"lab.example:2575\""))
}

fn time(entry: &Entry) -> Result<Duration> {
    let span = Some(span(entry)?).filter(|span| !span.is_zero() && *span <= LONGEST_TIME);
    span.ok_or_else(|| entry.mistake("write a time above zero and up to a year"))
}

#[cfg(test)]
mod tests {
    use atmiq_proto::format::text::TextFile;

    use super::*;
    use crate::config::entry::read_file;

    fn read<T>(text: String, read: impl FnOnce(&Entry) -> Result<T>) -> Result<T, String> {
        let path = "atmiq.toml".into();
        read_file(&TextFile { path, text }, read).map_err(|mistake| mistake.to_string())
    }

    fn listener(value: &str) -> Result<ListenerConfig, String> {
        let listener = |table: &Entry| table.require("mllp", ListenerConfig::read);
        read(format!("mllp = {value}"), listener)
    }

    fn sender(keys: &str) -> Result<SenderConfig, String> {
        read(format!("from = 'A/OUT'\n{keys}"), SenderConfig::read)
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
