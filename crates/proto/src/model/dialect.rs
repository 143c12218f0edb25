//! Where Enduro/X and Tuxedo differ. A program gets the behaviour of the product that it was
//! written for from one implementation, which asks this table and never which product it is.

use std::ffi::CStr;

use serde::{Deserialize, Serialize};

/// The product that a program was written for.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Dialect {
    #[default]
    Endurox,
    Tuxedo,
}

impl Dialect {
    pub const fn rules(self) -> &'static Rules {
        match self {
            Self::Endurox => &Rules::ENDUROX,
            Self::Tuxedo => &Rules::TUXEDO,
        }
    }
}

macro_rules! differences {
    ($($(#[$about:meta])* $row:ident: $type:ty = $endurox:expr, $tuxedo:expr;)*) => {
        /// One column of the table.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct Rules {
            $($(#[$about])* pub $row: $type,)*
        }

        impl Rules {
            pub const ENDUROX: Self = Self { $($row: $endurox,)* };
            pub const TUXEDO: Self = Self { $($row: $tuxedo,)* };
        }
    };
}

// Each row has Enduro/X's value, and then Tuxedo's.
differences! {
    // Calls

    /// Whether a client's threads share one context, unless `tpinit` gives them their own.
    threads_share_context: bool = false, true;
    /// What `tptypes` calls a fielded buffer, and one that was allocated as "FML".
    fielded_buffer_names: [&'static str; 2] = ["UBF", "UBF"], ["FML32", "FML"];
    /// Whether a CLIENTID is four longs, not text.
    client_id_is_numbers: bool = false, true;
    /// Whether `tpbegin` must follow `tpopen`.
    tpbegin_needs_tpopen: bool = true, false;
    /// Whether TX_CHAINED governs `tpcommit` and `tpabort` too.
    chains_tp_calls: bool = false, true;
    /// Whether `tpcancel` takes a call that is in the transaction.
    cancels_in_transaction: bool = true, false;
    /// Whether an event's name must match the whole of a subscription's expression.
    event_match_is_anchored: bool = false, true;

    // Queues

    /// Whether the product ignores priorities, places, expiry, QoS, TPQWAIT and TPEVQUEUE. They
    /// act here all the same.
    ignores_queue_options: bool = true, false;
    /// The length to which the product cuts the name of a queue on enqueue. It is whole here.
    cuts_queue_names_to: Option<usize> = Some(15), None;
    /// Whether the product zeroes `flags` when a call fails. They stay here.
    failure_clears_flags: bool = true, false;
    /// Whether a field of `TPQCTL` is sent without its flag. Tuxedo's programs set `flags` and
    /// leave the rest of the block as the stack had it.
    sends_unflagged_fields: bool = true, false;
    /// Whether an enqueue zeroes `flags`, makes `deq_time` absolute, and sets `msgid` unasked.
    enqueue_rewrites_control: bool = true, false;
    /// Whether a dequeue flags each field that has a value, or only those that were asked for.
    dequeue_flags_unasked_fields: bool = true, false;
    /// Whether NULL data is an empty message, and dequeuing one leaves the buffer alone.
    has_empty_messages: bool = false, true;
    /// Whether a queue call spends the priority that `tpsprio` set for the next request.
    queue_calls_spend_priority: bool = false, true;

    // Servers

    /// Whether `tpinit` works on a server's own thread.
    server_may_call_tpinit: bool = true, false;
    /// The least room that a request's buffer has beyond its content.
    request_headroom: usize = 0, 4096;
    /// Unless ATMIQ_MAX_SERVICES says otherwise.
    max_services: usize = 48, 10_000;
    /// The letters of the options that take no value.
    server_flags: &'static str = "ABGNr", "Ahrtv";
    /// And of those that take one.
    server_options: &'static str = "egiknosSx", "CegiklmnopsuU";
    /// Where the options are if the command line has none.
    server_options_variable: Option<&'static str> = Some("NDRX_SVCLOPT"), None;
    /// What `-g` sets.
    group_variable: Option<&'static str> = Some("NDRX_RTGRP"), None;
    /// Whether a server that is given options offers its built-in services only with `-A`.
    built_in_services_need_option: bool = false, true;
    /// Whether the `F` of `-s A:F` is a function, if a service has that name too.
    alias_names_function: bool = false, true;
    /// Whether what `-s` names is there for `tpsvrinit` to unadvertise.
    aliases_precede_init: bool = false, true;
    /// If not, `-n` names a service to leave out.
    n_option_is_niceness: bool = false, true;
    /// If not, `-r` does nothing.
    r_option_logs_requests: bool = false, true;
    /// Whether `-e` takes standard output too, unless there is a `-o`.
    error_file_takes_output: bool = true, false;
    /// Unless it has `-h`.
    server_ignores_hangups: bool = false, true;

    // UBF and FML32

    /// Whether a `Bdelete` that removes nothing is BNOTPRES.
    empty_delete_fails: bool = true, false;
    /// Whether a NULL list of ids lists no field, so that `Bproj` empties the buffer.
    null_id_list_is_empty: bool = true, false;
    /// Whether `Bfindocc` takes a ptr field's pointer itself, not its address.
    findocc_takes_pointer: bool = false, true;
    /// Whether a blank line ends each buffer in the text form, nested ones too.
    blank_line_ends_buffer: bool = false, true;
    /// Whether `Bcmp` of a NULL buffer is BEINVAL, not BNOTFLD.
    null_comparand_is_invalid: bool = true, false;
    /// Whether `Binit` of too few bytes is BNOSPACE, not BEINVAL.
    small_init_is_no_space: bool = false, true;
    /// What `Btype` calls a nested buffer and a view.
    nested_type_names: [&'static CStr; 2] = [c"ubf", c"view"], [c"fml32", c"view32"];

    // Boolean expressions

    /// Whether `%%` must match the whole value.
    match_is_anchored: bool = false, true;
    /// Whether a missing field compares as 0 or ''. If not, only `!=` and `!%` hold for it.
    missing_field_is_empty: bool = false, true;
    /// Whether `!F` also holds for a field that is 0 or ''.
    not_tests_value: bool = false, true;
    /// Doubles closer than this are equal.
    double_tolerance: f64 = 1e-6, 0.0;
    /// If not, x / 0 is 0 and x % 0 is x.
    zero_divisor_fails: bool = false, true;
    /// Whether `%` cuts the fraction off its operands.
    remainder_truncates: bool = true, false;
    /// Whether `^` works on bits, not on truth values.
    xor_is_bitwise: bool = false, true;
    /// Whether a number compares with a quoted constant as text, so that '001' == 1 is false.
    quotes_compare_as_text: bool = false, true;
}
