//! Reading what a start needs, and bodies.

use std::sync::Arc;

use atmiq_engine::{Body, BodySource, Record};
use atmiq_proto::model::{self, Serial};

use super::{PostgresStore, Result};
use crate::{
    Store, StoreError,
    rows::{Row, Table, damaged, decode},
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

impl PostgresStore {
    /// One snapshot, so that a takeover in the meantime cannot look like damage.
    pub(super) fn read_records(
        &mut self,
        visit: &mut dyn FnMut(Record) -> model::Result<()>,
    ) -> Result<()> {
        (self.session).execute("BEGIN ISOLATION LEVEL REPEATABLE READ")?;
        for table in Table::LOADED {
            let order = table.key();
            self.session.execute(&format!(
                "DECLARE loading NO SCROLL CURSOR FOR SELECT * FROM {table} ORDER BY {order}"
            ))?;
            while let page = self.session.query_once(FETCH, &[])?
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
            self.session.execute("CLOSE loading")?;
        }
        self.session.execute("COMMIT")
    }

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
            None => self.fence().and(Err(damaged("it is missing"))),
        }
    }
}

impl BodySource for PostgresStore {
    fn body(&mut self, message: Serial) -> model::Result<Body> {
        let cached = self.bodies.get(message);
        let body = cached.map_or_else(|| self.read_body(message), Ok);
        body.map_err(|error| error.within("its body").for_client())
    }
}
