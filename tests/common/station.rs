//! A daemon with a TLS port and a plain one, a certificate for `billing` and a password for `ann`.

use std::fs;

use atmiq::{Client, Credentials, Error};
use nix::sys::{
    signal::{Signal, kill},
    wait::{WaitPidFlag, waitpid},
};
use tokio::net::TcpSocket;

use crate::common::{Site, succeeds};

pub const PASSWORD: &str = "correct horse";

pub struct Station {
    pub site: Site,
    pub tls: String,
    pub tcp: String,
    _reserved: [TcpSocket; 2],
}

/// A port that refuses connections, and that only a daemon which is told of it will take.
pub fn reserve_port() -> (TcpSocket, u16) {
    let holder = TcpSocket::new_v4().unwrap();
    holder.set_reuseaddr(true).unwrap();
    holder.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = holder.local_addr().unwrap().port();
    (holder, port)
}

impl Station {
    /// With more keys for `[network]`.
    pub fn running(keys: &str) -> Self {
        Self::with_settings("", keys)
    }

    pub fn with_settings(settings: &str, keys: &str) -> Self {
        let mut station = Self::configured(settings, keys);
        station.start();
        station
    }

    pub fn configured(settings: &str, keys: &str) -> Self {
        let ((first, tls), (second, tcp)) = (reserve_port(), reserve_port());
        let station = Self {
            site: Site::new(),
            tls: format!("tls://127.0.0.1:{tls}"),
            tcp: format!("tcp://127.0.0.1:{tcp}"),
            _reserved: [first, second],
        };
        station.run("cert tls --client billing --client nobody", "");
        station.run("passwd passwords ann", PASSWORD);
        let Self { tls, tcp, .. } = &station;
        let config = format!(
            "data = 'data'\n{settings}
             [[allow]]\nwho = ['net:billing', 'net:ann']\nall = true
             [network]\nlisten = ['{tls}', '{tcp}']\npasswords = 'passwords'\n{keys}
             certificate = 'tls/server.pem'\nkey = 'tls/server.key'\nclient_ca = 'tls/ca.pem'"
        );
        station.write("atmiq.toml", &config);
        station
    }

    pub fn start(&mut self) {
        assert!(self.site.spawn("debug").becomes_ready());
    }

    pub fn stop(&mut self, signal: Signal) {
        self.site.stop(signal);
    }

    pub fn pause(&self) {
        kill(self.site.pid(), Signal::SIGSTOP).unwrap();
        waitpid(self.site.pid(), Some(WaitPidFlag::WUNTRACED)).unwrap();
    }

    #[track_caller]
    pub fn run(&self, words: &str, input: &str) -> String {
        succeeds(
            self.site
                .run(&words.split(' ').collect::<Vec<_>>(), input.as_bytes()),
        )
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.site.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.site.path(name), text).unwrap();
    }

    pub fn log(&self) -> String {
        self.site.daemon().log()
    }

    #[track_caller]
    pub fn await_log(&self, words: &str) {
        self.site.daemon().await_log(words);
    }

    pub fn anonymous(&self) -> Credentials {
        Credentials::default().trusting(self.site.path("tls/ca.pem"))
    }

    pub fn certificate(&self, stem: &str) -> Credentials {
        let file = |extension| self.site.path(&format!("{stem}.{extension}"));
        self.anonymous().with_certificate(file("pem"), file("key"))
    }

    pub fn by_certificate(&self) -> Client {
        Client::connect_as(Some(&self.tls), self.certificate("tls/billing")).unwrap()
    }

    pub fn by_password(&self, address: &str) -> Client {
        Client::connect_as(
            Some(address),
            self.anonymous().with_password("ann", PASSWORD),
        )
        .unwrap()
    }

    #[track_caller]
    pub fn refusal(&self, credentials: Credentials) -> Error {
        Client::connect_as(Some(&self.tls), credentials)
            .err()
            .expect("a refusal")
    }
}
