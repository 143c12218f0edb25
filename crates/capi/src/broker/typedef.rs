//! The definitions of event types.

use atmiq_proto::wire::TypeAccess;

use super::*;

/// Programs never free a definition, so equal ones share an entry.
static DEFINITIONS: Registry<TypeDef> = Registry::new(Code::InvalidTypedef);

unsafe fn give_type_names(
    client: BrokerClient,
    n: *mut c_int,
    names: *mut *mut *mut c_char,
    keep: fn(&TypeAccess) -> bool,
) -> Verdict<()> {
    let list = || {
        let types = handle(client)?.types()?.into_iter().filter(keep);
        Ok(types.map(|access| access.definition.name).collect())
    };
    // SAFETY: the caller's contract is this function's.
    unsafe { give_list(n, names, list, c_string_list) }
}

calls!(
    /// The definition is the library's, and lasts as long as the process.
    fn awGetEventTypeDef(
        client: BrokerClient,
        type_name: *const c_char,
        definition: *mut BrokerTypeDef,
    ) {
        let name = text(type_name)?;
        give(definition, || {
            let wanted = handle(client)?.definition(name)?;
            let known = DEFINITIONS.find(|known| *known == *wanted);
            Ok(known.unwrap_or_else(|| DEFINITIONS.insert(TypeDef::clone(&wanted))))
        })
    }

    /// A NULL field means the top level. One `free` releases a list of names, here and below.
    fn awGetTypeDefFieldNames(
        definition: BrokerTypeDef,
        field: *const c_char,
        n: *mut c_int,
        names: *mut *mut *mut c_char,
    ) {
        let list = || {
            let definition = DEFINITIONS.get(definition)?;
            Event::new(&definition.name).field_names(optional_text(field)?, Some(&definition))
        };
        give_list(n, names, list, c_string_list)
    }

    fn awGetTypeDefFieldType(
        definition: BrokerTypeDef,
        field: *const c_char,
        field_type: *mut c_short,
    ) {
        let (path, definition) = (text(field)?, DEFINITIONS.get(definition)?);
        let kind = Event::new(&definition.name).field_kind(path, Some(&definition));
        give(field_type, || Ok(kind? as c_short))
    }

    /// 0 if its events never expire.
    fn awGetTypeDefTimeToLive(definition: BrokerTypeDef, seconds: *mut c_int) {
        let lifetime = DEFINITIONS.get(definition)?.time_to_live;
        let whole = lifetime.map_or(0, |time| time.as_millis().div_ceil(1000));
        put(seconds, saturated(whole))
    }

    fn awGetTypeDefStorageType(definition: BrokerTypeDef, storage: *mut c_int) {
        match DEFINITIONS.get(definition)?.is_guaranteed {
            true => put(storage, AW_STORAGE_GUARANTEED),
            false => put(storage, AW_STORAGE_VOLATILE),
        }
    }

    fn awGetEventTypeNames(client: BrokerClient, n: *mut c_int, names: *mut *mut *mut c_char) {
        give_type_names(client, n, names, |_| true)
    }

    fn awGetCanPublishNames(client: BrokerClient, n: *mut c_int, names: *mut *mut *mut c_char) {
        give_type_names(client, n, names, |access| access.can_publish)
    }

    fn awGetCanSubscribeNames(client: BrokerClient, n: *mut c_int, names: *mut *mut *mut c_char) {
        give_type_names(client, n, names, |access| access.can_subscribe)
    }
);
