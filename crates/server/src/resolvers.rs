//! Keeps one resolver process running for each resource and each node.

use std::{
    collections::BTreeMap,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use atmiq_client::transport::Address;
use atmiq_engine::config::{Config, LogFormat};
use atmiq_proto::model::Name;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// How long a clean stop waits for them. They are never killed: that makes some resources
/// run their own recovery.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

struct Resolver {
    name: Name,
    environment: BTreeMap<String, String>,
    process: Option<Child>,
    /// When it was started, or is to be.
    start_at: Instant,
    pause: Duration,
}

pub(super) struct Resolvers {
    all: Vec<Resolver>,
    address: Address,
    interval: Duration,
    log_format: LogFormat,
}

impl Resolvers {
    pub fn new(config: &Config, address: &Address) -> Self {
        let resolver = |(name, environment): (&Name, &BTreeMap<String, String>)| Resolver {
            name: name.clone(),
            environment: environment.clone(),
            process: None,
            start_at: Instant::now(),
            pause: FIRST_PAUSE,
        };
        Self {
            all: config.resolvers().map(resolver).collect(),
            address: address.clone(),
            interval: config.recovery_interval,
            log_format: config.log_format,
        }
    }

    /// How long until [`Resolvers::start_due`] has work.
    pub fn timeout(&self) -> Option<Duration> {
        let stopped = self
            .all
            .iter()
            .filter(|resolver| resolver.process.is_none());
        stopped
            .map(|r| r.start_at.saturating_duration_since(Instant::now()))
            .min()
    }

    pub fn start_due(&mut self) {
        for resolver in &mut self.all {
            if resolver.process.is_some() || resolver.start_at > Instant::now() {
                continue;
            }
            // This very program, even if an upgrade has replaced its file.
            let started = Command::new("/proc/self/exe")
                .arg0("atmiq")
                .args([
                    "resolve",
                    &format!("--interval={}ms", self.interval.as_millis()),
                    &format!("--log-format={:?}", self.log_format).to_lowercase(),
                    "--",
                ])
                .arg(resolver.name.as_str())
                .envs(&resolver.environment)
                .env("ATMIQ_ADDR", &self.address.path)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .spawn();
            match started {
                Ok(process) => resolver.process = Some(process),
                Err(cause) => resolver.ended(&cause),
            }
        }
    }

    /// Notes which have ended. Call it on SIGCHLD.
    pub fn reap(&mut self) {
        for resolver in &mut self.all {
            if let Some(Ok(Some(status))) = resolver.process.as_mut().map(Child::try_wait) {
                resolver.ended(&status);
            }
        }
    }

    /// They leave by themselves once their connections close.
    pub fn await_exit(self) {
        let deadline = Instant::now() + EXIT_TIMEOUT;
        for mut process in self.all.into_iter().filter_map(|resolver| resolver.process) {
            while matches!(process.try_wait(), Ok(None)) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(2));
            }
        }
    }
}

impl Resolver {
    fn ended(&mut self, cause: &dyn std::fmt::Display) {
        if self.start_at.elapsed() > LONGEST_PAUSE {
            self.pause = FIRST_PAUSE;
        }
        let (resource, pause) = (self.name.as_str(), self.pause);
        tracing::warn!(
            resource,
            "its resolver ended ({cause}) and will restart in {pause:?}"
        );
        (self.process, self.start_at) = (None, Instant::now() + pause);
        self.pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
