use crate::xatmi::{
    prelude::*,
    server::{TPSVCINFO, advertise, start_generated, tmsvrargs_t},
};

exports! {
    /// tpadvertise_full, for a function that reads Tuxedo's CLIENTID.
    fn atmiq_tuxedo_tpadvertise_full(
        name: *const c_char, function: Option<unsafe extern "C" fn(*mut TPSVCINFO)>,
        function_name: *const c_char,
    ) -> c_int = advertise(name, function, function_name, Dialect::Tuxedo);

    /// _tmstartserver, with Tuxedo's server options.
    fn atmiq_tuxedo_tmstartserver(
        argc: c_int, argv: *mut *mut c_char, args: *mut tmsvrargs_t,
    ) -> c_int = start_generated(argc, argv, args, Dialect::Tuxedo);
}
