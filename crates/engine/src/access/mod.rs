//! Access control: whether a caller has the rights that its request says it needs.
//!
//! None of it runs for the daemon's own user.

mod listings;
mod queues;
mod requests;
mod transactions;

pub use self::requests::check_right;
pub(crate) use self::{
    listings::{visible_branches, visible_queues},
    queues::check_enqueue,
};
