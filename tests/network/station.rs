//! A daemon with a TLS port and a plain one, a certificate for `billing` and a password for `ann`.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    process::{Child, Stdio},
};

use atmiq::{Client, Credentials, Error};
use nix::{
    sys::{
        signal::{Signal, kill},
        wait::{WaitPidFlag, waitpid},
    },
    unistd::Pid,
};
use tokio::net::TcpSocket;

use crate::common::{Site, succeeds, wait_until};

pub const PASSWORD: &str = "correct horse";

pub struct Station {
    pub site: Site,
    pub tls: String,
    pub tcp: String,
    daemon: Option<Child>,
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
            daemon: None,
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
        let mut command = self.site.command(&["serve", "--config", "atmiq.toml"]);
        command.env("ATMIQ_LOG", "debug").stdout(Stdio::piped());
        command.stderr(File::create(self.site.path("log")).unwrap());
        let output = self
            .daemon
            .insert(command.spawn().unwrap())
            .stdout
            .take()
            .unwrap();
        let line = BufReader::new(output).lines().next().map(Result::unwrap);
        assert_eq!(line.as_deref(), Some("atmiq ready"), "{}", self.log());
    }

    fn signal(&self, signal: Signal) -> Pid {
        let pid = Pid::from_raw(self.daemon.as_ref().unwrap().id() as i32);
        kill(pid, signal).unwrap();
        pid
    }

    pub fn stop(&mut self, signal: Signal) {
        self.signal(signal);
        self.daemon.take().unwrap().wait().unwrap();
    }

    pub fn pause(&self) {
        waitpid(self.signal(Signal::SIGSTOP), Some(WaitPidFlag::WUNTRACED)).unwrap();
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
        self.read("log")
    }

    #[track_caller]
    pub fn await_log(&self, words: &str) {
        wait_until(|| self.log().contains(words));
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

impl Drop for Station {
    fn drop(&mut self) {
        if self.daemon.is_some() {
            self.stop(Signal::SIGKILL);
            eprintln!("{}", self.log());
        }
    }
}
