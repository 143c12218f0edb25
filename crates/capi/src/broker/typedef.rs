//! The definitions of event types.

use atmiq_proto::wire::TypeAccess;

use super::{field_generic::code_of, *};

/// Programs never free a definition, so equal ones share an entry.
static DEFINITIONS: Registry<TypeDef> = Registry::new(Code::InvalidTypedef);

unsafe fn give_type_names(
    client: BrokerClient,
    n: *mut c_int,
    names: *mut *mut *mut c_char,
    keep: fn(&TypeAccess) -> bool,
) -> BrokerError {
    let list = || {
        let types = CLIENTS.get(client)?.types()?.into_iter().filter(keep);
        Ok(types.map(|access| access.definition.name).collect())
    };
    // SAFETY: the caller's contract is this function's.
    guard(|| unsafe { give_list(n, names, list, c_string_list) })
}

/// The definition is the library's, and lasts as long as the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetEventTypeDef(
    client: BrokerClient,
    type_name: *const c_char,
    definition: *mut BrokerTypeDef,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe {
        let name = text(type_name)?;
        give(definition, || {
            let wanted = CLIENTS.get(client)?.definition(name)?;
            let known = DEFINITIONS.find(|known| *known == *wanted);
            Ok(known.unwrap_or_else(|| DEFINITIONS.insert(TypeDef::clone(&wanted))))
        })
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
    guard(|| unsafe {
        let list = || {
            let definition = DEFINITIONS.get(definition)?;
            Event::new(&definition.name).field_names(optional_text(field)?, Some(&definition))
        };
        give_list(n, names, list, c_string_list)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetTypeDefFieldType(
    definition: BrokerTypeDef,
    field: *const c_char,
    field_type: *mut c_short,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe {
        let (path, definition) = (text(field)?, DEFINITIONS.get(definition)?);
        let kind = Event::new(&definition.name).field_kind(path, Some(&definition));
        give(field_type, || kind.map(code_of))
    })
}

/// 0 if its events never expire.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetTypeDefTimeToLive(
    definition: BrokerTypeDef,
    seconds: *mut c_int,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe {
        let lifetime = DEFINITIONS.get(definition)?.time_to_live;
        let whole = lifetime.map_or(0, |time| time.as_millis().div_ceil(1000));
        give(seconds, || Ok(whole.try_into().unwrap_or(c_int::MAX)))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetTypeDefStorageType(
    definition: BrokerTypeDef,
    storage: *mut c_int,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe {
        let kind = match DEFINITIONS.get(definition)?.is_guaranteed {
            true => AW_STORAGE_GUARANTEED,
            false => AW_STORAGE_VOLATILE,
        };
        give(storage, || Ok(kind))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetEventTypeNames(
    client: BrokerClient,
    n: *mut c_int,
    names: *mut *mut *mut c_char,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    unsafe { give_type_names(client, n, names, |_| true) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetCanPublishNames(
    client: BrokerClient,
    n: *mut c_int,
    names: *mut *mut *mut c_char,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    unsafe { give_type_names(client, n, names, |access| access.can_publish) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetCanSubscribeNames(
    client: BrokerClient,
    n: *mut c_int,
    names: *mut *mut *mut c_char,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    unsafe { give_type_names(client, n, names, |access| access.can_subscribe) }
}
