//! Taking a message in. Whatever can fail comes first, so that a refusal leaves no trace.

use std::sync::Arc;

use atmiq_proto::model::{
    Disposition, ErrorKind, FirstNumber, IncidentKind, Result, Sequenced, Thread,
};

use super::{
    delivery::{Parcel, Placed, may_pass},
    memory::Recall,
    notice::GapCause,
    reading::{Link, Reading, read},
    record::Passage,
    stage::Stage,
    stream::{Stream, Verdict},
};
use crate::{config::OnGap, core::Core};

impl Core {
    pub(super) fn accept(&mut self, stage: &mut Stage, parcel: &Parcel) -> Result<Sequenced> {
        let reading = read(&stage.ledger.config, &parcel.body.content)?;
        if let Some(party) = &reading.outbound {
            stage.check_room_for_outbound(party)?;
        }
        let mut ack_number = reading.label.number.map(u64::cast_signed);
        let reuses_before = stage.ledger.counters.reused;
        let disposition = match reading.link {
            Some(link) => {
                let stream = reading.label.stream.clone();
                let disposition = self.control_link(stage, parcel, reading, link)?;
                let stream = stream.and_then(|name| stage.streams.get(&name));
                let next = stream.and_then(Stream::next_number);
                ack_number = Some(next.map_or(-1, u64::cast_signed));
                disposition
            }
            None => self.sort(stage, parcel, reading)?,
        };
        let counters = &mut stage.ledger.counters;
        counters.total += u64::from(disposition != Disposition::LinkControl);
        counters.unnumbered += u64::from(disposition == Disposition::Unnumbered);
        counters.passed_through += u64::from(disposition == Disposition::PassedThrough);
        Ok(Sequenced {
            disposition,
            ack_number,
            reused: counters.reused > reuses_before,
        })
    }

    fn sort(
        &mut self,
        stage: &mut Stage,
        parcel: &Parcel,
        reading: Reading,
    ) -> Result<Disposition> {
        if reading.is_passed_through {
            self.send_on(stage, parcel, Passage::PassedThrough)?;
            return Ok(Disposition::PassedThrough);
        }
        let recall = recall_identity(stage, &reading);
        if recall == Recall::Repeated {
            return self.set_aside(stage, parcel, reading.label, IncidentKind::Duplicated);
        }
        if let (Some(stream), Some(number)) = (reading.label.stream.clone(), reading.label.number) {
            return self.put_in_order(stage, parcel, reading, recall, &stream, number);
        }
        if reading.identity.is_some() {
            stage.ledger.check_room_to_remember()?;
        }
        let placed = self.send_on(stage, parcel, Passage::Ordinary)?;
        stage
            .ledger
            .remember(reading.identity, None, reading.digest);
        if recall == Recall::Reused {
            self.count_reuse(stage, reading.label, placed);
        }
        Ok(match stage.ledger.config.fields.stream {
            Some(_) => Disposition::Unnumbered,
            None => Disposition::Released,
        })
    }

