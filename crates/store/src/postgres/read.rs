//! Reading what a start needs, and bodies.

use std::sync::Arc;

use atmiq_engine::{
    Body, BodySource, Entry, LogSource, Mark, PageLimit, PassedOver, Record, RecordVersion, TopicId,
};
use atmiq_proto::model::{self, Serial, Timestamp};

use super::{PostgresStore, Result, cache::Bodies, session::Session, write};
use crate::{
    BodyReader, StoreError,
    rows::{Cell, Row, Table, damaged, decode},
    store::pass_on_log_reads,
};

const FETCH: &str = "FETCH 4096 FROM loading";

/// One body, and up to a mebibyte of those that follow it closely in its queue.
const BODIES: &str = "
    WITH near AS (
        SELECT serial, queue, size FROM message WHERE serial >= $1 ORDER BY serial LIMIT 8 * $2::bigint
    ), ahead AS (
        SELECT serial, sum(size) OVER (ORDER BY serial) AS total FROM near
        WHERE queue = (SELECT queue FROM near LIMIT 1) ORDER BY serial LIMIT $2::bigint
    )
    SELECT * FROM body
    WHERE serial = ANY(ARRAY(SELECT serial FROM ahead WHERE total <= 1048576) || $1::bigint)";

/// Beyond the timeout. No more than one largest message, and a few mebibytes, is asked for at once.
const SECONDS_TO_FETCH: usize = 30;

/// What is committed, as one session sees it.
pub(super) struct Tables<'a> {
    pub session: &'a mut Session,
    pub epoch: i64,
    pub bodies: &'a mut Bodies,
    pub passed_over: &'a mut Vec<PassedOver>,
}

impl PostgresStore {
    /// One snapshot, so that a takeover in the meantime cannot look like damage.
    pub(super) fn read_records(
        &mut self,
        visit: &mut dyn FnMut(Record) -> model::Result<()>,
    ) -> Result<()> {
        self.session()
            .execute("BEGIN ISOLATION LEVEL REPEATABLE READ")?;
        for table in Table::LOADED {
            let order = table.key();
            self.session().execute(&format!(
                "DECLARE loading NO SCROLL CURSOR FOR SELECT * FROM {table} ORDER BY {order}"
            ))?;
            while let page = self.session().query_once(FETCH, &[])?
                && !page.is_empty()
            {
                for row in &page {
                    let visited =
                        decode::loaded(table, row).and_then(|r| visit(r).map_err(damaged));
                    let place = || format!("the {table} table: row {}", row.key());
                    visited.map_err(|error| error.within(place()))?;
                }
                if (self.candidate.is_stopping)() {
                    return Err(StoreError::Stopped);
                }
            }
            self.session().execute("CLOSE loading")?;
        }
        self.session().execute("COMMIT")
    }
}

/// Its session is opened at the first need, and again after a failure.
pub(super) fn body_reader(open: impl Fn() -> Result<Session> + Send + 'static) -> BodyReader {
    let mut kept = None;
    Box::new(move |messages| {
        let serials: Vec<_> = messages.iter().map(|&serial| Cell::from(serial)).collect();
        let found = (kept.take().map_or_else(&open, Ok)).and_then(|mut session: Session| {
            let sql = "SELECT * FROM body WHERE serial = ANY($1)";
            let found = session.query_with(sql, &[serials], SECONDS_TO_FETCH)?;
            kept = Some(session);
            Ok(found)
        });
        (found
            .iter()
            .flatten()
            .filter_map(|row| decode::body(row).ok()))
        .collect()
    })
}

impl Tables<'_> {
    fn read_body(&mut self, serial: Serial) -> Result<Body> {
        let values = [serial.0.into(), self.bodies.next_window().into()];
        let found = match self.session.query(BODIES, &values) {
            // The damage may be a neighbour's.
            Err(StoreError::Damaged(_)) => {
                (self.session).query("SELECT * FROM body WHERE serial = $1", &values[..1])?
            }
            found => found?,
        };
        let mut wanted = None;
        for row in &found {
            match decode::body(row) {
                body if row.serial(0)? == serial => wanted = Some(body),
                Ok((other, body)) => self.bodies.keep(other, Arc::new(body), true),
                Err(_) => {}
            }
        }
        match wanted {
            Some(body) => body.map(|(_, body)| body),
            // A successor may have given it out.
            None => write::commit(self.session, self.epoch, &[]).and(Err(damaged("it is missing"))),
        }
    }
}

impl BodySource for Tables<'_> {
    fn body(&mut self, message: Serial) -> model::Result<Body> {
        let cached = self.bodies.get(message);
        let body = cached.map_or_else(|| self.read_body(message), Ok);
        body.map_err(|error| error.within("its body").for_client())
    }
}

impl BodySource for PostgresStore {
    fn body(&mut self, message: Serial) -> model::Result<Body> {
        (self.body_at_hand(message)).unwrap_or_else(|| self.read(|tables| tables.body(message)))
    }

    fn body_at_hand(&mut self, message: Serial) -> Option<model::Result<Body>> {
        self.bodies.get(message).map(Ok)
    }
}

impl LogSource for PostgresStore {
    pass_on_log_reads!(|store| store);

    fn take_passed_over(&mut self) -> Vec<PassedOver> {
        std::mem::take(&mut self.passed_over)
    }
}
