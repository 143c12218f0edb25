//! Between a TPQCTL, in either layout, and the client's messages and options.

use std::time::Duration;

use atmiq_client::xatmi::{Extras, Unflagged, UnflaggedNumbers, long_ids, notices};
use atmiq_proto::model::{
    Content, Dequeue, Durability, Enqueued, Expiry, Message, MessageId, Name, NewMessage,
    Placement, Priority, Selector, Timestamp, When,
};

use super::{client_id, prelude::*, tuxedo::atmiq_tuxedo_qctl};

/// Makes the view that both layouts give, from the fields that they have in common.
macro_rules! control {
    ($($field:ident: $type:ty,)*) => {
        /// The fields of a caller's control block.
        pub(super) struct Control<'a> {
            pub dialect: Dialect,
            diagmsg: &'a mut [c_char],
            sender: &'a mut [c_char],
            $($field: &'a mut $type,)*
        }

        impl ControlBlock for TPQCTL {
            fn fields(&mut self) -> Control<'_> {
                let (dialect, diagmsg) = (Dialect::Endurox, &mut self.diagmsg);
                let sender = &mut self.cltid.clientdata;
                Control { dialect, sender, diagmsg, $($field: &mut self.$field,)* }
            }
        }

        impl ControlBlock for atmiq_tuxedo_qctl {
            fn fields(&mut self) -> Control<'_> {
                let (dialect, sender) = (Dialect::Tuxedo, &mut self.cltid.clientdata);
                Control { dialect, sender, diagmsg: &mut [], $($field: &mut self.$field,)* }
            }
        }
    };
}

control! {
    flags: c_long, diagnostic: c_long, urcode: c_long, appkey: c_long,
    priority: c_long, deq_time: c_long, exp_time: c_long, delivery_qos: c_long, reply_qos: c_long,
    msgid: [c_char; TMMSGIDLEN], corrid: [c_char; TMCORRIDLEN],
    replyqueue: [c_char], failurequeue: [c_char],
}

pub(super) trait ControlBlock {
    fn fields(&mut self) -> Control<'_>;
}

/// The flags by which a Tuxedo program asks a dequeue for a field.
const ASKABLE: c_long =
    TPQMSGID | TPQPRIORITY | TPQCORRID | TPQREPLYQ | TPQFAILUREQ | TPQDELIVERYQOS | TPQREPLYQOS;

fn id_bytes(field: &[c_char; 32]) -> [u8; 32] {
    field.map(|byte| byte as u8)
}

fn at(seconds: c_long) -> When {
    When::At(Timestamp::from_unix_seconds(seconds))
}

fn after(seconds: c_long) -> When {
    When::After(Duration::from_secs(seconds.try_into().unwrap_or(0)))
}

fn durability(qos: c_long, field: &str) -> Result<Option<Durability>> {
    match qos {
        TPQQOSDEFAULTPERSIST => Ok(None),
        TPQQOSPERSISTENT => Ok(Some(Durability::Persistent)),
        TPQQOSNONPERSISTENT => Ok(Some(Durability::Volatile)),
        _ => Err(ErrorKind::InvalidOption.because(format!(
            "ctl->{field} is {qos}, which is not a TPQQOS value"
        ))),
    }
}

fn qos(durability: Durability) -> c_long {
    match durability {
        Durability::Persistent => TPQQOSPERSISTENT,
        Durability::Volatile => TPQQOSNONPERSISTENT,
    }
}

/// Says whether there was a name and it fits: one that does not is never cut to another.
fn put_name(field: &mut [c_char], name: Option<&Name>, unflagged: &[u8]) -> bool {
    let name = name.map(|name| name.as_str().as_bytes());
    let fitting = Some(name.unwrap_or(unflagged)).filter(|bytes| bytes.len() < field.len());
    pointer::fill(field, fitting.unwrap_or_default());
    name.is_some() && fitting.is_some()
}

