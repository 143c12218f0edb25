//! atmiq as a resource manager under another coordinator. Results are XA's codes.

use std::{
    ffi::{c_int, c_long},
    time::{Duration, Instant},
};

use atmiq_proto::{
    model::{Error, ErrorKind, Result, invalid},
    wire::BranchCall,
    xa::{Xid, abi::*},
};

use super::{Context, Host, ulog};
use crate::{Client, transport::fork::ForkSafe, xa::recover};

/// Those that one thread has opened. XA ties them to the thread, not to an XATMI context.
#[derive(Default)]
pub struct ResourceManagers(Vec<Opened>);

struct Opened {
    rmid: c_int,
    /// `None` for the daemon at `ATMIQ_ADDR`.
    address: Option<String>,
    client: Client,
    /// While a recovery scan is open, the last XID that it gave.
    scan: Option<Option<Xid>>,
}

fn parse_open_string(text: &str) -> Result<Option<String>> {
    match text.trim().split_once('=') {
        None if text.trim().is_empty() => Ok(None),
        Some((key, address)) if key.trim() == "addr" && !address.trim().is_empty() => {
            Ok(Some(address.trim().trim_matches('"').to_owned()))
        }
        _ => Err(invalid("the open string must be empty or addr=ADDRESS")),
    }
}

/// A coordinator logs only the code, and may try again and again.
fn report_failed_open(place: &str, cause: &Error) {
    const QUIET: Duration = Duration::from_secs(60);
    static LAST: ForkSafe<Option<(String, Instant)>> = ForkSafe::new(None);
    let text = format!("atmiq: xa_open failed {place}: {cause}");
    let is_new = LAST.with(|last| {
        last.take_if(|(last, when)| *last != text || when.elapsed() > QUIET);
        last.is_none() && last.replace((text.clone(), Instant::now())).is_none()
    });
    if is_new {
        ulog::report(&text);
    }
}

impl ResourceManagers {
    fn find(&mut self, rmid: c_int) -> Option<&mut Opened> {
        self.0.iter_mut().find(|rm| rm.rmid == rmid)
    }

    pub fn is_open(&self, rmid: c_int) -> bool {
        self.0.iter().any(|rm| rm.rmid == rmid)
    }

    /// Whether the thread is working in a branch.
    pub fn is_associated(&self) -> bool {
        self.0.iter().any(|rm| rm.client.in_transaction())
    }

    /// Makes a queue call with the client that it belongs to. If several could take it, as when a
    /// transaction includes two daemons, it goes to the first that has the space.
    pub fn route<T>(
        &mut self,
        context: &mut Context,
        call: impl FnMut(&mut Client) -> Result<T>,
    ) -> Result<T> {
        let own = &mut context.client;
        // Inside a transaction, no call may fall to a client that would commit it alone.
        let in_transaction = own.in_transaction() || self.is_associated();
        let uses_own = context.is_open || self.0.is_empty() || own.in_transaction();
        let others = self.0.iter_mut().map(|rm| &mut rm.client);
        let mut results = (uses_own.then_some(own).into_iter().chain(others))
            .filter(|client| client.in_transaction() == in_transaction)
            .map(call);
        let is_elsewhere =
            |result: &Result<T>| matches!(result, Err(e) if e.kind() == ErrorKind::UnknownSpace);
        match results.next().expect("one is as `in_transaction` says") {
            first if is_elsewhere(&first) => results.find(|r| !is_elsewhere(r)).unwrap_or(first),
            first => first,
        }
    }

    /// A failure comes with its cause, if the code does not say it all.
    pub fn open(
        &mut self,
        host: &'static Host,
        text: &str,
        rmid: c_int,
        flags: c_long,
    ) -> (c_int, Option<Error>) {
        let address = match parse_open_string(text) {
            Ok(address) => address,
            Err(cause) => {
                report_failed_open(&format!("with the open string {text:?}"), &cause);
                return (XAER_INVAL, Some(cause));
            }
        };
        let mut fresh = None;
        let client = match self.find(rmid) {
            _ if flags != TMNOFLAGS => return (XAER_INVAL, None),
            Some(rm) if rm.address != address => return (XAER_INVAL, None),
            Some(rm) => &mut rm.client,
            None => fresh.insert(host.client(address.as_deref())),
        };
        if let Err(cause) = client.session().attach() {
            let tried = address.or_else(|| std::env::var("ATMIQ_ADDR").ok());
            let tried = tried.as_deref().unwrap_or("the default address");
            report_failed_open(&format!("at {tried}"), &cause);
            return (XAER_RMERR, Some(cause));
        }
        self.0.extend(fresh.map(|client| Opened {
            rmid,
            address,
            client,
            scan: None,
        }));
        (XA_OK, None)
    }

    pub fn close(&mut self, rmid: c_int, flags: c_long) -> c_int {
        if flags != TMNOFLAGS {
            return XAER_INVAL;
        }
        (self.0).retain(|rm| rm.rmid != rmid || rm.client.in_transaction());
        if self.is_open(rmid) {
            XAER_PROTO
        } else {
            XA_OK
        }
    }

    /// `None` stands for an XID or flags that are not valid.
    pub fn branch_call(&mut self, rmid: c_int, call: Option<(Xid, BranchCall)>) -> c_int {
        match (self.find(rmid), call) {
            (Some(rm), Some((xid, call))) => rm.client.coordinator().branch_call(&xid, call).0,
            (Some(_), None) => XAER_INVAL,
            (None, _) => XAER_PROTO,
        }
    }

    /// The next page of a scan. `count` is `None` if it is not valid.
    pub fn recover(
        &mut self,
        rmid: c_int,
        count: Option<usize>,
        flags: c_long,
    ) -> std::result::Result<Vec<Xid>, c_int> {
        let rm = self.find(rmid).ok_or(XAER_PROTO)?;
        let cursor = match flags & !TMENDRSCAN {
            TMSTARTRSCAN => Some(None),
            TMNOFLAGS => rm.scan.clone(),
            _ => None,
        };
        let (count, after) = count.zip(cursor).ok_or(XAER_INVAL)?;
        let found = recover(rm.client.session(), after.clone(), count).map_err(|_| XAER_RMFAIL)?;
        rm.scan = (flags & TMENDRSCAN == 0).then(|| found.last().cloned().or(after));
        Ok(found)
    }
}
