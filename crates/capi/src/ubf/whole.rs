//! Calls on whole buffers. The two may be one, and a failure leaves `dst` as it was.

use std::{collections::BTreeSet, ffi::c_int};

use atmiq_proto::{
    format::ubf::{ErrorKind, FieldId, Result, Ubf},
    model::Rules,
};

use super::{
    arguments::{edit, not_null, view},
    constants::*,
    errors::status,
};

/// Gives `dst` the fields of the buffer that `build` makes from its present ones.
pub(super) unsafe fn rebuild(dst: *mut UBFH, build: impl FnOnce(Ubf) -> Result<Vec<u8>>) -> c_int {
    // SAFETY: the caller's contract is this function's. All reading is over before the edit.
    status(|| unsafe {
        let built = build(view(dst)?)?;
        edit(dst)?.assign(Ubf::open(&built)?)
    })
}

/// Reads a list that ends with BBADFLDID.
unsafe fn listed(ids: *const BFLDID, rules: &Rules) -> Result<BTreeSet<FieldId>> {
    if ids.is_null() && rules.null_id_list_is_empty {
        return Ok(BTreeSet::new());
    }
    not_null(ids, "ids")?;
    // SAFETY: the list is terminated, and is read no further.
    let ids = (0..).map(|index| unsafe { ids.add(index).read() });
    let ids = ids.take_while(|&id| id != BBADFLDID);
    ids.map(|id| FieldId::from_code(id.into())).collect()
}

exports! {
    /// Deletes the fields in a list that ends with BBADFLDID.
    /// BNOTPRES if the buffer has none of them.
    fn Bdelete(buffer: *mut UBFH, ids: *const BFLDID) -> c_int =
        delete(buffer, ids, &Rules::ENDUROX);
}

pub(super) unsafe fn delete(buffer: *mut UBFH, ids: *const BFLDID, rules: &Rules) -> c_int {
    let others = |present: Ubf| {
        // SAFETY: the caller's contract is this function's.
        let ids = unsafe { listed(ids, rules) }?;
        let others = present.projected(|id| !ids.contains(&id))?;
        if rules.empty_delete_fails && ids.iter().all(|&id| present.occurrences(id) == 0) {
            return Err(ErrorKind::NotPresent.because("the buffer has none of the listed fields"));
        }
        Ok(others)
    };
    // SAFETY: as above.
    unsafe { rebuild(buffer, others) }
}

exports! {
    /// Keeps only the fields in a list that ends with BBADFLDID. A NULL list keeps none.
    fn Bproj(buffer: *mut UBFH, ids: *const BFLDID) -> c_int = Bprojcpy(buffer, buffer, ids);

    /// Replaces the fields of `dst` with the listed fields of `src`.
    fn Bprojcpy(dst: *mut UBFH, src: *const UBFH, ids: *const BFLDID) -> c_int =
        project(dst, src, ids, &Rules::ENDUROX);
}

pub(super) unsafe fn project(
    dst: *mut UBFH,
    src: *const UBFH,
    ids: *const BFLDID,
    rules: &Rules,
) -> c_int {
    // SAFETY: the caller's contract is this function's.
    unsafe {
        rebuild(dst, |_| {
            let (fields, ids) = (view(src)?, listed(ids, rules)?);
            fields.projected(|id| ids.contains(&id))
        })
    }
}

exports! {
    /// Replaces the fields of `dst` with those of `src`. `dst` keeps its size.
    fn Bcpy(dst: *mut UBFH, src: *const UBFH) -> c_int = rebuild(dst, |_| view(src)?.try_compact());

    /// Adds the occurrences of `src` after those of `dst`.
    fn Bconcat(dst: *mut UBFH, src: *const UBFH) -> c_int =
        rebuild(dst, |old| old.concatenated(view(src)?));

    /// Overwrites the occurrences of `dst` that `src` has too, and adds the others of `src`.
    fn Bupdate(dst: *mut UBFH, src: *const UBFH) -> c_int =
        rebuild(dst, |old| old.updated(view(src)?));
}
