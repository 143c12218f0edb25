//! What the daemon tells systemd. With no `NOTIFY_SOCKET`, nothing is sent.

use atmiq_client::transport::Address;
use atmiq_store::Wait;
use sd_notify::NotifyState;

pub(super) fn opening() {
    tell(&[NotifyState::Status("Opening the store")]);
}

pub(super) fn serving(address: &Address) {
    ready(&format!("Serving at {address}"));
}

/// A wait for a shared store has no end in sight, so it counts as having started. Otherwise
/// starting a standby would hang, and the boot with it.
pub(super) fn waiting(wait: Wait) {
    ready(&match wait {
        Wait::ForHolder(label) => format!("Standing by for {label}"),
        Wait::ForDatabase(cause) => format!("Waiting for the database: {cause}"),
    });
}

fn ready(status: &str) {
    // A line break would start another field.
    let status = status.replace(char::is_control, " ");
    tell(&[NotifyState::Ready, NotifyState::Status(&status)]);
}

fn tell(states: &[NotifyState]) {
    if let Err(cause) = sd_notify::notify(states) {
        tracing::warn!("cannot tell the service manager at NOTIFY_SOCKET: {cause}");
    }
}
