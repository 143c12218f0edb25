//! `tls://host:port` and `tcp://host:port`.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

use rustls::pki_types::ServerName;

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    /// If not, the host is on loopback.
    pub is_tls: bool,
    pub host: ServerName<'static>,
    pub port: u16,
}

impl Endpoint {
    /// The host's address, where that needs no lookup.
    pub fn ip(&self) -> Option<IpAddr> {
        match self.host.to_str() {
            name if name.eq_ignore_ascii_case("localhost") => Some(Ipv4Addr::LOCALHOST.into()),
            name => name.parse().ok(),
        }
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains('@') {
            // Not quoted, as it may hold a password.
            return Err("an address has no user or password in it".to_owned());
        }
        let endpoint = parse(text.trim())
            .ok_or_else(|| format!("{text:?} is not an address such as tls://host:7433"))?;
        let is_loopback = endpoint
            .ip()
            .is_some_and(|ip| ip.to_canonical().is_loopback());
        if !endpoint.is_tls && !is_loopback {
            return Err(format!(
                "{endpoint} is not encrypted, which is allowed only on loopback; use tls://"
            ));
        }
        Ok(endpoint)
    }
}

fn parse(text: &str) -> Option<Endpoint> {
    let (scheme, rest) = text.split_once("://")?;
    let is_tls = match scheme.to_ascii_lowercase().as_str() {
        "tls" => true,
        "tcp" => false,
        _ => return None,
    };
    let (host, port) = rest.trim_end_matches('/').rsplit_once(':')?;
    let host = match host.strip_prefix('[') {
        Some(rest) => IpAddr::from(rest.strip_suffix(']')?.parse::<Ipv6Addr>().ok()?).into(),
        None if host.contains(':') => return None,
        None => ServerName::try_from(host.to_owned()).ok()?,
    };
    let port = port.parse().ok()?;
    Some(Endpoint { is_tls, host, port })
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_tls { "tls" } else { "tcp" };
        match self.host.to_str() {
            host if host.contains(':') => write!(f, "{scheme}://[{host}]:{}", self.port),
            host => write!(f, "{scheme}://{host}:{}", self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_or_its_mistake_is_named() {
        for good in ["tls://q.example:1", "tcp://[::1]:2", "tcp://localhost:3"] {
            assert_eq!(good.parse::<Endpoint>().unwrap().to_string(), good);
        }
        for (bad, expected) in [
            ("tcp://192.0.2.1:1", "only on loopback"),
            ("tcp://localhost.example:1", "only on loopback"),
            ("tcp://0.0.0.0:1", "only on loopback"),
            ("tls://host", "such as"),
            ("tls://::1:1", "such as"),
            ("tls://host:65536", "such as"),
            ("http://host:1", "such as"),
            ("tls://ann:secret@host:1", "no user or password"),
        ] {
            let problem = bad.parse::<Endpoint>().unwrap_err();
            assert!(
                problem.contains(expected) && !problem.contains("secret"),
                "{problem}"
            );
        }
    }
}
