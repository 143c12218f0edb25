//! The headers that only sources from Enduro/X and Tuxedo include.

use super::Header;

pub const HEADERS: &[Header] = &[
    Header {
        file: "atmiq_tuxedo.h",
        about: "Tuxedo's forms of the XATMI calls. <atmi.h> includes it if ATMIQ_TUXEDO is defined.",
        sources: &["xatmi/tuxedo/mod.rs"],
        extra_types: &[],
        preamble: include_str!("../preambles/atmiq_tuxedo.h"),
    },
    Header {
        file: "xatmi.h",
        about: "Another name for <atmi.h>.",
        sources: &[],
        extra_types: &[],
        preamble: "#include \"atmi.h\"",
    },
    Header {
        file: "ndrstandard.h",
        about: "The small macros that Enduro/X programs use.",
        sources: &[],
        extra_types: &[],
        preamble: include_str!("../preambles/ndrstandard.h"),
    },
    Header {
        file: "Uunix.h",
        about: "How Tuxedo programs report TPEOS.",
        sources: &[],
        extra_types: &[],
        preamble: include_str!("../preambles/Uunix.h"),
    },
];

/// Tuxedo's macros rename what `atmi.h` declares, so they come after all of it.
pub fn trailer(file: &str) -> Option<String> {
    (file == "atmi.h").then(|| "#ifdef ATMIQ_TUXEDO\n#include \"atmiq_tuxedo.h\"\n#endif".into())
}

/// Tuxedo's CLIENTID is shorter, so a member after it keeps the layouts equal.
pub fn with_tuxedos_client_id(header: &str) -> String {
    let (data, member) = ("  char clientdata[96];\n", "  CLIENTID cltid;\n");
    let either = format!("#ifdef ATMIQ_TUXEDO\n  long clientdata[4];\n#else\n{data}#endif\n");
    let padded = format!("{member}#ifdef ATMIQ_TUXEDO\n  char sender[64];\n#endif\n");
    header.replace(data, &either).replace(member, &padded)
}
