//! What a resource manager with TMREGISTER calls when it has work.

use std::ffi::{c_int, c_long};

use atmiq_client::Client;
use atmiq_proto::{
    model::Error,
    xa::{Xid, abi::*},
};

use super::{boundary::shield, context::with_context};

fn with_client(flags: c_long, action: impl FnOnce(&mut Client) -> c_int) -> c_int {
    if flags != TMNOFLAGS {
        return TMER_INVAL;
    }
    let result = shield(|| with_context(|context| Ok::<_, Error>(action(&mut context.client))));
    result.unwrap_or(TMER_PROTO)
}

exports! {
    /// Stores the branch to work in, or the null XID outside a transaction.
    /// Gives TM_OK, TM_JOIN, TM_RESUME or a TMER code.
    fn ax_reg(rmid: c_int, xid: *mut XID, flags: c_long) -> c_int = {
        if xid.is_null() {
            return TMER_INVAL;
        }
        with_client(flags, |client| {
            let (code, branch) = client.coordinator().register(rmid);
            // SAFETY: not null, and writable by the contract in `pointer`.
            xid.write(branch.map_or(Xid::NULL, |branch| branch.to_c()));
            code
        })
    };

    /// Ends work that was registered outside a transaction.
    fn ax_unreg(rmid: c_int, flags: c_long) -> c_int =
        with_client(flags, |client| client.coordinator().unregister(rmid));
}
