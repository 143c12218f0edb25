//! Field ids and names.

use std::{
    ffi::{c_char, c_int},
    ptr::null_mut,
    sync::Arc,
};

use atmiq_client::transport::fork::ForkSafe;
use atmiq_proto::{
    format::ubf::{ErrorKind, FieldId, FieldNames, FieldType, Result, TableVariables},
    model::Rules,
};

use super::{constants::*, errors::export};
use crate::{pointer, settings};

/// Set once and never dropped, because Bfname points into it.
static NAMES: ForkSafe<Option<Arc<FieldNames>>> = ForkSafe::new(None);

/// Reads the tables at the first need. A failure is not remembered.
pub(crate) fn names() -> Result<Arc<FieldNames>> {
    if let Some(names) = NAMES.with(|names| names.clone()) {
        return Ok(names);
    }
    settings::load()?;
    // Outside the lock, which a fork waits for. Of threads that race, the first is kept.
    let loaded = TableVariables::from_environment().load()?;
    Ok(NAMES.with(|names| names.get_or_insert(loaded.into()).clone()))
}

pub(crate) fn id_of(name: &str) -> Result<FieldId> {
    names()?.id(name)
}

exports! {
    /// Gives the id that the field tables have for a name, or BBADFLDID.
    fn Bfldid(name: *const c_char) -> BFLDID =
        export(BBADFLDID, || Ok(id_of(pointer::text(name, "name")?)?.code() as BFLDID));

    /// Gives the name that the field tables have for an id. It lasts as long as the process.
    fn Bfname(id: BFLDID) -> *mut c_char = export(null_mut(), || {
        let (id, names) = (FieldId::from_code(id.into())?, names()?);
        let unknown = || ErrorKind::BadField.because(format!("no field table has {id}"));
        Ok(names.name(id).ok_or_else(unknown)?.as_ptr().cast_mut())
    });

    /// Gives the id of a BFLD_* type and a number, or BBADFLDID.
    fn Bmkfldid(r#type: c_int, number: BFLDID) -> BFLDID = export(BBADFLDID, || {
        let field_type = FieldType::from_code(r#type.into())?;
        Ok(FieldId::new(field_type, number.into())?.code() as BFLDID)
    });
}

fn part_of<T>(id: BFLDID, failure: T, part: impl FnOnce(FieldId) -> T) -> T {
    export(failure, || FieldId::from_code(id.into()).map(part))
}

exports! {
    /// Gives an id's BFLD_* type.
    fn Bfldtype(id: BFLDID) -> c_int = part_of(id, -1, |id| id.field_type() as c_int);

    /// Gives an id's number.
    fn Bfldno(id: BFLDID) -> BFLDID = part_of(id, -1, |id| id.number() as BFLDID);

    /// Gives an id's type as a field table spells it, such as "string".
    fn Btype(id: BFLDID) -> *mut c_char = type_name(id, &Rules::ENDUROX);
}

pub(super) fn type_name(id: BFLDID, rules: &Rules) -> *mut c_char {
    part_of(id, null_mut(), |id| {
        let name = match id.field_type() {
            FieldType::Ubf => rules.nested_type_names[0],
            FieldType::View => rules.nested_type_names[1],
            other => other.word(),
        };
        name.as_ptr().cast_mut()
    })
}
