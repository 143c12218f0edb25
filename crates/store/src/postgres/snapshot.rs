//! Reading every row for a backup, in a session of its own.

use std::{sync::Arc, time::Duration};

use atmiq_engine::config::StoreUrl;

use super::{
    Result, schema,
    session::{BYTES_PER_SECOND, Session},
};
use crate::{
    backup::Sink,
    rows::{FORMAT_VERSION, Row, Table},
};

/// Unlike the names of a daemon's other sessions, which a standby takes for signs of life.
const SESSION_NAME: &str = "atmiq-backup";

const BYTES_PER_FETCH: usize = 1 << 20;
const ROW_OVERHEAD: usize = 256;

/// Asking for a length does not read the value.
fn size_of_row(table: Table) -> &'static str {
    match table {
        Table::Body => "octet_length(type) + octet_length(data) + octet_length(annex)",
        Table::Log => {
            "octet_length(type) + octet_length(data) + coalesce(octet_length(previous_type) + octet_length(previous), 0)"
        }
        Table::Record => "octet_length(type) + octet_length(data)",
        Table::Message => "coalesce(octet_length(place), 0) + coalesce(octet_length(history), 0)",
        Table::Branch | Table::Decision | Table::State => "octet_length(record)",
        Table::Meta | Table::Space | Table::Queue | Table::Outcome => "0",
    }
}

/// It writes nothing, and takes no lock that a batch or a takeover would wait for.
pub(super) fn read(url: &StoreUrl, sink: &mut Sink) -> Result<()> {
    let export = Arc::clone(&sink.export);
    let mut session = Session::open(url, SESSION_NAME, Arc::new(move |_| export.check()))?;
    schema::configure(&mut session, url)?;
    // The first query fixes the snapshot.
    session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT FROM meta")?;
    sink.begin(FORMAT_VERSION, None)?;
    for table in Table::ALL {
        // A fetch is counted in rows, so one cursor goes ahead to see how many fit.
        let (order, size) = (table.key(), size_of_row(table));
        session.execute(&format!(
            "DECLARE sizes NO SCROLL CURSOR FOR SELECT ({size})::bigint FROM {table} ORDER BY {order};
             DECLARE contents NO SCROLL CURSOR FOR SELECT * FROM {table} ORDER BY {order}"
        ))?;
        while let sizes = session.query_once("FETCH 4096 FROM sizes", &[])?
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
                for row in session.query_once(&format!("FETCH {count} FROM contents"), &[])? {
                    sink.row(table, &row, row.len())?;
                }
                (count, bytes) = (0, 0);
            }
        }
        session.execute("CLOSE ALL")?;
    }
    session.execute("COMMIT")
}
