//! How a call is exported. cbindgen expands no macros, so `headers/src/broker.rs` reads `calls!`
//! and `family!` itself, and must follow any change to their syntax.

/// Exports each function. Its body gives a `Verdict`, and may follow the pointers from C.
///
/// A function without a result type gives a `BrokerError`. Any other gives zero or NULL when it
/// fails. `#[twin(name)]` adds its transactional name; either name takes either kind of client.
macro_rules! calls {
    ($(
        $(#[doc = $doc:literal])*
        $(#[twin($twin:ident)])?
        fn $name:ident $parameters:tt $(-> $value:ty)? $body:block
    )*) => {$(
        call!($name $parameters $(-> $value)? $body);
        $(call!($twin $parameters $body);)?
    )*};
}

/// Exports one function under each name of a table, with `T` as the type beside that name.
macro_rules! family {
    (fn each $parameters:tt $body:block $($(#[doc = $doc:literal])* $name:ident: $T:ty,)*) => {$(
        const _: () = {
            type T = $T;
            call!($name $parameters $body);
        };
    )*};
}

macro_rules! call {
    ($name:ident $parameters:tt $body:block) => {
        exports! { fn $name $parameters -> BrokerError = error::guard(|| $body); }
    };
    ($name:ident $parameters:tt -> $value:ty $body:block) => {
        exports! { fn $name $parameters -> $value = error::guard_value(|| $body); }
    };
}
