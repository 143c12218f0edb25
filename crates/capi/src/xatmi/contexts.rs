use std::{mem::offset_of, ptr::without_provenance_mut};

use atmiq_client::transport::Credentials;

use super::{buffers::Buffer, prelude::*};
use crate::context::{new_context, park, unpark, with_slot};

/// Puts `next` in the thread's slot. A context that C has no handle for cannot return, so ends.
fn switch(slot: &mut Option<Box<Context>>, next: Option<Box<Context>>) -> TpResult<()> {
    match std::mem::replace(slot, next) {
        Some(mut previous) if previous.is_implicit() => previous.terminate(),
        Some(previous) => drop(park(previous)),
        None => {}
    }
    enter(slot)
}

fn enter(slot: &mut Option<Box<Context>>) -> TpResult<()> {
    Ok(slot.as_mut().map_or(Ok(()), |context| {
        context.client.coordinator().enter_thread()
    })?)
}

/// The user and password in `tpinfo`, if it has both. The password is in data, or else in passwd.
///
/// # Safety
/// `tpinfo` points to a TPINIT.
unsafe fn credentials(tpinfo: *const TPINIT) -> Result<Option<Credentials>> {
    // SAFETY: by this function's contract.
    let info = unsafe { &*tpinfo };
    let user = pointer::field_text(&info.usrname, "tpinfo->usrname")?;
    if user.is_empty() {
        return Ok(None);
    }
    let password = match info.datalen {
        0 => pointer::field_text(&info.passwd, "tpinfo->passwd")?.into(),
        // SAFETY: as above.
        len => unsafe { data(tpinfo, len) }?,
    };
    Ok((!password.is_empty()).then(|| Credentials::default().with_password(user, password)))
}

/// The bytes from the field `data` on, up to any NUL.
///
/// # Safety
/// `tpinfo` points to a TPINIT.
unsafe fn data(tpinfo: *const TPINIT, len: c_long) -> Result<Vec<u8>> {
    let start = offset_of!(TPINIT, data);
    let size = Buffer::find(tpinfo.cast(), "tpinfo")
        .map_or(0, Buffer::size)
        .max(size_of::<TPINIT>());
    let Some(len) = usize::try_from(len).ok().filter(|&len| len <= size - start) else {
        return Err(invalid(format!(
            "tpinfo->datalen is {len}, but its buffer has room for {}; \
             give tpalloc a size of sizeof(TPINIT) + datalen",
            size - start
        )));
    };
    // SAFETY: they lie within the structure, or within the buffer that tpalloc made for it.
    let bytes = unsafe { std::slice::from_raw_parts(tpinfo.cast::<u8>().add(start), len) };
    let text = bytes.iter().take_while(|&&byte| byte != 0);
    Ok(text.copied().collect())
}

exports! {
    /// Attaches to the daemon, which any first call also does. `tpinfo` may be NULL.
    fn tpinit(tpinfo: *mut TPINIT) -> c_int = status(|| {
        let info = tpinfo.as_ref();
        let name = info.map(|info| pointer::field_text(&info.cltname, "tpinfo->cltname"));
        let name = name.transpose()?.filter(|name| !name.is_empty());
        let credentials = info.map_or(Ok(None), |_| credentials(tpinfo))?;
        with_context(|context| {
            let client = context.timed_client()?;
            if let Some(credentials) = credentials {
                client.coordinator().set_credentials(credentials)?;
            }
            match name {
                Some(name) => Ok(client.set_name(name)?),
                None => Ok(client.session().attach()?),
            }
        })
    });

    /// Rolls back any transaction, closes and detaches. A later call attaches anew.
    fn tpterm() -> c_int = status(|| {
        if super::server::is_server_thread() {
            return Err(TpError::new(
                TPEPROTO,
                "a server's own thread stays attached",
            ));
        }
        with_slot(|slot| {
            match slot {
                Some(context) if !context.is_implicit() => context.terminate(),
                _ => switch(slot, None)?,
            }
            Ok(())
        })
    });

    /// Makes a context. With `auto_destroy` it is freed when a thread that is using it exits.
    /// With `auto_set` this thread starts to use it.
    fn tpnewctxt(auto_destroy: c_int, auto_set: c_int) -> TPCONTEXT_T = export(null_mut(), || {
        let mut context = new_context();
        context.ends_with_thread = auto_destroy != 0;
        let handle = without_provenance_mut(context.handle());
        with_slot(|slot| {
            match auto_set {
                0 => drop(park(context)),
                _ => switch(slot, Some(context))?,
            }
            Ok(handle)
        })
    });

    /// Frees a context that no other thread is using, and rolls back its transaction.
    fn tpfreectxt(context: TPCONTEXT_T) = export((), || {
        with_slot(|slot| {
            if let Some(mut current) = slot.take_if(|current| current.has_handle(context.addr())) {
                current.terminate();
            } else if !context.is_null() {
                let mut found = unpark(context.addr()).ok_or_else(no_such_context)?;
                // Both use this thread's resources, so the current one steps aside meanwhile.
                slot.iter_mut()
                    .for_each(|current| current.client.coordinator().leave_thread());
                let _ = found.client.coordinator().enter_thread();
                found.terminate();
                enter(slot)?;
            }
            Ok(())
        })
    });

    /// Takes the context, with its transaction, away from this thread and stores its handle.
    /// Gives TPMULTICONTEXTS, or TPNULLCONTEXT if the thread had none.
    fn tpgetctxt(context: *mut TPCONTEXT_T, flags: c_long) -> c_int = export(-1, || {
        pointer::check_flags(flags, TPNOFLAGS)?;
        let out = pointer::required(context, "context")?;
        with_slot(|slot| {
            let handle = slot.take().map(|mut current| {
                current.ends_with_thread &= !current.is_implicit();
                park(current)
            });
            *out = handle.map_or(null_mut(), without_provenance_mut);
            Ok(handle.map_or(TPNULLCONTEXT, |_| TPMULTICONTEXTS))
        })
    });

    /// Makes this thread use a context, or none with TPNULLCONTEXT. The one that it was using is
    /// set aside if it has a handle, and ends as by tpterm if not. TPETRAN: the context is in use
    /// here, but its branches could not be joined, and its transaction was rolled back.
    fn tpsetctxt(context: TPCONTEXT_T, flags: c_long) -> c_int = status(|| {
        pointer::check_flags(flags, TPNOFLAGS)?;
        with_slot(|slot| {
            if slot
                .as_ref()
                .is_some_and(|current| current.has_handle(context.addr()))
            {
                return Ok(());
            }
            let next =
                (!context.is_null()).then(|| unpark(context.addr()).ok_or_else(no_such_context));
            switch(slot, next.transpose()?)
        })
    });
}

fn no_such_context() -> TpError {
    TpError::new(
        TPENOENT,
        "no such context: it was freed, or another thread is using it",
    )
}