impl Control<'_> {
    fn has(&self, flag: c_long) -> bool {
        *self.flags & flag != 0
    }

    fn refuse_several(&self, flags: c_long, names: &str) -> Result<()> {
        match (*self.flags & flags).count_ones() {
            0 | 1 => Ok(()),
            _ => Err(invalid(format!("ctl->flags may have only one of {names}"))),
        }
    }

    fn flagged_name(&self, flag: c_long, field: &[c_char], argument: &str) -> Result<Option<Name>> {
        let parse = || {
            let name = pointer::field_text(field, argument)?.parse();
            name.map_err(|cause| invalid(format!("{argument}: {cause}")))
        };
        self.has(flag).then(parse).transpose()
    }

    fn unflagged(&self) -> Unflagged {
        let name = |flag, field| match self.has(flag) {
            true => Vec::new(),
            false => pointer::until_nul(field).to_vec(),
        };
        Unflagged {
            corrid: match self.has(TPQCORRID) {
                true => Default::default(),
                false => id_bytes(self.corrid),
            },
            replyqueue: name(TPQREPLYQ, self.replyqueue),
            failurequeue: name(TPQFAILUREQ, self.failurequeue),
        }
    }

    /// Leaves out what a reader is told anyway, as a block that a dequeue filled in has.
    fn unflagged_numbers(&self) -> UnflaggedNumbers {
        let number = |flag, value, usual| match self.has(flag) || value == usual {
            true => 0,
            false => value,
        };
        UnflaggedNumbers {
            priority: number(TPQPRIORITY, *self.priority, Priority::default().into()),
            delivery_qos: number(TPQDELIVERYQOS, *self.delivery_qos, TPQQOSPERSISTENT),
            reply_qos: number(TPQREPLYQOS, *self.reply_qos, 0),
        }
    }

    pub(super) fn new_message(&self, mut content: Content) -> Result<NewMessage> {
        self.refuse_several(TPQTIME_ABS | TPQTIME_REL, "TPQTIME_ABS and TPQTIME_REL")?;
        self.refuse_several(TPQTOP | TPQBEFOREMSGID, "TPQTOP and TPQBEFOREMSGID")?;
        self.refuse_several(
            TPQEXPTIME_ABS | TPQEXPTIME_REL | TPQEXPTIME_NONE,
            "TPQEXPTIME_ABS, TPQEXPTIME_REL and TPQEXPTIME_NONE",
        )?;
        content.reply_queue = self.flagged_name(TPQREPLYQ, self.replyqueue, "ctl->replyqueue")?;
        content.failure_queue =
            self.flagged_name(TPQFAILUREQ, self.failurequeue, "ctl->failurequeue")?;
        if self.has(TPQREPLYQOS) {
            content.reply_durability = durability(*self.reply_qos, "reply_qos")?;
        }
        content.user_code = *self.urcode;
        if self.dialect.rules().sends_unflagged_fields {
            content.app_key = *self.appkey;
            Extras::edit(&mut content, |extras| {
                (extras.unflagged, extras.numbers) = (self.unflagged(), self.unflagged_numbers())
            });
        }

        let mut message = NewMessage::from(content);
        if self.has(TPQCORRID) {
            message.correlation = Some(long_ids::expand(id_bytes(self.corrid)));
        }
        if self.has(TPQPRIORITY) {
            message.priority = (*self.priority).try_into()?;
        }
        if self.has(TPQDELIVERYQOS) {
            message.durability = durability(*self.delivery_qos, "delivery_qos")?;
        }
        message.placement = match *self.flags & (TPQTOP | TPQBEFOREMSGID) {
            TPQTOP => Placement::Top,
            TPQBEFOREMSGID => Placement::Before(MessageId(id_bytes(self.msgid))),
            _ => Placement::InOrder,
        };
        message.not_before = match *self.flags & (TPQTIME_ABS | TPQTIME_REL) {
            TPQTIME_ABS => Some(at(*self.deq_time)),
            TPQTIME_REL => Some(after(*self.deq_time)),
            _ => None,
        };
        message.expiry = match *self.flags & (TPQEXPTIME_ABS | TPQEXPTIME_REL | TPQEXPTIME_NONE) {
            TPQEXPTIME_ABS => Expiry::When(at(*self.exp_time)),
            TPQEXPTIME_REL => Expiry::When(after(*self.exp_time)),
            TPQEXPTIME_NONE => Expiry::Never,
            _ => Expiry::QueueDefault,
        };
        Ok(message)
    }

    /// For a block that is about to be enqueued.
    pub(super) fn note_differences(&self, queue: &Name) {
        let cut = self.dialect.rules().cuts_queue_names_to;
        notices::LONG_QUEUE_NAME.give_if(cut.is_some_and(|len| queue.as_str().len() > len));
        if !self.dialect.rules().ignores_queue_options {
            return;
        }
        let is_ranked = self.has(TPQPRIORITY) && *self.priority != i64::from(Priority::default());
        let is_volatile = |flag, qos| self.has(flag) && qos == TPQQOSNONPERSISTENT;
        notices::ORDER.give_if(is_ranked || self.has(TPQTOP | TPQBEFOREMSGID));
        notices::EXPIRY.give_if(self.has(TPQEXPTIME_ABS | TPQEXPTIME_REL));
        notices::VOLATILE.give_if(is_volatile(TPQDELIVERYQOS, *self.delivery_qos));
        notices::VOLATILE.give_if(is_volatile(TPQREPLYQOS, *self.reply_qos));
        notices::REPLY_QUEUE.give_if(self.has(TPQREPLYQ));
        notices::FAILURE_QUEUE.give_if(self.has(TPQFAILUREQ));
        notices::CLIENT_ID.give_if(self.sender[0] != 0);
    }

    pub(super) fn dequeue_options(&self) -> Dequeue {
        notices::WAIT.give_if(self.has(TPQWAIT) && self.dialect.rules().ignores_queue_options);
        let selector = if self.has(TPQGETBYMSGID) {
            Selector::Id(MessageId(id_bytes(self.msgid)))
        } else if self.has(TPQGETBYCORRID) {
            Selector::Correlation(long_ids::expand(id_bytes(self.corrid)))
        } else {
            Selector::Next
        };
        Dequeue {
            peek: self.has(TPQPEEK),
            wait: self.has(TPQWAIT),
            short_names: self.replyqueue.len() <= Name::MAX_LEN,
            ..Dequeue::of(selector)
        }
    }

    pub(super) fn report_enqueued(&mut self, enqueued: Enqueued) {
        if enqueued.is_repeat {
            *self.diagnostic = QMREPEAT;
        }
        if !self.dialect.rules().enqueue_rewrites_control {
            if self.has(TPQMSGID) {
                pointer::fill(self.msgid, &enqueued.id.0);
            }
            return;
        }
        pointer::fill(self.msgid, &enqueued.id.0);
        if let Some(due) = enqueued.not_before.filter(|_| self.has(TPQTIME_REL)) {
            *self.deq_time = due.unix_seconds();
        }
        *self.flags = TPNOFLAGS;
    }

    pub(super) fn report_message(&mut self, message: &Message) {
        let content = &message.content;
        let extras = Extras::of(content);
        let (unflagged, numbers) = (extras.unflagged, extras.numbers);
        pointer::fill(self.msgid, &message.id.0);
        pointer::fill(
            self.corrid,
            &message
                .correlation
                .as_ref()
                .map_or(unflagged.corrid, long_ids::shorten),
        );
        let stamp = match self.dialect.rules().client_id_is_numbers {
            true => extras.notes.stamp,
            false => Default::default(),
        };
        client_id::fill(self.sender, self.dialect, &message.sender, stamp);
        let (reply, failure) = (content.reply_queue.as_ref(), content.failure_queue.as_ref());
        let has_reply = put_name(self.replyqueue, reply, &unflagged.replyqueue);
        let has_failure = put_name(self.failurequeue, failure, &unflagged.failurequeue);
        (*self.urcode, *self.appkey) = (content.user_code, content.app_key);
        *self.priority = message.priority.into();
        *self.delivery_qos = qos(message.durability);
        *self.reply_qos = content.reply_durability.map_or(0, qos);
        *self.deq_time = message.not_before.map_or(0, Timestamp::unix_seconds);
        *self.exp_time = message.expires_at.map_or(0, Timestamp::unix_seconds);
        let optional = [
            (TPQCORRID, message.correlation.is_some()),
            (TPQREPLYQ, has_reply),
            (TPQFAILUREQ, has_failure),
            (TPQREPLYQOS, content.reply_durability.is_some()),
            (TPQTIME_ABS, message.not_before.is_some()),
            (TPQEXPTIME_ABS, message.expires_at.is_some()),
        ];
        let mut present = TPQMSGID | TPQPRIORITY | TPQDELIVERYQOS;
        (optional.iter().filter(|field| field.1)).for_each(|field| present |= field.0);
        let loose = [
            (TPQPRIORITY, &mut *self.priority, numbers.priority),
            (TPQDELIVERYQOS, self.delivery_qos, numbers.delivery_qos),
            (TPQREPLYQOS, self.reply_qos, numbers.reply_qos),
        ];
        for (flag, field, value) in loose {
            if value != 0 && self.dialect.rules().sends_unflagged_fields {
                *field = value;
                present &= !flag;
            }
        }
        let flags_unasked = self.dialect.rules().dequeue_flags_unasked_fields;
        notices::FLAGS_AFTER_DEQUEUE.give_if(flags_unasked);
        if !flags_unasked {
            let selection = TPQWAIT | TPQPEEK | TPQGETBYMSGID | TPQGETBYCORRID;
            notices::SELECTION_CLEARED.give_if(self.has(selection));
            present &= *self.flags & ASKABLE;
        }
        *self.flags = present;
    }

    pub(super) fn report_outcome(&mut self, failure: Option<&TpError>) {
        let would_clear = failure.is_some() && self.dialect.rules().failure_clears_flags;
        notices::FLAGS_AFTER_FAILURE.give_if(would_clear && *self.flags != TPNOFLAGS);
        *self.diagnostic = failure.map_or(0, |error| error.diagnostic);
        pointer::fill_text(self.diagmsg, failure.map_or("", |error| &error.message));
    }
}
