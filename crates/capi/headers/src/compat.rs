//! What the headers need for Tuxedo's sources.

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
