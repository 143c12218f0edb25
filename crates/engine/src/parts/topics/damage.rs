//! Entries and records that the store could not read.

use atmiq_proto::model::{Error, ErrorKind, Name, Serial};

use crate::{
    core::{Core, PassedOver},
    record::BodySource,
};

impl Core {
    /// Notes the entries and records that reads have passed over since the last call, and gives
    /// what to tell the reader of each.
    pub(crate) fn note_passed_over(&mut self, source: &mut dyn BodySource) -> Vec<Error> {
        let rows = source.take_passed_over().into_iter();
        rows.map(|row| self.set_entry_aside(row)).collect()
    }

    fn set_entry_aside(&mut self, row: PassedOver) -> Error {
        let topic = row.owner.and_then(|id| self.topics.find_name(id)).cloned();
        let problem = format!(
            "the message at position {} of topic {} is damaged and was passed over: {}",
            row.serial.0,
            topic.as_ref().map_or("unknown", Name::as_str),
            row.cause
        );
        // No message has a negative serial.
        let stand_in = Serial(row.serial.0 | i64::MIN);
        if !self.messages.contains_key(&stand_in) {
            tracing::error!("{problem}");
            self.count_damage_of(topic, stand_in);
        }
        ErrorKind::Damaged.because(problem)
    }
}
