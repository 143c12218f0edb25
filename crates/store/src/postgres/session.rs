//! A blocking connection on which every wait has an end.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::{Arc, atomic::Ordering::SeqCst},
    task::Poll,
    time::Duration,
};

use atmiq_engine::config::{StoreHost, StoreUrl};
use foldhash::HashMap;
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{
    Row, Statement,
    types::{ToSql, Type},
};

use super::{
    Result, cell,
    connect::{self, Link},
};
use crate::{StoreError, rows::Cell};

/// Waits are counted in slices, so that time for which this process is paused does not count.
const SLICE: Duration = Duration::from_millis(50);

/// Beyond its `timeout`, a request gets a second for each of these.
pub(super) const BYTES_PER_SECOND: usize = 1 << 20;
pub(super) const ROWS_PER_SECOND: usize = 2000;

/// Is asked during a wait, with its length so far. An error ends the wait.
pub(super) type Interrupt = Arc<dyn Fn(Duration) -> Result<()> + Send + Sync>;

/// A statement with an array for each parameter.
pub(super) struct Step<'a> {
    pub sql: &'static str,
    pub columns: Vec<Vec<Cell<'a>>>,
}

struct Waiter {
    runtime: Option<Runtime>,
    interrupt: Interrupt,
}

impl Waiter {
    fn wait<T>(&self, timeout: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        let runtime = self.runtime.as_ref().expect("only a drop takes it");
        runtime.block_on(async {
            let (mut work, mut waited) = (pin!(work), Duration::ZERO);
            while waited < timeout {
                if let Ok(result) = tokio::time::timeout(SLICE, &mut work).await {
                    return result;
                }
                waited += SLICE;
                (self.interrupt)(waited)?;
            }
            Err(StoreError::Silent(timeout))
        })
    }
}

impl Drop for Waiter {
    /// A plain drop would wait for a name lookup that hangs.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

pub(super) struct Session {
    /// How its name in the database begins.
    pub name: String,
    link: Link,
    statements: HashMap<String, Statement>,
    waiter: Waiter,
    pub timeout: Duration,
    /// After a failure nobody knows what state the connection is in.
    failure: Option<String>,
}

impl Session {
    pub fn open(url: &StoreUrl, name: &str, interrupt: Interrupt) -> Result<Self> {
        let waiter = Waiter {
            runtime: Some(Builder::new_current_thread().enable_all().build()?),
            interrupt,
        };
        let link = waiter.wait(connect::timeout(url), connect::to_primary(url, name))?;
        Ok(Self {
            name: name.to_owned(),
            link,
            statements: HashMap::default(),
            waiter,
            timeout: url.timeout,
            failure: None,
        })
    }

    /// Another, to the same host.
    pub fn open_beside(&self, url: &StoreUrl) -> Result<Self> {
        let url = StoreUrl {
            hosts: vec![self.link.host.clone()],
            ..url.clone()
        };
        Self::open(&url, "atmiq-probe", Arc::clone(&self.waiter.interrupt))
    }

    pub fn host(&self) -> &StoreHost {
        &self.link.host
    }

    pub fn set_interrupt(&mut self, interrupt: Interrupt) {
        self.waiter.interrupt = interrupt;
    }

    pub fn check(&self) -> Result<()> {
        match &self.failure {
            Some(cause) => Err(StoreError::Unreachable(cause.clone())),
            None => Ok(()),
        }
    }

    /// Notices a connection that the server has closed, and sends nothing.
    pub fn check_idle(&mut self) -> Result<()> {
        self.run(0, async |link| {
            for _ in 0..2 {
                tokio::task::yield_now().await;
            }
            match link.client.is_closed() {
                true => Err(StoreError::Unreachable("connection closed".to_owned())),
                false => Ok(()),
            }
        })
    }

