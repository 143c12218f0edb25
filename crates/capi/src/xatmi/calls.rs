//! Calling services.

use atmiq_client::{CallOptions, Client, Invocation, xatmi::Extras};
use atmiq_proto::{
    model::{BufferType, Name, Priority},
    wire::Response,
};

use super::{buffers::Buffer, errors::set_urcode, prelude::*, timeouts};
use crate::{participant, pointer::required};

const COMMON_FLAGS: c_long = TPNOBLOCK | TPNOTIME | TPSIGRSTRT | TPNOABORT | TPTRANSUSPEND;

/// Reads a request, and spends the priority that `tpsprio` set for it. It borrows from `data`.
pub(super) unsafe fn invocation(
    context: &mut Context,
    svc: *const c_char,
    data: *const c_char,
    len: c_long,
) -> Result<Invocation> {
    // SAFETY: by the contract in `pointer`.
    let name = unsafe { pointer::text(svc, "svc") }?;
    // A name that no server could offer is a service that is not there.
    let kind = match name {
        "" => ErrorKind::InvalidArgument,
        _ => ErrorKind::NoService,
    };
    let service = Name::for_service(name).map_err(|cause| kind.because(format!("svc: {cause}")))?;
    // SAFETY: every caller sends the request, which drops it, before it touches a buffer.
    let mut content = unsafe { Buffer::find(data, "data")?.lend(len) }?;
    Extras::edit(&mut content, |extras| extras.notes.stamp = context.stamp);
    Ok(Invocation {
        service,
        content,
        priority: context.spend_priority(),
    })
}

/// Where a reply goes.
struct Inbox<'a> {
    data: &'a mut *mut c_char,
    len: &'a mut c_long,
    buffer: Buffer,
    keeps_type: bool,
}

impl Inbox<'_> {
    unsafe fn new(data: *mut *mut c_char, len: *mut c_long, flags: c_long) -> Result<Self> {
        // SAFETY: by the contract in `pointer`.
        let (data, len) = unsafe { (required(data, "odata")?, required(len, "olen")?) };
        Ok(Self {
            buffer: Buffer::find(*data, "*odata")?,
            data,
            len,
            keeps_type: flags & TPNOCHANGE != 0,
        })
    }

    fn fill(
        &mut self,
        client: &mut Client,
        response: &Response,
        call: CallOptions,
    ) -> TpResult<()> {
        if let Some(content) = response.content() {
            set_urcode(content.user_code);
            let received = match content.buffer_type {
                BufferType::Null => Ok((self.buffer, 0)),
                found if self.keeps_type && self.buffer.buffer_type() != Ok(found) => {
                    Err(ErrorKind::WrongType
                        .because(format!("the reply is {}, and *odata is not", found.name())))
                }
                _ => self.buffer.receive(content),
            };
            let (buffer, len) =
                received.inspect_err(|error| client.coordinator().note_failure(error, call))?;
            (*self.data, *self.len) = (buffer.start, len);
        }
        match response {
            Response::Success(_) => Ok(()),
            Response::Failure(_) => Err(TpError::new(TPESVCFAIL, "the service returned TPFAIL")),
            Response::SoftError(code, _) => {
                Err(TpError::new(*code, "the service chose this error"))
            }
            Response::Error(error) => Err(error.clone().into()),
        }
    }
}

/// Runs `call` with the client that the thread's work belongs to.
fn with_caller<T>(
    context: &mut Context,
    call: impl FnOnce(&mut Client) -> TpResult<T>,
) -> TpResult<T> {
    let mut call = Some(call);
    let once = |client: &mut Client| {
        call.take()
            .map(|call| call(client))
            .ok_or_else(|| invalid("no client"))
    };
    participant::route(context, once)?
}

