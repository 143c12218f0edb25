//! Calls on whole buffers. The two may be one, and a failure leaves `dst` as it was.

use std::{collections::BTreeSet, ffi::c_int};

use super::{
    arguments::{edit, not_null, view},
    constants::*,
    errors::{export, status},
};
use crate::format::ubf::{Builder, FieldId, Result, Ubf};

/// Gives `dst` the fields of the buffer that `build` makes from its present ones.
pub(super) unsafe fn rebuild(dst: *mut UBFH, build: impl FnOnce(Ubf) -> Result<Vec<u8>>) -> c_int {
    // SAFETY: the caller's contract is this function's. All reading is over before the edit.
    status(|| unsafe {
        let built = build(view(dst)?)?;
        edit(dst)?.assign(Ubf::open(&built)?)
    })
}

/// The fields of `source` that are, or are not, in a list that ends with BBADFLDID.
unsafe fn select(source: Ubf, ids: *const BFLDID, listed: bool) -> Result<Vec<u8>> {
    not_null(ids, "ids")?;
    // SAFETY: the list is terminated, and is read no further.
    let ids = (0..).map(|index| unsafe { ids.add(index).read() });
    let ids = ids.take_while(|&id| id != BBADFLDID);
    let ids = ids.map(|id| FieldId::from_code(id.into()));
    let ids = ids.collect::<Result<BTreeSet<_>>>()?;
    let fields = Builder::from_buffer(source)?;
    fields.retain(|id| ids.contains(&id) == listed).finish()
}

/// Deletes the fields in a list that ends with BBADFLDID.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn Bdelete(buffer: *mut UBFH, ids: *const BFLDID) -> c_int {
    // SAFETY: by the contract in `arguments`.
    unsafe { rebuild(buffer, |present| select(present, ids, false)) }
}

/// Keeps only the fields in a list that ends with BBADFLDID.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn Bproj(buffer: *mut UBFH, ids: *const BFLDID) -> c_int {
    // SAFETY: by the contract in `arguments`.
    unsafe { Bprojcpy(buffer, buffer, ids) }
}

/// Replaces the fields of `dst` with the listed fields of `src`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn Bprojcpy(dst: *mut UBFH, src: *const UBFH, ids: *const BFLDID) -> c_int {
    // SAFETY: by the contract in `arguments`.
    unsafe { rebuild(dst, |_| select(view(src)?, ids, true)) }
}

/// Replaces the fields of `dst` with those of `src`. `dst` keeps its size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn Bcpy(dst: *mut UBFH, src: *const UBFH) -> c_int {
    // SAFETY: by the contract in `arguments`.
    unsafe { rebuild(dst, |_| view(src)?.try_compact()) }
}

/// Adds the occurrences of `src` after those of `dst`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn Bconcat(dst: *mut UBFH, src: *const UBFH) -> c_int {
    // SAFETY: by the contract in `arguments`.
    unsafe {
        rebuild(dst, |old| {
            Builder::from_buffer(old)?.concat(view(src)?)?.finish()
        })
    }
}

/// Overwrites the occurrences of `dst` that `src` has too, and adds the others of `src`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn Bupdate(dst: *mut UBFH, src: *const UBFH) -> c_int {
    // SAFETY: by the contract in `arguments`.
    unsafe {
        rebuild(dst, |old| {
            Builder::from_buffer(old)?.update(view(src)?)?.finish()
        })
    }
}

/// Gives -1, 0 or 1, by the first id or value that differs; -2 on an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn Bcmp(first: *const UBFH, second: *const UBFH) -> c_int {
    export(-2, || {
        // SAFETY: by the contract in `arguments`.
        Ok(unsafe { view(first)?.compare(view(second)?) }? as c_int)
    })
}
