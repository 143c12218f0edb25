//! Connection descriptors: the options that a client is opened with.

use std::sync::Mutex;

use atmiq_client::broker::lock;

use super::*;

#[derive(Clone, Copy)]
pub(super) struct Options {
    pub shares_state: bool,
    pub keeps_publisher_order: bool,
    pub reconnects: bool,
}

const DEFAULTS: Options = Options {
    shares_state: false,
    keeps_publisher_order: true,
    reconnects: false,
};

static DESCRIPTORS: Registry<Mutex<Options>> = Registry::new(Code::InvalidDescriptor);

pub(super) fn options(descriptor: BrokerConnectionDescriptor) -> Verdict<Options> {
    match descriptor.is_null() {
        true => Ok(DEFAULTS),
        false => change(descriptor, |options| *options),
    }
}

fn change<T>(
    descriptor: BrokerConnectionDescriptor,
    action: impl FnOnce(&mut Options) -> T,
) -> Verdict<T> {
    let options = DESCRIPTORS.get(descriptor)?;
    Ok(action(&mut lock(&options)))
}

calls!(
    /// It starts with state not shared, order by publisher, and no automatic reconnection.
    fn awNewBrokerConnectionDescriptor() -> BrokerConnectionDescriptor {
        Ok(DESCRIPTORS.insert(DEFAULTS.into()))
    }

    /// Gives NULL for a dead descriptor.
    fn awCopyDescriptor(descriptor: BrokerConnectionDescriptor) -> BrokerConnectionDescriptor {
        let options = change(descriptor, |options| *options)?;
        Ok(DESCRIPTORS.insert(options.into()))
    }

    /// Clients that were opened with it are not affected.
    fn awDeleteDescriptor(descriptor: BrokerConnectionDescriptor) {
        DESCRIPTORS.remove(descriptor).map(drop)
    }

    /// Lets other handles reconnect while this one is attached. Counts only at a client's creation.
    fn awSetDescriptorStateShare(descriptor: BrokerConnectionDescriptor, on: BrokerBoolean) {
        change(descriptor, |options| options.shares_state = on != 0)
    }

    /// Takes AW_SHARED_ORDER_NONE or AW_SHARED_ORDER_BY_PUBLISHER. Any other word keeps the order.
    fn awSetDescriptorSharedEventOrdering(
        descriptor: BrokerConnectionDescriptor,
        ordering: *const c_char,
    ) {
        let ordering = text(ordering)?;
        if ordering.is_empty() || !ordering.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Code::OutOfRange.because("an ordering is one printable word"));
        }
        change(descriptor, |options| {
            options.keeps_publisher_order = !ordering.eq_ignore_ascii_case(AW_SHARED_ORDER_NONE)
        })
    }

    /// Has no effect: each handle has a connection of its own.
    fn awSetDescriptorConnectionShare(descriptor: BrokerConnectionDescriptor, on: BrokerBoolean) {
        let _ = on;
        change(descriptor, |_| ())
    }

    /// Has the next call after a lost connection make it again. A call in flight is not repeated.
    fn awSetDescriptorAutomaticReconnect(
        descriptor: BrokerConnectionDescriptor,
        on: BrokerBoolean,
    ) {
        change(descriptor, |options| options.reconnects = on != 0)
    }
);
