//! `console`, and the keys that begin with `console_`.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use atmiq_proto::net::tls::Identity;

use super::{
    entry::{Entry, Result, settings},
    values::{path, plain},
};

settings! {
    fn read(table: &Entry);

    #[derive(Clone, Debug, PartialEq)]
    pub struct ConsoleConfig {
        /// `None` leaves the console off.
        pub address: Option<SocketAddr> = table.get("console", address)?,
        pub token_file: Option<PathBuf> = table.get("console_token_file", path)?,
        pub certificate: Option<PathBuf> = table.get("console_certificate", path)?,
        pub key: Option<PathBuf> = table.get("console_key", path)?,
    }
}

impl ConsoleConfig {
    /// `None` if it speaks plain HTTP, or is off.
    pub fn identity(&self) -> Result<Option<Identity<'_>>, String> {
        match (self.certificate.as_deref(), self.key.as_deref()) {
            (Some(certificate), Some(key)) => {
                Ok(self.address.and(Some(Identity { certificate, key })))
            }
            (None, None) => Ok(None),
            _ => Err("console_certificate and console_key go together".to_owned()),
        }
    }
}

/// A port alone is on loopback.
pub fn parse_console_address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':'));
    match port.unwrap_or(text).parse() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => (text.parse()).map_err(|_| {
            "write a port, or an IP address and a port, such as 127.0.0.1:7434".into()
        }),
    }
}

fn address(entry: &Entry) -> Result<SocketAddr> {
    let text = match plain(entry)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    parse_console_address(&text).map_err(|why| entry.mistake(why))
}