exports! {
    /// Calls a service and waits for its reply, which goes into `*odata` as in tpdequeue.
    /// A reply with no buffer leaves `*odata` alone and sets `*olen` to 0. `idata` may be NULL.
    /// Flags: TPNOTRAN, TPNOCHANGE, TPNOBLOCK, TPNOTIME, TPSIGRSTRT, TPNOABORT.
    fn tpcall(
        svc: *const c_char, idata: *const c_char, ilen: c_long, odata: *mut *mut c_char,
        olen: *mut c_long, flags: c_long,
    ) -> c_int = status(|| {
        pointer::check_flags(flags, COMMON_FLAGS | TPNOTRAN | TPNOCHANGE)?;
        let mut inbox = Inbox::new(odata, olen, flags)?;
        with_context(|context| {
            let what = invocation(context, svc, idata, ilen)?;
            let options = timeouts::call_options(context, flags)?;
            with_caller(context, |client| {
                let response = client.caller().call(what, options)?;
                inbox.fill(client, &response, options)
            })
        })
    });

    /// Calls a service and gives a descriptor for tpgetrply, or 0 with TPNOREPLY.
    fn tpacall(svc: *const c_char, data: *const c_char, len: c_long, flags: c_long) -> c_int =
        export(-1, || {
            pointer::check_flags(flags, COMMON_FLAGS | TPNOTRAN | TPNOREPLY)?;
            with_context(|context| {
                let what = invocation(context, svc, data, len)?;
                let options = timeouts::call_options(context, flags)?;
                with_caller(context, |client| {
                    Ok(match flags & TPNOREPLY {
                        0 => client.caller().start(what, options)? as c_int,
                        _ => (client.caller().call_without_reply(what, options)).map(|()| 0)?,
                    })
                })
            })
        });

    /// Takes the reply for `*cd`, or with TPGETANY any reply, and then sets `*cd`. With TPNOBLOCK,
    /// fails with TPEBLOCK if it has not come. A descriptor survives a timeout and a signal.
    fn tpgetrply(cd: *mut c_int, data: *mut *mut c_char, len: *mut c_long, flags: c_long) -> c_int =
        status(|| {
            pointer::check_flags(flags, COMMON_FLAGS | TPGETANY | TPNOCHANGE)?;
            let (cd, mut inbox) = (required(cd, "cd")?, Inbox::new(data, len, flags)?);
            let wanted = (flags & TPGETANY == 0).then(|| cd.cast_unsigned());
            with_context(|context| {
                // Whether a reply belongs to the transaction was settled by its call.
                let options = timeouts::call_options(context, flags | TPNOTRAN)?;
                with_caller(context, |client| {
                    let (descriptor, response) = client.caller().collect(wanted, options)?;
                    *cd = descriptor as c_int;
                    inbox.fill(client, &response?, options)
                })
            })
        });

    /// Gives up the reply for `cd`. The service still runs.
    fn tpcancel(cd: c_int) -> c_int = cancel(cd, Dialect::Endurox);
}

pub(super) fn cancel(cd: c_int, dialect: Dialect) -> c_int {
    let descriptor = cd.cast_unsigned();
    let cancel = |client: &mut Client| {
        if !dialect.rules().cancels_in_transaction && client.caller().is_in_transaction(descriptor)
        {
            return Err(TpError::new(
                TPETRAN,
                "the call is in the transaction; take its reply, or abort",
            ));
        }
        Ok(client.caller().discard(descriptor)?)
    };
    status(|| with_context(|context| with_caller(context, cancel)))
}

exports! {
    /// Sets the priority of the next request: 50 plus `prio`, or with TPABSOLUTE `prio` itself.
    fn tpsprio(prio: c_int, flags: c_long) -> c_int = status(|| {
        pointer::check_flags(flags, TPABSOLUTE)?;
        let priority = match flags {
            TPABSOLUTE => prio.into(),
            _ => (i64::from(Priority::default()) + i64::from(prio)).clamp(1, 100),
        };
        with_context(|context| {
            context.next_priority = Some(priority.try_into()?);
            Ok(())
        })
    });

    /// Gives the priority of the last request that was sent or received.
    fn tpgprio() -> c_int = export(-1, || {
        with_context(|context| Ok(context.last_priority.get().into()))
    });
}
