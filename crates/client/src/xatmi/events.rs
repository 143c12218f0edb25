//! Subscriptions to events. Each is a durable one that the daemon serves.

use std::collections::BTreeSet;

use atmiq_proto::{
    format::{
        expression::{posix, ubf},
        record::resolve_fields,
        ubf::{self as fields, FieldId},
    },
    model::{Dialect, ErrorKind, Feed, FeedTarget, Filter, Result, Topics, invalid},
    wire::request,
};

use super::{Context, notices};
use crate::transport::fork::ForkSafe;

const MAX_EXPRESSION_LEN: usize = 255;

/// The handles that this process was given, each with its pid, since a child inherits the set.
static HANDLES: ForkSafe<BTreeSet<(u32, i64)>> = ForkSafe::new(BTreeSet::new());

/// Patterns have the syntax of filters, and programs wrote them as POSIX's.
fn check_pattern(pattern: &str) -> Result<()> {
    if let Some(part) = posix::ambiguous_part(pattern) {
        return Err(invalid(format!(
            "within brackets, {part} would not mean what it does in a POSIX pattern; \
             write the character alone, or by its code, as in \\x2d"
        )));
    }
    notices::PATTERN_SYNTAX.give_if(posix::translate(pattern.as_bytes()).is_err());
    notices::PATTERN_UNIT.give_if(posix::depends_on_unit(pattern));
    Ok(())
}

/// What `tpsubscribe` asks for. `id_of` finds a field by its name.
pub fn feed(
    pattern: &str,
    filter: Option<&str>,
    target: FeedTarget,
    dialect: Dialect,
    id_of: &dyn Fn(&str) -> fields::Result<FieldId>,
) -> Result<Feed> {
    for (argument, text) in [("eventexpr", Some(pattern)), ("filter", filter)] {
        if text.is_some_and(|text| text.len() > MAX_EXPRESSION_LEN) {
            return Err(invalid(format!(
                "{argument} is longer than {MAX_EXPRESSION_LEN} bytes"
            )));
        }
    }
    if pattern.is_empty() {
        return Err(invalid("eventexpr is empty"));
    }
    let filter = filter.filter(|text| !text.is_empty());
    let rules = dialect.rules();
    check_pattern(pattern)?;
    // A UBF expression's own patterns are read as POSIX's.
    let is_for_text = |text: &&str| ubf::parse(text.as_bytes(), id_of, rules).is_err();
    if let Some(text) = filter.filter(is_for_text) {
        check_pattern(text)?;
    }
    notices::QUEUED_EVENTS
        .give_if(matches!(target, FeedTarget::Queue(..)) && rules.ignores_queue_options);
    Ok(Feed {
        topics: Topics::Matching(match rules.event_match_is_anchored {
            true => format!("^(?:{pattern})$"),
            false => pattern.to_owned(),
        }),
        filter: filter.map(|text| Filter {
            is_for_events: true,
            dialect: Some(dialect),
            ..text.into()
        }),
        target,
    })
}

impl Context {
    /// Gives its handle.
    pub fn subscribe(&mut self, mut feed: Feed) -> Result<i64> {
        feed.filter.iter_mut().for_each(resolve_fields);
        let handle = self.timed_client()?.session().ask(request::AddFeed(feed))?;
        HANDLES.with(|handles| handles.insert((std::process::id(), handle)));
        Ok(handle)
    }

    /// Ends one subscription, or all that this process made. Says how many.
    pub fn unsubscribe(&mut self, chosen: Option<i64>) -> Result<i32> {
        let pid = std::process::id();
        let own = |all: &mut BTreeSet<(u32, i64)>| {
            (all.iter().filter(|own| own.0 == pid).map(|own| own.1)).collect()
        };
        let mut count = 0;
        for handle in chosen.map_or_else(|| HANDLES.with(own), |handle| vec![handle]) {
            let session = self.timed_client()?.session();
            match session.ask(request::RemoveFeed(handle)) {
                Ok(_) => count += 1,
                // Another copy of this program may have ended it.
                Err(error) if chosen.is_none() && error.kind() == ErrorKind::InvalidArgument => {}
                Err(error) => return Err(error),
            }
            HANDLES.with(|all| all.remove(&(pid, handle)));
        }
        Ok(count)
    }
}
