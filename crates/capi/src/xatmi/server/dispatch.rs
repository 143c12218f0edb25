//! One request in a server, and the Rust halves of `tpreturn` and `tpforward`.
//!
//! Those two reply and return. Only then does the C shim jump, over C frames alone.

use std::time::Instant;

use atmiq_client::xatmi::{
    Extras, Notes,
    server::{complain, conversion},
};
use atmiq_proto::wire::{Ending, Job, Response};

use super::{
    CFunction, TPSVCINFO,
    state::{Phase, Server, with_client},
};
use crate::{
    ubf::names,
    xatmi::{
        buffers::{Buffer, Request},
        call_info::note_failures,
        calls, client_id,
        prelude::*,
    },
};

unsafe extern "C" {
    fn atmiq_private_run_service(
        service: unsafe extern "C" fn(*mut TPSVCINFO),
        info: *mut TPSVCINFO,
        jumps: c_int,
    );
}

pub(super) fn perform(server: &Server, job: Job, jumps: bool) {
    let began = server.options.logs_requests.then(Instant::now);
    match prepare(server, &job) {
        Ok((function, mut info, _request)) => {
            // SAFETY: the application's own function, with a request that outlives the call.
            unsafe { atmiq_private_run_service(function.entry, &mut info, jumps.into()) };
            if server.phase.get() != Phase::Replied && !server.is_forked() {
                let cause = format!("service {} did not call tpreturn", job.service);
                finish(server, Ending::failed(cause));
            }
        }
        Err(error) => finish(server, Ending::Return(Response::Error(error))),
    }
    if let Some(began) = began {
        let (service, sender, took) = (&job.service, &job.sender, began.elapsed().as_secs_f64());
        complain(format_args!("served {service} for {sender} in {took:.6} s"));
    }
}

fn prepare(server: &Server, job: &Job) -> Result<(CFunction, TPSVCINFO, Request)> {
    let service = &job.service;
    let function = (server.table.find(service.as_str()))
        .ok_or_else(|| ErrorKind::NoService.because(format!("{service} is no longer offered")))?;
    with_context(|context| {
        context.last_priority = job.priority;
        match context.client.coordinator().abort_cause() {
            None => Ok(()),
            Some(cause) => Err(ErrorKind::TransactionEnded.because(format!(
                "the server of {service} could not join the transaction: {cause}"
            ))),
        }
    })?;
    let mut notes = Extras::of(&job.content).notes;
    let mut conversions = server.options.conversions.iter();
    let wanted = conversions.find(|(name, _)| *name == function.name);
    let converted = match wanted {
        Some(&(_, wanted)) => conversion::apply(wanted, &job.content, names)
            .map_err(|cause| {
                ErrorKind::ServiceError.because(format!("the request for {service}: {cause}"))
            })?
            // If an earlier server converted it the other way, it is now as its caller sent it.
            .inspect(|_| notes.conversion = notes.conversion.xor(Some(wanted))),
        None => None,
    };
    let content = converted.as_ref().unwrap_or(&job.content);
    let (request, data, len) = Request::new(content, notes.room, function.dialect)?;
    let mut info = TPSVCINFO {
        name: pointer::text_array(service.as_str()),
        data,
        len,
        flags: job.transaction.map_or(0, |_| TPTRAN)
            | if job.expects_reply { 0 } else { TPNOREPLY },
        cd: 0,
        appkey: job.content.app_key,
        cltid: CLIENTID { clientdata: [0; _] },
        fname: pointer::text_array(&function.name),
    };
    let cltid = &mut info.cltid.clientdata;
    client_id::fill(cltid, function.dialect, &job.sender, notes.stamp);
    note_failures(job.failures.clone());
    server.phase.set(Phase::InService(notes));
    Ok((function, info, request))
}

fn finish(server: &Server, ending: Ending) {
    server.phase.set(Phase::Replied);
    if let Err(error) = with_client(|client| client.server().finish_job(ending)) {
        complain(format_args!("cannot reply: {error}"));
    }
}

/// Ends the service with what `ending` makes, and frees `data`. Says whether there was one to end.
fn leave(
    call: &str,
    data: *mut c_char,
    ending: impl FnOnce(&Server, Notes) -> Result<Ending>,
) -> c_int {
    export(0, || {
        let server = Server::current().ok();
        let Some((server, Phase::InService(notes))) = server.as_ref().map(|s| (s, s.phase.get()))
        else {
            let problem = format!("{call} was called outside a service");
            return Err(TpError::new(TPEPROTO, problem));
        };
        let ending = ending(server, notes)
            .unwrap_or_else(|cause| Ending::failed(format!("{call}: {cause}")));
        finish(server, ending);
        if let Ok(buffer) = Buffer::find(data, "data") {
            buffer.free();
        }
        Ok(1)
    })
}

exports! {
    fn atmiq_private_return(
        rval: c_int, rcode: c_long, data: *mut c_char, len: c_long, flags: c_long,
    ) -> c_int = leave("tpreturn", data, |server, request| {
        server.is_exiting.set(rval == TPEXIT);
        pointer::check_flags(flags, TPSOFTERR | TPSOFTTIMEOUT)?;
        // SAFETY: `leave` sends the ending, which drops it, before it frees the buffer.
        let mut content = Buffer::find(data, "data")?.lend(len)?;
        if let Some(applied) = request.conversion {
            content = conversion::undo(applied, &content, names)?.unwrap_or(content);
        }
        content.user_code = rcode;
        Ok(Ending::Return(match (rval, c_int::try_from(rcode)) {
            _ if flags & TPSOFTTIMEOUT != 0 => Response::SoftError(TPETIME, content),
            (_, Ok(code @ 1..=TPMAXVAL)) if flags == TPSOFTERR => {
                Response::SoftError(code, content)
            }
            _ if flags == TPSOFTERR => {
                return Err(invalid(format!("with TPSOFTERR, {rcode} is not a tperrno")));
            }
            (TPSUCCESS, _) => Response::Success(content),
            // XATMI takes any other value for TPFAIL.
            _ => Response::Failure(content),
        }))
    });

    fn atmiq_private_forward(
        svc: *const c_char, data: *mut c_char, len: c_long, flags: c_long,
    ) -> c_int = leave("tpforward", data, |_, request| {
        pointer::check_flags(flags, TPNOFLAGS)?;
        let mut next = with_context(|context| calls::invocation(context, svc, data, len))?;
        Extras::edit(&mut next.content, |Extras { notes, .. }| {
            (notes.stamp, notes.conversion) = (request.stamp, request.conversion)
        });
        Ok(Ending::Forward(next.service, next.content, next.priority))
    });
}
