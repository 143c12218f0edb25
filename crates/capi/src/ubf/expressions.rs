//! Boolean expressions.

use std::{
    collections::BTreeMap,
    ffi::{c_char, c_int},
    ptr::null_mut,
    sync::Arc,
};

use atmiq_client::transport::fork::ForkSafe;
use atmiq_proto::{
    format::{
        expression::{
            Expression,
            ubf::{UbfField, parse},
        },
        ubf::Error,
    },
    model::Rules,
};

use super::{
    arguments::view,
    constants::*,
    errors::{export, in_memory},
    memory::no_memory,
    names::id_of,
};
use crate::pointer::{self, invalid};

/// The trees, by the address of their handles. A handle is a byte from `malloc`, because Tuxedo
/// programs release it with `free`; such a tree goes when its address is next used for a handle.
static TREES: ForkSafe<BTreeMap<usize, Arc<Expression<UbfField>>>> = ForkSafe::new(BTreeMap::new());

fn unknown_tree() -> Error {
    invalid("the tree is not from Bboolco, or was freed").into()
}

exports! {
    /// Compiles an expression, such as "AMOUNT > 100 && NAME %% 'J.*'".
    /// Any thread may use the tree.
    fn Bboolco(expression: *const c_char) -> *mut c_char = compile(expression, &Rules::ENDUROX);
}

pub(super) unsafe fn compile(expression: *const c_char, rules: &Rules) -> *mut c_char {
    export(null_mut(), || {
        // SAFETY: by the contract in `pointer`.
        let text = unsafe { pointer::bytes(expression, "expression") }?;
        let expression = parse(text, &id_of, rules)?;
        // SAFETY: no conditions.
        let handle = unsafe { libc::calloc(1, 1) };
        if handle.is_null() {
            return Err(no_memory(1));
        }
        TREES.with(|trees| trees.insert(handle.addr(), expression.into()));
        Ok(handle.cast())
    })
}

exports! {
    /// Gives 1 if the expression holds for the buffer, or 0 if not.
    fn Bboolev(buffer: *const UBFH, tree: *const c_char) -> c_int = in_memory(-1, || {
        let buffer = view(buffer)?;
        let tree = TREES.with(|trees| trees.get(&tree.addr()).cloned());
        let tree = tree.ok_or_else(unknown_tree)?;
        let holds = tree.holds(&buffer)?;
        super::note_arithmetic();
        Ok(holds.into())
    });

    /// Frees a tree. NULL is fine; a foreign or freed pointer only sets Berror.
    fn Btreefree(tree: *mut c_char) = export((), || {
        if !tree.is_null() {
            (TREES.with(|trees| trees.remove(&tree.addr()))).ok_or_else(unknown_tree)?;
            // SAFETY: from this allocator, and only the caller who removed it frees it.
            libc::free(tree.cast());
        }
        Ok(())
    });
}
