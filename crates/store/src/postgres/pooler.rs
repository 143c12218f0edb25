//! Tells a pooler that lends one backend to many clients, before anything is set in that backend.

use atmiq_engine::config::StoreUrl;

use super::{Result, schema::only, session::Session};
use crate::{StoreError, rows::Row};

/// Enough that one is likely to meet our pool, if a balancer spreads them over several.
const WITNESSES: usize = 20;

/// A backend that was started for us has had our name from its first moment.
const IS_DIRECT: &str = "
    SELECT count(*) FROM pg_settings WHERE name = 'application_name' AND starts_with(reset_val, $1)";

/// A pooler in session mode passes: each of its clients keeps a backend to itself.
///
/// None of these statements is named, begins a transaction or sets anything.
pub(super) fn refuse_shared(session: &mut Session, url: &StoreUrl) -> Result<()> {
    let name = session.name.clone();
    if only(&session.query_once(IS_DIRECT, &[&name])?)?.number::<i64>(0)? == 1 {
        return Ok(());
    }
    let own = backend(session)?;
    for _ in 0..WITNESSES {
        let mut witness = session.open_beside(url)?;
        if backend(&mut witness)? == own || backend(session)? != own {
            return Err(StoreError::Refused(
                "it is behind a pooler in transaction or statement mode, and a daemon needs \
                 sessions of its own; name PostgreSQL itself, or a pool with pool_mode = session"
                    .to_owned(),
            ));
        }
    }
    Ok(())
}

fn backend(session: &mut Session) -> Result<i64> {
    only(&session.query_once("SELECT pg_backend_pid()::bigint", &[])?)?.number(0)
}
