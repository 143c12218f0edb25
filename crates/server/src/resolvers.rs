//! Keeps one resolver process running for each resource and each node.

use std::{
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use atmiq_client::transport::Address;
use atmiq_engine::config::Config;
use atmiq_proto::model::Name;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// How long a clean stop waits for them. They are never killed: that makes some resources
/// run their own recovery.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

struct Resolver {
    name: Name,
    command: Command,
    process: Option<Child>,
    /// When it was started, or is to be.
    start_at: Instant,
    pause: Duration,
}

pub(super) struct Resolvers(Vec<Resolver>);

impl Resolvers {
    pub fn new(config: &Config, address: &Address) -> Self {
        let interval = format!("--interval={}ms", config.recovery_interval.as_millis());
        let format = format!("--log-format={:?}", config.log_format).to_lowercase();
        let resolvers = config.resolvers().map(|(name, environment)| {
            // This very program, even if an upgrade has replaced its file.
            let mut command = Command::new("/proc/self/exe");
            command
                .arg0("atmiq")
                .args(["resolve", &interval, &format, "--", name.as_str()])
                .envs(environment)
                .env("ATMIQ_ADDR", &address.path)
                .stdin(Stdio::null())
                .stdout(Stdio::null());
            Resolver {
                name: name.clone(),
                command,
                process: None,
                start_at: Instant::now(),
                pause: FIRST_PAUSE,
            }
        });
        Self(resolvers.collect())
    }

    /// How long until [`Resolvers::start_due`] has work.
    pub fn timeout(&self) -> Option<Duration> {
        let stopped = self.0.iter().filter(|resolver| resolver.process.is_none());
        let first = stopped.map(|resolver| resolver.start_at).min()?;
        Some(first.saturating_duration_since(Instant::now()))
    }

    pub fn start_due(&mut self) {
        for resolver in &mut self.0 {
            if resolver.process.is_some() || resolver.start_at > Instant::now() {
                continue;
            }
            match resolver.command.spawn() {
                Ok(process) => resolver.process = Some(process),
                Err(cause) => resolver.ended(&cause),
            }
        }
    }

    /// Notes which have ended. Call it on SIGCHLD.
    pub fn reap(&mut self) {
        for resolver in &mut self.0 {
            if let Some(Ok(Some(status))) = resolver.process.as_mut().map(Child::try_wait) {
                resolver.ended(&status);
            }
        }
    }

    /// They leave by themselves once their connections close.
    pub fn await_exit(self) {
        let deadline = Instant::now() + EXIT_TIMEOUT;
        for mut process in self.0.into_iter().filter_map(|resolver| resolver.process) {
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
