//! The headers of the webMethods Broker client API.

use super::Header;

pub const HEADERS: &[Header] = &[
    Header {
        file: "aweb.h",
        about: "Broker clients and events. A BrokerError other than AW_NO_ERROR is a failure.",
        sources: &[
            "broker/types.rs",
            "broker/codes.rs",
            "broker/error.rs",
            "broker/long.rs",
            "broker/date.rs",
            "broker/client.rs",
            "broker/descriptor.rs",
            "broker/state.rs",
            "broker/event.rs",
            "broker/field.rs",
            "broker/field_set.rs",
            "broker/field_get.rs",
            "broker/field_set_sequence.rs",
            "broker/field_get_sequence.rs",
            "broker/field_generic.rs",
            "broker/typedef.rs",
            "broker/subscribe.rs",
            "broker/filter.rs",
            "broker/send.rs",
            "broker/reply.rs",
            "broker/receive.rs",
            "broker/callbacks.rs",
            "broker/dispatch.rs",
            "broker/request.rs",
            "broker/transaction.rs",
            "broker/twins.rs",
        ],
        extra_types: &["BrokerString"],
        preamble: include_str!("../preambles/aweb.h"),
    },
    Header {
        file: "awetdef.h",
        about: "The types of a Broker event's fields.",
        sources: &["broker/type_codes.rs"],
        extra_types: &[],
        preamble: "#include \"aweb.h\"",
    },
    Header {
        file: "awfilter.h",
        about: "Another name for <aweb.h>, which has the calls on filters.",
        sources: &[],
        extra_types: &[],
        preamble: "#include \"aweb.h\"",
    },
];
