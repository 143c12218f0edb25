//! Taking a message in. Whatever can fail comes first, so that a refusal leaves no trace.

use std::sync::Arc;

use atmiq_proto::model::{
    Disposition, ErrorKind, FirstNumber, IncidentKind, Result, Sequenced, Thread,
};

use super::{
    delivery::{Parcel, may_pass},
    memory::Recall,
    notice::GapCause,
    reading::{Link, Reading, read},
    record::{Goal, Passage},
    sequencer::Sequencer,
    shared::Shared,
    stream::{Stream, Verdict},
};
use crate::{config::OnGap, core::Core};

impl Sequencer {
    pub fn accept(&mut self, core: &mut Core, parcel: &Parcel) -> Result<Sequenced> {
        core.budget.scan(parcel.body.content.data.len());
        let reading = read(&self.shared.config, &parcel.body.content)?;
        if let Some(party) = &reading.outbound {
            let counters = &self.shared.outbound;
            self.check_limit(counters.contains_key(party), counters.len())?;
        }
        let mut ack_number = reading.label.number.map(u64::cast_signed);
        let reuses_before = self.shared.counters.reused;
        let disposition = match reading.link {
            Some(link) => {
                let stream = reading.label.stream.clone();
                let disposition = self.control_link(core, parcel, reading, link)?;
                let stream = stream.and_then(|name| self.streams.get(&name));
                // A reset that is under way leaves it with none.
                let next =
                    (stream.filter(|_| self.releasing.is_none())).and_then(Stream::next_number);
                ack_number = Some(next.map_or(-1, u64::cast_signed));
                disposition
            }
            None => self.sort(core, parcel, reading)?,
        };
        let counters = &mut self.shared.counters;
        counters.total += u64::from(disposition != Disposition::LinkControl);
        counters.unnumbered += u64::from(disposition == Disposition::Unnumbered);
        counters.passed_through += u64::from(disposition == Disposition::PassedThrough);
        Ok(Sequenced {
            disposition,
            ack_number,
            reused: counters.reused > reuses_before,
        })
    }

    fn sort(&mut self, core: &mut Core, parcel: &Parcel, reading: Reading) -> Result<Disposition> {
        if reading.is_passed_through {
            self.send_on(core, parcel, Passage::PassedThrough)?;
            return Ok(Disposition::PassedThrough);
        }
        let recall = recall_identity(&self.shared, &reading);
        if recall == Recall::Repeated {
            return self.set_aside(core, parcel, reading.label, IncidentKind::Duplicated);
        }
        if let (Some(stream), Some(number)) = (reading.label.stream.clone(), reading.label.number) {
            return self.put_in_order(core, parcel, reading, recall, &stream, number);
        }
        if reading.identity.is_some() {
            self.shared.check_room_to_remember()?;
        }
        let placed = self.send_on(core, parcel, Passage::Ordinary)?;
        self.shared.remember(reading.identity, None, reading.digest);
        if recall == Recall::Reused {
            self.count(core, IncidentKind::Reused, reading.label, placed);
        }
        Ok(match self.shared.config.fields.stream {
            Some(_) => Disposition::Unnumbered,
            None => Disposition::Released,
        })
    }

