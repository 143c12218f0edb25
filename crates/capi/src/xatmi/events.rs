//! Events. Each is a topic, and each subscription a durable one that the daemon serves.

use std::{
    collections::BTreeSet,
    ffi::{c_char, c_int, c_long},
};

use atmiq_client::transport::fork::ForkSafe;
use atmiq_proto::{
    format::expression::{posix, ubf},
    model::{Dialect, Filter, Name, NewMessage, Publication, QueuePath, Result, Space, Topics},
    wire::{Feed, FeedTarget},
};

use super::{
    buffers::Buffer,
    constants::*,
    errors::{TpResult, export, set_urcode},
    timeouts,
};
use crate::{
    context::with_context,
    notices::Difference,
    participant,
    pointer::{self, invalid},
    ubf::id_of,
};

const MAX_EXPRESSION_LEN: usize = 255;
const WAIT_FLAGS: c_long = TPNOBLOCK | TPNOTIME | TPSIGRSTRT;

/// The handles that this process was given, each with its pid, since a child inherits the set.
static HANDLES: ForkSafe<BTreeSet<(u32, c_long)>> = ForkSafe::new(BTreeSet::new());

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

/// Patterns have the syntax of filters, and programs wrote them as POSIX's.
fn check_pattern(pattern: &str) -> Result<()> {
    if let Some(part) = posix::ambiguous_part(pattern) {
        return Err(invalid(format!(
            "within brackets, {part} would not mean what it does in a POSIX pattern; \
             write the character alone, or by its code, as in \\x2d"
        )));
    }
    if posix::translate(pattern.as_bytes()).is_err() {
        Difference::PatternSyntax.note();
    }
    if posix::depends_on_unit(pattern) {
        Difference::PatternUnit.note();
    }
    Ok(())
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
    let read = |text, argument| match unsafe { pointer::text(text, argument) }? {
        text if text.len() <= MAX_EXPRESSION_LEN => Ok(text.to_owned()),
        _ => Err(invalid(format!(
            "{argument} is longer than {MAX_EXPRESSION_LEN} bytes"
        ))),
    };
    let pattern = read(eventexpr, "eventexpr")?;
    if pattern.is_empty() {
        return Err(invalid("eventexpr is empty").into());
    }
    let filter = (!filter.is_null())
        .then(|| read(filter, "filter"))
        .transpose()?;
    let filter = filter.filter(|text| !text.is_empty());
    let rules = dialect.rules();
    check_pattern(&pattern)?;
    // A UBF expression's own patterns are read as POSIX's.
    let is_for_text = |text: &&str| ubf::parse(text.as_bytes(), &id_of, rules).is_err();
    if let Some(text) = filter.as_deref().filter(is_for_text) {
        check_pattern(text)?;
    }
    if matches!(target, FeedTarget::Queue(..)) && rules.ignores_queue_options {
        Difference::QueuedEvents.note();
    }
    let feed = Feed {
        topics: Topics::Matching(if rules.event_match_is_anchored {
            format!("^(?:{pattern})$")
        } else {
            pattern
        }),
        filter: filter.map(|text| Filter {
            is_for_events: true,
            dialect: Some(dialect),
            ..text.as_str().into()
        }),
        target,
    };
    let handle = with_context(|context| timeouts::client(context)?.publisher().add_feed(feed))?;
    HANDLES.with(|handles| handles.insert((std::process::id(), handle)));
    Ok(handle)
}

/// Publishes `data`, which may be NULL, to the topic `eventname`. In a transaction it is
/// published at commit. Gives the number of subscriptions that it is for, also in tpurcode.
/// Unless that topic is configured, it is kept only while a subscription needs it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tppost(
    eventname: *const c_char,
    data: *const c_char,
    len: c_long,
    flags: c_long,
) -> c_int {
    export(-1, || {
        pointer::check_flags(flags, WAIT_FLAGS | TPNOTRAN | TPNOREPLY | TPNOABORT)?;
        // SAFETY: by the contract in `pointer`.
        let topic = unsafe { pointer::text(eventname, "eventname") }?.parse()?;
        let content = Buffer::find(data, "data")?.content(len)?;
        let publication = Publication::new(topic, content.buffer_type, content.data);
        let count = with_context(|context| {
            let options = timeouts::call_options(context, flags)?;
            let post = |client: &mut atmiq_client::Client| {
                client.publisher().post(publication.clone(), options)
            };
            participant::route(&mut context.client, context.is_open, post)
        })?;
        set_urcode(count);
        Ok(count as c_int)
    })
}

/// Sends each event whose name has a match for the regular expression `eventexpr` to a service
/// or a queue. `filter` is NULL, a boolean expression for UBF, or a regular expression for text.
/// Gives a handle; the same subscription again gives the same one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpsubscribe(
    eventexpr: *const c_char,
    filter: *const c_char,
    ctl: *mut TPEVCTL,
    flags: c_long,
) -> c_long {
    export(-1, || {
        // SAFETY: by the contract in `pointer`.
        let ctl = unsafe { pointer::required(ctl, "ctl") }?;
        let target = target(ctl.flags, [&ctl.name1, &ctl.name2], || {
            Ok(NewMessage::default())
        })?;
        // SAFETY: as above.
        unsafe { subscribe(eventexpr, filter, target, Dialect::Endurox, flags) }
    })
}

/// Ends a subscription, or with -1 all that this process made. Gives how many, also in tpurcode.
#[unsafe(no_mangle)]
pub extern "C" fn tpunsubscribe(subscription: c_long, flags: c_long) -> c_int {
    export(-1, || {
        pointer::check_flags(flags, WAIT_FLAGS)?;
        let pid = std::process::id();
        let own = || {
            HANDLES.with(|all| {
                all.iter()
                    .filter(|own| own.0 == pid)
                    .map(|own| own.1)
                    .collect()
            })
        };
        let chosen = if subscription == -1 {
            own()
        } else {
            vec![subscription]
        };
        let mut count = 0;
        for handle in chosen {
            match with_context(|context| timeouts::client(context)?.publisher().remove_feed(handle))
            {
                Ok(()) => count += 1,
                // Another copy of this program may have ended it.
                Err(error)
                    if subscription == -1
                        && error.kind() == atmiq_proto::model::ErrorKind::InvalidArgument => {}
                Err(error) => return Err(error.into()),
            }
            HANDLES.with(|all| all.remove(&(pid, handle)));
        }
        set_urcode(count.into());
        Ok(count)
    })
}