    fn run<T>(&mut self, seconds: usize, work: impl AsyncFnOnce(&Link) -> Result<T>) -> Result<T> {
        self.check()?;
        let timeout = self.timeout + Duration::from_secs(seconds as u64);
        let mut result = self.waiter.wait(timeout, work(&self.link));
        if self.link.is_unreplicated.load(SeqCst) {
            result = Err(StoreError::Unreachable(
                "the wait for the synchronous standby was cancelled".to_owned(),
            ));
        }
        match &result {
            Ok(_) | Err(StoreError::Damaged(_) | StoreError::Busy) => {}
            Err(cause) => self.failure = Some(cause.to_string()),
        }
        result
    }

    fn prepare(&mut self, sql: &str) -> Result<Statement> {
        if !self.statements.contains_key(sql) {
            let statement = self.run(0, async |link| Ok(link.client.prepare(sql).await?))?;
            self.statements.insert(sql.to_owned(), statement);
        }
        Ok(self.statements[sql].clone())
    }

    pub fn execute(&mut self, script: &str) -> Result<()> {
        self.run(0, async |link| {
            Ok(link.client.batch_execute(script).await?)
        })
    }

    pub fn query(&mut self, sql: &str, values: &[Cell]) -> Result<Vec<Row>> {
        self.query_with(sql, values, 0)
    }

    /// It is given `seconds` more than the timeout.
    pub fn query_with<T: ToSql + Sync>(
        &mut self,
        sql: &str,
        values: &[T],
        seconds: usize,
    ) -> Result<Vec<Row>> {
        let (statement, values) = (self.prepare(sql)?, parameters(values));
        self.run(seconds, async |link| {
            Ok(link.client.query(&statement, &values).await?)
        })
    }

    /// It leaves no prepared statement behind, so its columns may vary.
    pub fn query_once(&mut self, sql: &str, texts: &[&str]) -> Result<Vec<Row>> {
        let values = parameters(texts).into_iter();
        let values: Vec<_> = values.map(|value| (value, Type::TEXT)).collect();
        self.run(0, async |link| {
            Ok(link.client.query_typed(sql, &values).await?)
        })
    }

    /// Sends a whole transaction before it reads any reply: one round trip.
    ///
    /// Should `BEGIN` itself fail, the steps fail too, as the session is read-only by default.
    pub fn transact(&mut self, epoch: i64, steps: &[Step], seconds: usize) -> Result<()> {
        let mut prepared = Vec::new();
        for step in steps {
            prepared.push((self.prepare(step.sql)?, parameters(&step.columns)));
        }
        let columns = steps.iter().flat_map(|step| &step.columns);
        let bytes: usize = columns.flatten().map(cell::size).sum();
        let begin = format!("BEGIN READ WRITE; SELECT fence({epoch})");
        self.run(seconds + bytes / BYTES_PER_SECOND, async |link| {
            let client = &link.client;
            let mut requests: Vec<Request> = vec![Box::pin(client.batch_execute(&begin))];
            for (statement, values) in &prepared {
                requests.push(Box::pin(async move {
                    client.execute(statement, values).await.map(drop)
                }));
            }
            requests.push(Box::pin(client.batch_execute("COMMIT")));
            Ok(pipeline(requests).await?)
        })
    }
}

type Reply = std::result::Result<(), tokio_postgres::Error>;
type Request<'a> = Pin<Box<dyn Future<Output = Reply> + 'a>>;

/// A request is sent at its first poll. One that cannot be sent keeps the rest back, `COMMIT`
/// among them.
async fn pipeline(requests: Vec<Request<'_>>) -> Reply {
    let mut sent = Vec::new();
    for mut request in requests {
        let first = poll_fn(|context| Poll::Ready(request.as_mut().poll(context))).await;
        match first {
            Poll::Ready(reply) => reply?,
            Poll::Pending => sent.push(request),
        }
    }
    for request in sent {
        request.await?;
    }
    Ok(())
}

fn parameters<T: ToSql + Sync>(values: &[T]) -> Vec<&(dyn ToSql + Sync)> {
    values.iter().map(|value| value as _).collect()
}
