//! Every header: its name, what it says of itself, and a folder under `crates/capi/src` with the
//! sources there that it declares. What cbindgen cannot express, such as includes, macros and
//! variadic functions, is in the file of the same name in `preambles`.

#[rustfmt::skip]
pub const HEADERS: &[[&str; 4]] = &[
    ["atmi.h", "XATMI. Unless noted, a call gives 0, or -1 with the cause in tperrno.",
        "xatmi", "constants types queues buffers transactions contexts timeouts errors calls \
        call_info events server/mod"],
    ["xa.h", "X/Open XA, between a transaction manager and a resource manager.",
        "", "../../proto/src/xa/abi registration"],
    ["tx.h", "X/Open TX. Each call gives a TX code; tpstrerror(tperrno) names the cause.",
        "xatmi", "tx"],
    ["atmiq.h", "Its own calls, on plain bytes. They can share a process with any XATMI library.",
        "native", "mod"],
    ["userlog.h", "The application's own logs.", "xatmi", "log"],
    ["ndebug.h", "Log levels and macros, kept apart because their names are common ones.",
        "xatmi", "levels"],
    ["ubf.h", "UBF buffers. Unless noted, a call gives 0, or -1 or NULL with the cause in Berror.",
        "ubf", "constants memory write read whole compare names text expressions errors"],
    ["fml32.h", "The FML32 names for what ubf.h describes.", "ubf", "tuxedo"],
    ["fml.h", "The FML names for what ubf.h describes. Ids and lengths have 32 bits here too.",
        "", ""],
    ["fml1632.h", "Makes each FML name stand for its FML32 form.", "", ""],
    ["atmiq_tuxedo.h", "Tuxedo's forms of the XATMI calls. <atmi.h> includes it if ATMIQ_TUXEDO is defined.",
        "xatmi/tuxedo", "mod"],
    ["xatmi.h", "Another name for <atmi.h>.", "", ""],
    ["ndrstandard.h", "The small macros that Enduro/X programs use.", "", ""],
    ["Uunix.h", "How Tuxedo programs report TPEOS.", "", ""],
    ["aweb.h", "Broker clients and events. A BrokerError other than AW_NO_ERROR is a failure.",
        "broker", "types codes error long date client descriptor state event field field_typed \
        field_generic typedef subscribe filter send reply receive callbacks \
        transaction"],
    ["awetdef.h", "The types of a Broker event's fields.", "broker", "type_codes"],
    ["awfilter.h", "Another name for <aweb.h>, which has the calls on filters.", "", ""],
];
