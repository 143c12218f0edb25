//! Request and reply services, from both ends.

mod caller;
mod server;

pub use self::{
    caller::{Caller, Invocation},
    server::Server,
};
