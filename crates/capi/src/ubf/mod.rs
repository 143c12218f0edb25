//! UBF. Constants and symbols equal Enduro/X 8's. The FML and FML32 names are macros for these, or
//! in Tuxedo's sources for the forms in `tuxedo`.

mod arguments;
mod compare;
mod constants;
mod errors;
mod expressions;
mod memory;
mod names;
mod read;
mod text;
mod tuxedo;
mod whole;
mod write;

pub(crate) use self::{
    arguments::view,
    constants::UBFH,
    names::{id_of, names},
};

/// The settings say whether notices are wanted, and where they go.
fn note_arithmetic() {
    use atmiq_proto::format::{expression::ubf::has_overflowed, ubf::has_compared_near_doubles};
    if has_overflowed() || has_compared_near_doubles() {
        errors::export((), || {
            let _ = crate::settings::load();
            atmiq_client::xatmi::notices::note_arithmetic();
            Ok(())
        });
    }
}

// Bfind hands C a pointer to a stored value.
const _: () = assert!(cfg!(target_endian = "little") && size_of::<std::ffi::c_long>() == 8);
