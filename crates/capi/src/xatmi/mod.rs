//! XATMI. Constants, layouts and the symbols behind macros equal Enduro/X 8's.

mod buffers;
mod call_info;
mod calls;
mod client_id;
mod constants;
mod contexts;
mod control;
mod errors;
mod events;
mod levels;
mod log;
mod prelude;
mod queues;
mod server;
mod timeouts;
mod transactions;
mod tuxedo;
mod tx;
mod types;

use atmiq_proto::model::Dialect;

/// For the calls that have one symbol in both dialects.
fn dialect_of_program() -> Dialect {
    unsafe extern "C" {
        safe fn atmiq_private_has_tuxedo_sources() -> bool;
    }
    match atmiq_private_has_tuxedo_sources() {
        true => Dialect::Tuxedo,
        false => Dialect::Endurox,
    }
}
