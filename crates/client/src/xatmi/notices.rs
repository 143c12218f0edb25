//! Where atmiq gives another result than a program's own product and no call fails, the program's
//! ULOG says so, once for each process. A program that was written for atmiq is left alone.

use std::{
    env,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use atmiq_proto::format::{expression::ubf::has_overflowed, ubf::has_compared_near_doubles};

use super::ulog::userlog;

/// Set to "off" once the differences have been looked into.
const SWITCH: &str = "ATMIQ_NOTICES";
/// Enduro/X's programs run with one of these, whatever headers they were built with.
const SITE_VARIABLES: [&str; 4] = ["NDRX_HOME", "NDRX_CONFIG", "NDRX_CCONFIG", "NDRX_ULOG"];

/// Whether the program was built with the headers that stand in for another product's.
pub static HAS_MOVED_SOURCES: AtomicBool = AtomicBool::new(false);

fn are_wanted() -> bool {
    let is_set = |name: &&str| env::var_os(name).is_some();
    env::var_os(SWITCH).is_none_or(|value| value != "off")
        && (HAS_MOVED_SOURCES.load(Relaxed) || SITE_VARIABLES.iter().any(is_set))
}

pub struct Notice {
    text: &'static str,
    is_given: AtomicBool,
}

macro_rules! notices {
    ($($name:ident: $text:literal;)*) => {
        $(pub static $name: Notice = Notice { text: $text, is_given: AtomicBool::new(false) };)*
    };
}

notices! {
    ORDER:
        "tpenqueue: Enduro/X ignores TPQPRIORITY, TPQTOP and TPQBEFOREMSGID; here they can change \
         the order of messages";
    EXPIRY:
        "tpenqueue: Enduro/X ignores TPQEXPTIME_ABS and TPQEXPTIME_REL; here the message expires";
    VOLATILE:
        "tpenqueue: Enduro/X ignores TPQQOSNONPERSISTENT; here a restart of the daemon loses the \
         message or its reply";
    REPLY_QUEUE:
        "tpenqueue: Enduro/X gives a forwarded call's reply a blank control block, and repeats \
         the call if the reply queue is missing; here the reply has the request's corrid and the \
         service's urcode, and goes to the error queue in that case";
    FAILURE_QUEUE:
        "tpenqueue: if a forwarded call fails with no reply, Enduro/X puts nothing on the failure \
         queue; here the request goes there";
    CLIENT_ID:
        "tpenqueue: Enduro/X hands ctl.cltid to the reader; here the reader gets the sending \
         process's own id";
    WAIT:
        "tpdequeue: Enduro/X ignores TPQWAIT; here the call waits for a message";
    FLAGS_AFTER_DEQUEUE:
        "tpdequeue: Enduro/X sets ctl.flags and ctl.cltid to what the enqueue had; here flags has \
         a bit for each field with a value, and cltid names the sender";
    FLAGS_AFTER_FAILURE:
        "a queue call failed: Enduro/X would clear ctl.flags, and a corrid that matched nothing; \
         here they stay for the next call";
    LONG_QUEUE_NAME:
        "tpenqueue: Enduro/X cuts a queue's name to 15 bytes; here the whole name counts";
    ONE_FIELDED_TYPE:
        "tpalloc: FML and FML32 are one type here, so TPNOCHANGE takes either for the other, and \
         an event comes as FML32";
    SELECTION_CLEARED:
        "tpdequeue: TPQWAIT, TPQPEEK and TPQGETBY* are cleared from ctl.flags, where Tuxedo may \
         leave them; set them before each call";
    QUEUED_EVENTS:
        "tpsubscribe: Enduro/X ignores TPEVQUEUE; here the events are enqueued";
    PATTERN_SYNTAX:
        "tpsubscribe: a pattern has a form, such as \\d or +?, that POSIX reads otherwise; here \
         it has the meaning that Perl gives it";
    PATTERN_UNIT:
        "tpsubscribe: in a pattern, . and [...] match one UTF-8 character, where a C library may \
         match one byte of it";
    OVERFLOW:
        "Bboolev: a result does not fit a long; here it is exact, and does not wrap";
    NEAR_DOUBLES:
        "two doubles that are nearly equal were compared; here they are equal if they differ by \
         less than 0.000001, and Enduro/X may have another tolerance";
    SERVICE_SETTINGS:
        "UBBCONFIG and ndrxconfig.xml are not read: this server's services have no AUTOTRAN, \
         SVCTIMEOUT, PRIO or routing";
    INI_COMMENT:
        "NDRX_CCONFIG: a value of [@global] ends at a # or ; that follows a blank; Enduro/X may \
         keep the rest of the line";
    THREAD_HOOKS:
        "this server was built with -t, but has no dispatch threads: tpsvrthrinit, or the tpopen \
         of its default, runs only if the server's own tpsvrinit calls it";
    SHARED_TRANSACTION:
        "a call commits by itself while another thread is in a transaction; Tuxedo would add it \
         to that transaction, unless tpinit had TPMULTICONTEXTS";
    PASSWORD:
        "tpinit: a password is checked only over the network; on a local socket the process's \
         user is the client";
}

impl Notice {
    /// Costs one load after the first time.
    pub fn give_if(&self, applies: bool) {
        if applies
            && !self.is_given.load(Relaxed)
            && !self.is_given.swap(true, Relaxed)
            && are_wanted()
        {
            let line = format!("atmiq differs: {} ({SWITCH}=off hides this)", self.text);
            // If the ULOG cannot be written, the line goes to standard error.
            let _ = userlog(line.as_bytes());
        }
    }
}

/// For the calls that compare fields or compute with them.
pub fn note_arithmetic() {
    OVERFLOW.give_if(has_overflowed());
    NEAR_DOUBLES.give_if(has_compared_near_doubles());
}
