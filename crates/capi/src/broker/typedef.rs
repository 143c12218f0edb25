//! The definitions of event types.

use std::{
    ffi::{c_char, c_int, c_short},
    ptr::without_provenance_mut,
};

use atmiq_proto::{
    format::event::{Code, Event, TypeDef, Verdict},
    wire::TypeAccess,
};

use super::{
    client::visible_types,
    error::guard,
    event::visible_definition,
    field_generic::code_of,
    handles::{Registry, c_string_list, optional_text, out, text},
    types::{AW_STORAGE_GUARANTEED, AW_STORAGE_VOLATILE, BrokerClient, BrokerError, BrokerTypeDef},
};

/// Programs never free a definition, so equal ones share an entry.
static DEFINITIONS: Registry<TypeDef> = Registry::new(Code::InvalidTypedef);

unsafe fn give_names(
    n: *mut c_int,
    names: *mut *mut *mut c_char,
    list: impl FnOnce() -> Verdict<Vec<String>>,
) -> BrokerError {
    guard(|| {
        // SAFETY: the caller's contract is this function's.
        let (n, names) = unsafe { (out(n)?, out(names)?) };
        let list = list()?;
        names.set(c_string_list(&list)?);
        n.set(list.len() as c_int);
        Ok(())
    })
}

fn type_names(client: BrokerClient, keep: fn(&TypeAccess) -> bool) -> Verdict<Vec<String>> {
    let types = visible_types(client)?.into_iter().filter(keep);
    Ok(types.map(|access| access.definition.name).collect())
}

/// The definition is the library's, and lasts as long as the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetEventTypeDef(
    client: BrokerClient,
    type_name: *const c_char,
    definition: *mut BrokerTypeDef,
) -> BrokerError {
    guard(|| {
        // SAFETY: by the contract in `pointer`.
        let (name, definition) = unsafe { (text(type_name)?, out(definition)?) };
        let wanted = visible_definition(client, name)?;
        let mut known = DEFINITIONS.all().into_iter();
        definition.set(match known.find(|(_, known)| *known == wanted) {
            Some((number, _)) => without_provenance_mut(number),
            None => DEFINITIONS.insert(TypeDef::clone(&wanted)),
        });
        Ok(())
    })
}

/// A NULL field means the top level. One `free` releases a list of names, here and below.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetTypeDefFieldNames(
    definition: BrokerTypeDef,
    field: *const c_char,
    n: *mut c_int,
    names: *mut *mut *mut c_char,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    let path = unsafe { optional_text(field) };
    let list = || {
        let definition = DEFINITIONS.get(definition)?;
        Event::new(&definition.name).field_names(path?, Some(&definition))
    };
    // SAFETY: as above.
    unsafe { give_names(n, names, list) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetTypeDefFieldType(
    definition: BrokerTypeDef,
    field: *const c_char,
    field_type: *mut c_short,
) -> BrokerError {
    guard(|| {
        // SAFETY: by the contract in `pointer`.
        let (path, field_type) = unsafe { (text(field)?, out(field_type)?) };
        let definition = DEFINITIONS.get(definition)?;
        let kind = Event::new(&definition.name).field_kind(path, Some(&definition))?;
        field_type.set(code_of(kind));
        Ok(())
    })
}

/// 0 if its events never expire.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetTypeDefTimeToLive(
    definition: BrokerTypeDef,
    seconds: *mut c_int,
) -> BrokerError {
    guard(|| {
        let lifetime = DEFINITIONS.get(definition)?.time_to_live;
        let whole = lifetime.map_or(0, |time| time.as_millis().div_ceil(1000));
        // SAFETY: by the contract in `pointer`.
        unsafe { out(seconds) }?.set(whole.try_into().unwrap_or(c_int::MAX));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetTypeDefStorageType(
    definition: BrokerTypeDef,
    storage: *mut c_int,
) -> BrokerError {
    guard(|| {
        let kind = match DEFINITIONS.get(definition)?.is_guaranteed {
            true => AW_STORAGE_GUARANTEED,
            false => AW_STORAGE_VOLATILE,
        };
        // SAFETY: by the contract in `pointer`.
        unsafe { out(storage) }?.set(kind);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetEventTypeNames(
    client: BrokerClient,
    n: *mut c_int,
    names: *mut *mut *mut c_char,
) -> BrokerError {
    let list = || type_names(client, |_| true);
    // SAFETY: by the contract in `pointer`.
    unsafe { give_names(n, names, list) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetCanPublishNames(
    client: BrokerClient,
    n: *mut c_int,
    names: *mut *mut *mut c_char,
) -> BrokerError {
    let list = || type_names(client, |access| access.can_publish);
    // SAFETY: by the contract in `pointer`.
    unsafe { give_names(n, names, list) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetCanSubscribeNames(
    client: BrokerClient,
    n: *mut c_int,
    names: *mut *mut *mut c_char,
) -> BrokerError {
    let list = || type_names(client, |access| access.can_subscribe);
    // SAFETY: by the contract in `pointer`.
    unsafe { give_names(n, names, list) }
}
