//! Permissions for listings of the whole daemon.

#![deny(clippy::wildcard_enum_match_arm)]

use atmiq_proto::{model::Result, wire::OverviewRequest};

use crate::config::{Object, Permission, Rights};

pub fn check_overview_request(rights: &Rights, request: &OverviewRequest) -> Result<()> {
    match request {
        // These show only the names that the caller may use.
        OverviewRequest::Services { .. } | OverviewRequest::Topics { .. } => Ok(()),
        OverviewRequest::Summary
        | OverviewRequest::Clients { .. }
        | OverviewRequest::Subscriptions { .. } => {
            rights.check(Permission::Administer, Object::Daemon)
        }
    }
}
