use super::Header;

pub const HEADERS: &[Header] = &[
    Header {
        file: "ubf.h",
        about: "UBF buffers. Unless noted, a call gives 0, or -1 or NULL with the cause in Berror.",
        sources: &[
            "ubf/constants.rs",
            "ubf/memory.rs",
            "ubf/write.rs",
            "ubf/read.rs",
            "ubf/whole.rs",
            "ubf/compare.rs",
            "ubf/names.rs",
            "ubf/text.rs",
            "ubf/expressions.rs",
            "ubf/errors.rs",
        ],
        extra_types: &["BFLDID32"],
        preamble: include_str!("../preambles/ubf.h"),
    },
    Header {
        file: "fml32.h",
        about: "The FML32 names for what ubf.h describes.",
        sources: &["ubf/tuxedo.rs"],
        extra_types: &[],
        preamble: include_str!("../preambles/fml32.h"),
    },
    Header {
        file: "fml.h",
        about: "The FML names for what ubf.h describes. Ids and lengths have 32 bits here too.",
        sources: &[],
        extra_types: &[],
        preamble: include_str!("../preambles/fml.h"),
    },
    Header {
        file: "fml1632.h",
        about: "Makes each FML name stand for its FML32 form.",
        sources: &[],
        extra_types: &[],
        preamble: include_str!("../preambles/fml1632.h"),
    },
];
