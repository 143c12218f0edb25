//! Readying a session, and making, recognising or upgrading the store's tables.

use atmiq_engine::{Change, config::StoreUrl};
use atmiq_proto::model::StoreId;

use super::{Result, pooler, session::Session};
use crate::{
    StoreError,
    rows::{self, Edit, FORMAT_VERSION, Row, can_read, new_meta, random},
};

const UPGRADE: &str = include_str!("upgrade.sql");

/// Overrides what a server, database or role may have set. Settings that this version of
/// PostgreSQL lacks are passed over. One that is right already is set too, or a reload of the
/// server's configuration could change it.
///
/// A queue's tables are empty one minute and huge the next, so plans must not follow statistics.
const SETTINGS: &str = "
    SELECT set_config(name, wanted, false) FROM pg_settings JOIN (VALUES
        ('default_transaction_read_only', 'on'),
        ('default_transaction_isolation', 'read committed'),
        ('client_min_messages', 'warning'),
        ('statement_timeout', '0'),
        ('lock_timeout', '0'),
        ('transaction_timeout', '0'),
        ('idle_session_timeout', '0'),
        ('idle_in_transaction_session_timeout', '10min'),
        ('tcp_keepalives_idle', '30'),
        ('enable_seqscan', 'off'),
        ('enable_bitmapscan', 'off'),
        ('plan_cache_mode', 'force_generic_plan'),
        ('max_parallel_workers_per_gather', '0'),
        ('jit', 'off')
    ) AS own (name, wanted) USING (name);
    SELECT set_config(name, CASE setting WHEN 'remote_apply' THEN setting ELSE 'on' END, false)
    FROM pg_settings WHERE name = 'synchronous_commit'";

pub(super) fn configure(session: &mut Session, url: &StoreUrl) -> Result<()> {
    pooler::refuse_shared(session, url)?;
    session.execute(&format!("SET search_path = \"{}\"; {SETTINGS}", url.schema))
}

fn setting(session: &mut Session, name: &str) -> Result<String> {
    let found = session.query("SELECT current_setting($1)", &[name.into()])?;
    Ok(only(&found)?.text(0)?.to_owned())
}

pub(super) fn only(rows: &[tokio_postgres::Row]) -> Result<&tokio_postgres::Row> {
    match rows {
        [row] => Ok(row),
        _ => Err(StoreError::Damaged(format!(
            "a table that has one row has {}",
            rows.len()
        ))),
    }
}

/// Refuses a server that would lose or spoil what it is given.
pub(super) fn vet_server(session: &mut Session) -> Result<()> {
    let problem = if setting(session, "fsync")? == "off" {
        "the server has fsync = off, so a power cut would lose commits"
    } else if !["UTF8", "SQL_ASCII"].contains(&&*setting(session, "server_encoding")?) {
        "the database cannot hold every name; make it with ENCODING 'UTF8'"
    } else {
        return Ok(());
    };
    Err(StoreError::Refused(problem.to_owned()))
}

pub(super) fn warn_of_risks(session: &mut Session, url: &StoreUrl) -> Result<()> {
    if setting(session, "full_page_writes")? == "off" {
        tracing::warn!("PostgreSQL has full_page_writes = off: a power cut may damage the store");
    }
    if setting(session, "autovacuum")? == "off" {
        tracing::warn!("PostgreSQL has autovacuum = off: the store will grow until it is vacuumed");
    }
    if url.hosts.len() > 1 && setting(session, "synchronous_standby_names")?.is_empty() {
        tracing::warn!(
            "PostgreSQL has no synchronous standby: promoting another server may lose commits"
        );
    }
    Ok(())
}

/// Says whether there is a store. Fails if the schema holds anything else.
pub(super) fn exists(session: &mut Session, url: &StoreUrl) -> Result<bool> {
    let sql = "SELECT count(*), count(*) FILTER (WHERE relname = 'atmiq_format')
        FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE nspname = $1::text";
    let counts = session.query(sql, &[url.schema.as_str().into()])?;
    let counts = only(&counts)?;
    match (counts.number::<i64>(0)?, counts.number::<i64>(1)?) {
        (0, _) => return Ok(false),
        (_, 0) => return Err(StoreError::ForeignSchema),
        _ => {}
    }
    version(session, url).map(|_| true)
}

/// Fails unless this release can serve it.
pub(super) fn version(session: &mut Session, url: &StoreUrl) -> Result<i64> {
    let sql = format!(
        "SELECT version::bigint FROM \"{}\".atmiq_format",
        url.schema
    );
    match only(&session.query_once(&sql, &[])?)?.number(0)? {
        format if can_read(format)? => Ok(format),
        _ => Err(StoreError::ForeignSchema),
    }
}

/// Makes the store unless another daemon just has. Says whether it did.
pub(super) fn create(session: &mut Session, url: &StoreUrl, seal: Option<&str>) -> Result<bool> {
    let schema = &url.schema;
    session.execute(&format!(
        "BEGIN READ WRITE; SELECT pg_advisory_xact_lock(hashtext('atmiq {schema}'))"
    ))?;
    if exists(session, url)? {
        return session.execute("ROLLBACK").map(|()| false);
    }
    // Even with IF NOT EXISTS, making a schema needs a right that its owner may lack.
    let sql = "SELECT 1 FROM pg_namespace WHERE nspname = $1::text";
    if session.query(sql, &[schema.as_str().into()])?.is_empty() {
        session.execute(&format!("CREATE SCHEMA \"{schema}\""))?;
    }
    session.execute(include_str!("schema.sql"))?;
    session.execute(&format!("INSERT INTO atmiq_format VALUES (1); {UPGRADE}"))?;
    rows::encode(&[Change::Meta(new_meta(StoreId(random()?)))], |edit| {
        if let Edit::Put(_, row) = edit {
            session.query("INSERT INTO meta VALUES ($1, $2, $3, $4)", row)?;
        }
        Ok(())
    })?;
    session.query("UPDATE holder SET seal = $1", &[seal.into()])?;
    session.execute("COMMIT")?;
    Ok(true)
}

/// Brings a store of format 1 up to date, as part of the open transaction.
pub(super) fn upgrade(session: &mut Session, url: &StoreUrl) -> Result<()> {
    // Standbys cannot even look while this lock is held, so a daemon that stalls loses it.
    session.execute(&format!(
        "SET LOCAL idle_in_transaction_session_timeout = {}; LOCK TABLE holder",
        url.lease.as_millis()
    ))?;
    if version(session, url)? == FORMAT_VERSION {
        return Ok(());
    }
    session.execute(UPGRADE).map_err(|cause| match cause {
        // Unlike an outage, this will not pass.
        StoreError::Refused(why) => StoreError::Unfit(format!(
            "it cannot be upgraded to format {FORMAT_VERSION}, which needs the role that owns its \
             tables: {why}"
        )),
        cause => cause,
    })
}
