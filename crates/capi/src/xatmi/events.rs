//! Events. Each is a topic, and each subscription a durable one that the daemon serves.

use atmiq_client::xatmi::feed;
use atmiq_proto::model::{FeedTarget, Name, NewMessage, Publication, QueuePath, Space};

use super::{buffers::Buffer, errors::set_urcode, prelude::*, timeouts};
use crate::{participant, ubf::id_of};

const WAIT_FLAGS: c_long = TPNOBLOCK | TPNOTIME | TPSIGRSTRT;

/// Where a subscription's events go.
#[repr(C)]
pub struct tpevctl_t {
    /// TPEVSERVICE or TPEVQUEUE, and perhaps TPEVPERSIST and TPEVTRAN.
    pub flags: c_long,
    /// The service, or the queue space.
    pub name1: [c_char; 31],
    /// The queue.
    pub name2: [c_char; 31],
}
pub type TPEVCTL = tpevctl_t;

/// `options` gives what each queued event is enqueued with.
pub(super) fn target(
    flags: c_long,
    names: [&[c_char]; 2],
    options: impl FnOnce() -> Result<NewMessage>,
) -> Result<FeedTarget> {
    pointer::check_flags(flags, TPEVSERVICE | TPEVQUEUE | TPEVTRAN | TPEVPERSIST)?;
    let first = pointer::field_text(names[0], "ctl->name1")?;
    match flags & (TPEVSERVICE | TPEVQUEUE) {
        TPEVSERVICE => Ok(FeedTarget::Service {
            name: Name::for_service(first)?,
            persists: flags & TPEVPERSIST != 0,
        }),
        TPEVQUEUE => {
            let queue = pointer::field_text(names[1], "ctl->name2")?.parse()?;
            let path = QueuePath {
                space: Space::Named(first.parse()?),
                queue,
            };
            Ok(FeedTarget::Queue(path, Box::new(options()?)))
        }
        _ => Err(invalid(
            "ctl->flags must have one of TPEVSERVICE and TPEVQUEUE",
        )),
    }
}

pub(super) unsafe fn subscribe(
    eventexpr: *const c_char,
    filter: *const c_char,
    target: FeedTarget,
    dialect: Dialect,
    flags: c_long,
) -> TpResult<c_long> {
    pointer::check_flags(flags, WAIT_FLAGS)?;
    // SAFETY: by the contract in `pointer`.
    let pattern = unsafe { pointer::text(eventexpr, "eventexpr") }?;
    // SAFETY: as above.
    let filter = unsafe { pointer::optional_text(filter, "filter") }?;
    let feed = feed(pattern, filter, target, dialect, &id_of)?;
    Ok(with_context(|context| context.subscribe(feed))?)
}

exports! {
    /// Publishes `data`, which may be NULL, to the topic `eventname`. In a transaction it is
    /// published at commit. Gives the number of subscriptions that it is for, also in tpurcode.
    /// Unless that topic is configured, it is kept only while a subscription needs it.
    fn tppost(eventname: *const c_char, data: *const c_char, len: c_long, flags: c_long) -> c_int =
        export(-1, || {
            pointer::check_flags(flags, WAIT_FLAGS | TPNOTRAN | TPNOREPLY | TPNOABORT)?;
            let topic = pointer::text(eventname, "eventname")?.parse()?;
            let content = Buffer::find(data, "data")?.content(len)?;
            let event = Publication {
                headers: content.headers,
                ..Publication::new(topic, content.buffer_type, content.data)
            };
            let count = with_context(|context| {
                let options = timeouts::call_options(context, flags)?;
                participant::route(context, |client| {
                    client.coordinator().publish(event.clone(), true, options)
                })
            })?;
            set_urcode(count);
            Ok(count as c_int)
        });

    /// Sends each event whose name has a match for the regular expression `eventexpr` to a service
    /// or a queue. `filter` is NULL, a boolean expression for UBF, or a regular expression for
    /// text. Gives a handle; the same subscription again gives the same one.
    fn tpsubscribe(
        eventexpr: *const c_char, filter: *const c_char, ctl: *mut TPEVCTL, flags: c_long,
    ) -> c_long = export(-1, || {
        let ctl = pointer::required(ctl, "ctl")?;
        let target = target(ctl.flags, [&ctl.name1, &ctl.name2], || {
            Ok(NewMessage::default())
        })?;
        subscribe(eventexpr, filter, target, Dialect::Endurox, flags)
    });

    /// Ends a subscription, or with -1 all that this process made.
    /// Gives how many, also in tpurcode.
    fn tpunsubscribe(subscription: c_long, flags: c_long) -> c_int = export(-1, || {
        pointer::check_flags(flags, WAIT_FLAGS)?;
        let chosen = Some(subscription).filter(|&handle| handle != -1);
        let count = with_context(|context| context.unsubscribe(chosen))?;
        set_urcode(count.into());
        Ok(count)
    });
}
