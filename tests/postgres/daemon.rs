//! A daemon that may stand by, with a network of its own to the database.

use std::{fs, process::ExitStatus};

use atmiq::{Client, Credentials};
use nix::sys::signal::{Signal, kill};

pub use crate::common::queues::{drain, queue};
use crate::{
    common::{Site, succeeds, wait_until},
    postgres::{
        cluster::{Cluster, free_port},
        proxy::Network,
    },
};

pub struct Daemon {
    pub site: Site,
    pub network: Network,
    url: String,
}

impl Daemon {
    /// `settings` follow the store's line in its configuration.
    pub fn new(servers: &[&Cluster], options: &str, settings: &str) -> Self {
        let (site, network) = (Site::new(), Network::default());
        let host = |server: &&Cluster| format!("127.0.0.1:{}", network.route_to(server.port));
        let hosts: Vec<_> = servers.iter().map(host).collect();
        let url = format!("postgres://tester@{}/postgres?{options}", hosts.join(","));
        let config = format!("store = '{url}'\n{settings}");
        fs::write(site.path("atmiq.toml"), config).unwrap();
        Self { site, network, url }
    }

    /// One that serves, and one that stands by.
    pub fn pair(servers: &[&Cluster], options: &str, settings: &str) -> [Self; 2] {
        let [mut first, mut second] = [(); 2].map(|()| Self::new(servers, options, settings));
        first.serve();
        second.stand_by();
        [first, second]
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn serve(&mut self) {
        self.site.spawn("info");
        self.await_turn(1);
    }

    pub fn stand_by(&mut self) {
        self.site.spawn("info");
        self.await_log("standing by", 1);
    }

    /// How often it has said that it is ready.
    pub fn turns(&self) -> usize {
        self.site.daemon().turns()
    }

    #[track_caller]
    pub fn await_turn(&self, number: usize) {
        wait_until(|| self.turns() >= number);
    }

    pub fn log(&self) -> String {
        self.site.daemon().log()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str, times: usize) {
        wait_until(|| self.log().matches(text).count() >= times);
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.site.pid(), signal).unwrap();
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.site.stop(signal)
    }
}

/// A pair that listens for TLS, and a way to make clients that know both addresses.
pub fn network_pair(servers: &[&Cluster]) -> ([Daemon; 2], impl Fn() -> Client + use<>) {
    let authority = Site::new();
    succeeds(authority.run(&["cert", "tls", "--client", "load"], b""));
    let addresses = [(); 2].map(|()| format!("tls://127.0.0.1:{}", free_port()));
    let [mut first, mut second] = addresses.each_ref().map(|address| {
        let folder = authority.path("tls").display().to_string();
        let settings = format!(
            "[network]\nlisten = '{address}'\nclient_ca = '{folder}/ca.pem'\n\
             certificate = '{folder}/server.pem'\nkey = '{folder}/server.key'\n\
             [[allow]]\nwho = ['net:load']\nall = true"
        );
        Daemon::new(servers, "", &settings)
    });
    first.serve();
    second.stand_by();
    let connect = move || {
        let file = |name: &str| authority.path("tls").join(name);
        let credentials = Credentials::default().trusting(file("ca.pem"));
        let credentials = credentials.with_certificate(file("load.pem"), file("load.key"));
        Client::connect_as(Some(&addresses.join(",")), credentials).unwrap()
    };
    ([first, second], connect)
}

pub fn client_of(daemons: &[Daemon; 2]) -> Client {
    let addresses = daemons.each_ref().map(|daemon| daemon.site.address());
    Client::connect_to(&addresses.join(",")).unwrap()
}