    fn put_in_order(
        &mut self,
        core: &mut Core,
        parcel: &Parcel,
        reading: Reading,
        by_identity: Recall,
        name: &str,
        number: u64,
    ) -> Result<Disposition> {
        let config = Arc::clone(&self.shared.config);
        self.check_room_for(name)?;
        let shared = &mut self.shared;
        let verdict = match self.streams.get(name) {
            Some(stream) => stream.judge(number, &reading, shared),
            None => {
                Stream::new(name, config.first_sequence, shared).judge(number, &reading, shared)
            }
        }?;
        let is_awaited = matches!(verdict, Verdict::InTurn(place)
            if self.streams.get(name).is_some_and(|stream| stream.holds_any(place.thread)));
        // Refused, an awaited message might be given up for a delay that is not its sender's.
        if !is_awaited {
            self.shared.check_room_to_remember()?;
        }
        let (place, placed, disposition) = match verdict {
            Verdict::SetAside(kind) => {
                let disposition = self.set_aside(core, parcel, reading.label, kind)?;
                self.shared.remember(reading.identity, None, reading.digest);
                return Ok(disposition);
            }
            Verdict::Extra(place) => {
                let placed = self.send_on(core, parcel, Passage::Ordinary)?;
                self.streams[name].remember(place, &reading, &mut self.shared);
                (place, placed, Disposition::Released)
            }
            Verdict::InTurn(place) => {
                let placed = match self.send_on(core, parcel, Passage::Ordinary) {
                    Err(cause)
                        if may_pass(&cause) && is_awaited && self.shared.outbox.is_empty() =>
                    {
                        let kept = self.keep(core, parcel)?;
                        self.shared.make_due(kept.message, Passage::Ordinary);
                        kept
                    }
                    result => result?,
                };
                self.change(name, |stream, shared| stream.pass(place, &reading, shared));
                if is_awaited {
                    self.release(core, name, Goal::InTurn(place.thread));
                }
                (place, placed, Disposition::Released)
            }
            Verdict::Ahead(place, gap) => {
                let is_gap_large = gap > config.large_gap.into();
                let leaves_at_once = is_gap_large && config.on_gap == OnGap::Release;
                match leaves_at_once {
                    true => self.check_way_out()?,
                    false => self.check_room_to_hold(core)?,
                }
                let kept = self.keep(core, parcel)?;
                self.shared
                    .remember(reading.identity.clone(), None, reading.digest);
                self.change(name, |stream, shared| {
                    stream.hold(place, kept.message, &reading, shared);
                });
                if is_gap_large {
                    self.stop_waiting(core, name, place.thread, GapCause::LargeGap);
                }
                match leaves_at_once {
                    true => (place, kept, Disposition::Released),
                    false => (place, kept, Disposition::Held),
                }
            }
        };
        self.shared.counters.resent += u64::from(place.thread == Thread::Resend);
        if place.is_reused || by_identity == Recall::Reused {
            self.count(core, IncidentKind::Reused, reading.label, placed);
        }
        Ok(disposition)
    }

    /// Such a message should be a bare header. Content is not dropped, but goes on unnumbered.
    fn control_link(
        &mut self,
        core: &mut Core,
        parcel: &Parcel,
        reading: Reading,
        link: Link,
    ) -> Result<Disposition> {
        let name = reading.label.stream.clone();
        if let Some(name) = &name {
            self.check_room_for(name)?;
            self.shared.secure_records(core)?;
        }
        let recall = recall_identity(&self.shared, &reading);
        let (disposition, kept) = if !link.has_content {
            (Disposition::LinkControl, None)
        } else if recall == Recall::Repeated {
            let kind = IncidentKind::Duplicated;
            (self.set_aside(core, parcel, reading.label, kind)?, None)
        } else {
            self.check_way_out()?;
            self.shared.check_room_to_remember()?;
            let kept = self.keep(core, parcel)?;
            self.shared.remember(reading.identity, None, reading.digest);
            if recall == Recall::Reused {
                self.count(core, IncidentKind::Reused, reading.label, kept);
            }
            (Disposition::Unnumbered, Some(kept.message))
        };
        if let Some(name) = name
            && (link.resynchronises || !self.streams.contains_key(&name))
        {
            let (next, then) = (Some(FirstNumber::Adopt), kept);
            self.release(core, &name, Goal::Reset { next, then });
        } else if let Some(message) = kept {
            self.shared.make_due(message, Passage::Ordinary);
        }
        Ok(disposition)
    }

    pub fn check_room_to_hold(&self, core: &Core) -> Result<()> {
        let (name, most) = (&self.shared.name, self.shared.config.max_held);
        match self.held_count(core) < most as u64 {
            true => Ok(()),
            false => Err(ErrorKind::Full.because(format!(
                "sequencer {name} can hold no more messages: max_held is {most}"
            ))),
        }
    }
}

fn recall_identity(shared: &Shared, reading: &Reading) -> Recall {
    (reading.identity.as_ref()).map_or(Recall::New, |identity| {
        (shared.memory).recall_identity(identity, reading.digest, shared.now)
    })
}
