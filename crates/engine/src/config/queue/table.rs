//! `[space.NAME.queue.NAME]`.

use std::num::{NonZeroU32, NonZeroU64};

use atmiq_proto::{
    format::text::{FileError, TextFile},
    model::{Durability, Name},
};
use serde::Deserialize;
use toml::Spanned;

use super::{Automation, Mode, Order, Ordering, QueueConfig, Target};
use crate::config::{
    file::{mistake, set, set_limits},
    values::{OrNone, Size, Span, Word},
};

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table such as [space.BANK.queue.PAYMENTS]"
)]
pub struct QueueTable {
    mode: Option<Word<Mode>>,
    order: Option<Word<Order>>,
    durability: Option<Word<Durability>>,
    max_messages: Option<OrNone<NonZeroU64>>,
    max_bytes: Option<OrNone<Size>>,
    expire_after: Option<Spanned<OrNone<Span>>>,
    forward_to: Option<Spanned<OrNone<String>>>,
    transactional: Option<Spanned<bool>>,
    tries: Option<u32>,
    first_wait: Option<Span>,
    retry_wait: Option<Span>,
    max_retry_wait: Option<OrNone<Span>>,
    forward_timeout: Option<OrNone<Span>>,
    workers: Option<NonZeroU32>,
    sync: Option<Word<Ordering>>,
    failure_gets_request: Option<bool>,
    wait_for_server: Option<bool>,
    error_queue: Option<OrNone<Name>>,
    max_rollbacks: Option<OrNone<NonZeroU32>>,
    high_depth: Option<Spanned<OrNone<NonZeroU64>>>,
    low_depth: Option<Spanned<OrNone<u64>>>,
}

impl QueueTable {
    pub fn apply(
        &self,
        queue: &mut QueueConfig,
        file: &TextFile,
        key: &str,
    ) -> Result<(), FileError> {
        let span = |written: OrNone<Span>| written.0.map(|span| span.0);
        set(&mut queue.mode, self.mode, |word| word.0);
        set(&mut queue.order, self.order, |word| word.0);
        set(&mut queue.durability, self.durability, |word| word.0);
        set_limits(&mut queue.limits, self.max_messages, self.max_bytes);
        set(&mut queue.tries, self.tries, |tries| tries.max(1));
        set(&mut queue.first_wait, self.first_wait, |wait| wait.0);
        set(&mut queue.retry_wait, self.retry_wait, |wait| wait.0);
        set(&mut queue.max_retry_wait, self.max_retry_wait, span);
        set(&mut queue.forward_timeout, self.forward_timeout, |t| {
            span(t).filter(|t| !t.is_zero())
        });
        set(&mut queue.workers, self.workers, Into::into);
        set(&mut queue.ordering, self.sync, |word| word.0);
        set(
            &mut queue.failure_gets_request,
            self.failure_gets_request,
            |yes| yes,
        );
        set(&mut queue.waits_for_server, self.wait_for_server, |yes| yes);
        queue.paces_readers |=
            self.tries.is_some() || self.first_wait.is_some() || self.retry_wait.is_some();
        set(&mut queue.error_queue, self.error_queue.clone(), |name| {
            name.0
        });
        set(&mut queue.max_rollbacks, self.max_rollbacks, |n| {
            n.0.map(Into::into)
        });
        if let Some(written) = &self.expire_after {
            queue.expire_after = span(*written.get_ref());
            if queue.expire_after.is_some_and(|span| span.is_zero()) {
                let problem = "0 would discard every message; write \"none\" to keep them";
                return Err(mistake(
                    file,
                    written,
                    &format!("{key}.expire_after"),
                    problem.into(),
                ));
            }
        }
        self.apply_thresholds(queue, file, key)?;
        self.apply_forwarding(queue, file, key)
    }

    fn apply_thresholds(
        &self,
        queue: &mut QueueConfig,
        file: &TextFile,
        key: &str,
    ) -> Result<(), FileError> {
        // A low one that was chosen for another high one may not suit this.
        if let Some(written) = &self.high_depth {
            (queue.high_depth, queue.low_depth) = (written.get_ref().0.map(Into::into), None);
        }
        let Some(written) = &self.low_depth else {
            return Ok(());
        };
        queue.low_depth = written.get_ref().0;
        let problem = match (queue.high_depth, queue.low_depth) {
            (None, Some(_)) => "it means something only with high_depth".to_owned(),
            (Some(high), Some(low)) if low >= high => format!("write less than high_depth, {high}"),
            _ => return Ok(()),
        };
        Err(mistake(file, written, &format!("{key}.low_depth"), problem))
    }

    fn apply_forwarding(
        &self,
        queue: &mut QueueConfig,
        file: &TextFile,
        key: &str,
    ) -> Result<(), FileError> {
        if let Some(written) = &self.forward_to {
            let target = Target::parse(written.get_ref().0.as_deref().unwrap_or("-"));
            queue.target = target
                .map_err(|problem| mistake(file, written, &format!("{key}.forward_to"), problem))?;
            queue.automation = match queue.automation {
                _ if queue.target == Target::None => Automation::Manual,
                Automation::Manual => Automation::InTransaction,
                inherited => inherited,
            };
        }
        match &self.transactional {
            Some(written) if queue.automation == Automation::Manual => {
                let problem = "it means something only with forward_to".to_owned();
                return Err(mistake(
                    file,
                    written,
                    &format!("{key}.transactional"),
                    problem,
                ));
            }
            Some(written) if *written.get_ref() => queue.automation = Automation::InTransaction,
            Some(_) => queue.automation = Automation::AtLeastOnce,
            None => {}
        }
        Ok(())
    }
}
