//! A store that is cheap to make. It checks and keeps messages; its log always reads as empty.

use std::{collections::BTreeMap, sync::Arc};

use atmiq_engine::{
    Body, BodySource, Change, Entry, LogSource, Mark, Meta, PageLimit, Record, RecordVersion,
    TopicId,
};
use atmiq_proto::model::{Result, Serial, StoreId, Timestamp};
use atmiq_store::{Store, StoreError};

#[derive(Default)]
pub(super) struct BodyStore(BTreeMap<Serial, Arc<Body>>);

impl Store for BodyStore {
    fn meta(&mut self) -> std::result::Result<Meta, StoreError> {
        Ok(Meta {
            store: StoreId([7; 16]),
            epoch: 0,
            forgotten_through: Serial(0),
        })
    }

    fn load(
        &mut self,
        _: &mut dyn FnMut(Record) -> Result<()>,
    ) -> std::result::Result<(), StoreError> {
        Ok(())
    }

    fn commit(&mut self, changes: &[Change]) -> std::result::Result<(), StoreError> {
        for change in changes {
            match change {
                Change::InsertMessage(header, body) => {
                    assert!(self.0.insert(header.serial, Arc::clone(body)).is_none());
                }
                Change::UpdateMessage(header) => assert!(self.0.contains_key(&header.serial)),
                Change::DeleteMessage(serial) => assert!(self.0.remove(serial).is_some()),
                _ => {}
            }
        }
        Ok(())
    }
}

impl BodySource for BodyStore {
    fn body(&mut self, message: Serial) -> Result<Body> {
        Ok(Body::clone(&self.0[&message]))
    }
}

impl LogSource for BodyStore {
    fn entries(&mut self, _: Option<TopicId>, _: Serial, _: PageLimit) -> Result<Vec<Entry>> {
        Ok(Vec::new())
    }
    fn marks(&mut self, _: TopicId, _: Serial, _: usize) -> Result<Vec<Mark>> {
        Ok(Vec::new())
    }
    fn position_at(&mut self, _: Timestamp) -> Result<Serial> {
        Ok(Serial(0))
    }
    fn record(&mut self, _: TopicId, _: &str, _: Serial) -> Result<Option<Entry>> {
        Ok(None)
    }
    fn records(
        &mut self,
        _: TopicId,
        _: Serial,
        _: Serial,
        _: PageLimit,
    ) -> Result<Vec<RecordVersion>> {
        Ok(Vec::new())
    }
    fn ended(&mut self, _: Serial, _: PageLimit) -> Result<Vec<RecordVersion>> {
        Ok(Vec::new())
    }
    fn record_by_serial(&mut self, _: Serial) -> Result<Option<Entry>> {
        Ok(None)
    }
    fn expiring(&mut self, _: Option<(Timestamp, Serial)>, _: PageLimit) -> Result<Vec<Entry>> {
        Ok(Vec::new())
    }
}