    fn put_in_order(
        &mut self,
        stage: &mut Stage,
        parcel: &Parcel,
        reading: Reading,
        by_identity: Recall,
        name: &str,
        number: u64,
    ) -> Result<Disposition> {
        let config = Arc::clone(&stage.ledger.config);
        stage.check_room_for(name)?;
        let verdict = match stage.streams.get(name) {
            Some(stream) => stream.judge(number, &reading, &stage.ledger),
            None => {
                (stage.fresh(name, config.first_sequence)).judge(number, &reading, &stage.ledger)
            }
        };
        let verdict = verdict?;
        let is_awaited = matches!(verdict, Verdict::InTurn(place)
            if stage.streams.get(name).is_some_and(|stream| stream.holds_any(place.thread)));
        // Refused, an awaited message might be given up for a delay that is not its sender's.
        if !is_awaited {
            stage.ledger.check_room_to_remember()?;
        }
        let (place, placed, disposition) = match verdict {
            verdict @ (Verdict::Duplicate | Verdict::OutOfSequence) => {
                let kind = match verdict {
                    Verdict::Duplicate => IncidentKind::Duplicated,
                    _ => IncidentKind::OutOfSequence,
                };
                let disposition = self.set_aside(stage, parcel, reading.label, kind)?;
                stage
                    .ledger
                    .remember(reading.identity, None, reading.digest);
                return Ok(disposition);
            }
            Verdict::Extra(place) => {
                let placed = self.send_on(stage, parcel, Passage::Ordinary)?;
                stage.streams[name].remember(place, &reading, &mut stage.ledger);
                (place, placed, Disposition::Released)
            }
            Verdict::InTurn(place) => {
                self.check_room_to_let_go(stage, name)?;
                let placed = match self.send_on(stage, parcel, Passage::Ordinary) {
                    Err(cause)
                        if may_pass(&cause) && is_awaited && stage.ledger.outbox.is_empty() =>
                    {
                        let message = self.keep(stage, parcel)?;
                        stage.ledger.make_due(message, Passage::Ordinary);
                        Placed::Held(message)
                    }
                    result => result?,
                };
                stage.change(name, |stream, ledger| stream.pass(place, &reading, ledger));
                (place, placed, Disposition::Released)
            }
            Verdict::Ahead {
                place,
                is_gap_large,
            } => {
                let leaves_at_once = is_gap_large && config.on_gap == OnGap::Release;
                match leaves_at_once {
                    true => stage.check_way_out()?,
                    false => self.check_room_to_hold(stage)?,
                }
                if is_gap_large {
                    self.check_room_to_let_go(stage, name)?;
                }
                let message = self.keep(stage, parcel)?;
                stage
                    .ledger
                    .remember(reading.identity.clone(), None, reading.digest);
                stage.change(name, |stream, ledger| {
                    stream.hold(place, message, &reading, ledger);
                    if is_gap_large {
                        stream.stop_waiting(place.thread, GapCause::LargeGap, ledger);
                    }
                });
                match leaves_at_once {
                    true => (place, Placed::Held(message), Disposition::Released),
                    false => (place, Placed::Held(message), Disposition::Held),
                }
            }
        };
        stage.ledger.counters.resent += u64::from(place.thread == Thread::Resend);
        if place.is_reused || by_identity == Recall::Reused {
            self.count_reuse(stage, reading.label, placed);
        }
        Ok(disposition)
    }

    /// Such a message should be a bare header. Content is not dropped, but goes on unnumbered.
    fn control_link(
        &mut self,
        stage: &mut Stage,
        parcel: &Parcel,
        reading: Reading,
        link: Link,
    ) -> Result<Disposition> {
        let name = reading.label.stream.clone();
        if let Some(name) = &name {
            stage.check_room_for(name)?;
            self.check_room_to_let_go(stage, name)?;
        }
        let recall = recall_identity(stage, &reading);
        let (disposition, kept) = if !link.has_content {
            (Disposition::LinkControl, None)
        } else if recall == Recall::Repeated {
            let kind = IncidentKind::Duplicated;
            (self.set_aside(stage, parcel, reading.label, kind)?, None)
        } else {
            stage.check_way_out()?;
            stage.ledger.check_room_to_remember()?;
            let message = self.keep(stage, parcel)?;
            stage
                .ledger
                .remember(reading.identity, None, reading.digest);
            if recall == Recall::Reused {
                self.count_reuse(stage, reading.label, Placed::Held(message));
            }
            (Disposition::Unnumbered, Some(message))
        };
        if let Some(name) = name
            && (link.resynchronises || !stage.streams.contains_key(&name))
        {
            stage.reset(&name, Some(FirstNumber::Adopt));
        }
        // It follows what the reset let go.
        if let Some(message) = kept {
            stage.ledger.make_due(message, Passage::Ordinary);
        }
        Ok(disposition)
    }

    pub(super) fn check_room_to_hold(&self, stage: &Stage) -> Result<()> {
        let (name, most) = (stage.ledger.name(), stage.ledger.config.max_held);
        match self.held_count(stage) < most as u64 {
            true => Ok(()),
            false => Err(ErrorKind::Full.because(format!(
                "sequencer {name} can hold no more messages: max_held is {most}"
            ))),
        }
    }
}

fn recall_identity(stage: &Stage, reading: &Reading) -> Recall {
    let ledger = &stage.ledger;
    (reading.identity.as_ref()).map_or(Recall::New, |identity| {
        (ledger.memory).recall_identity(identity, reading.digest, ledger.now)
    })
}
