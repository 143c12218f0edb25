//! Reading every row for a backup, in a session of its own.

use std::{rc::Rc, time::Duration};

use atmiq_engine::config::StoreUrl;

use super::{
    Result,
    schema::{self, FORMAT_VERSION},
    session::{BYTES_PER_SECOND, Session},
};
use crate::{
    backup::{Sink, TABLES},
    rows::Row,
};

/// Unlike the names of a daemon's other sessions, which a standby takes for signs of life.
const SESSION_NAME: &str = "atmiq-backup";

const BYTES_PER_FETCH: usize = 1 << 20;
const ROW_OVERHEAD: usize = 256;

/// A table's order, and the size of a row. Asking for a length does not read the value.
fn shape(table: &str) -> (&'static str, &'static str) {
    match table {
        "body" => ("serial", "octet_length(data) + octet_length(annex)"),
        "log" => (
            "serial",
            "octet_length(data) + coalesce(octet_length(previous), 0)",
        ),
        "record" => ("serial", "octet_length(data)"),
        "message" => ("serial", "coalesce(octet_length(history), 0)"),
        "branch" | "decision" => ("serial", "octet_length(record)"),
        "state" => ("key", "octet_length(record)"),
        _ => ("1", "0"),
    }
}

/// It writes nothing, and takes no lock that a batch or a takeover would wait for.
pub(super) fn read(url: &StoreUrl, sink: &mut Sink) -> Result<()> {
    let export = sink.export();
    let mut session = Session::open(url, SESSION_NAME, Rc::new(move |_| export.check()))?;
    schema::configure(&mut session, url)?;
    // The first query fixes the snapshot.
    session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT FROM meta")?;
    sink.begin(FORMAT_VERSION, None)?;
    for (table, name) in TABLES.into_iter().enumerate() {
        // A fetch is counted in rows, so one cursor goes ahead to see how many fit.
        let (order, size) = shape(name);
        session.execute(&format!(
            "DECLARE sizes NO SCROLL CURSOR FOR SELECT ({size})::bigint FROM {name} ORDER BY {order};
             DECLARE contents NO SCROLL CURSOR FOR SELECT * FROM {name} ORDER BY {order}"
        ))?;
        while let sizes = session.query_once("FETCH 4096 FROM sizes")?
            && !sizes.is_empty()
        {
            let (mut count, mut bytes) = (0, 0);
            for (place, size) in sizes.iter().enumerate() {
                (count, bytes) = (count + 1, bytes + size.number::<usize>(0)? + ROW_OVERHEAD);
                if bytes < BYTES_PER_FETCH && place + 1 < sizes.len() {
                    continue;
                }
                let seconds = (bytes / BYTES_PER_SECOND) as u64;
                session.timeout = url.timeout + Duration::from_secs(seconds);
                for row in session.query_once(&format!("FETCH {count} FROM contents"))? {
                    sink.row(table, &row, row.len())?;
                }
                (count, bytes) = (0, 0);
            }
        }
        session.execute("CLOSE ALL")?;
    }
    session.execute("COMMIT")
}
