//! What the journal has and the database may lack.

use std::{borrow::Cow, collections::BTreeMap};

use atmiq_engine::Change;
use atmiq_proto::model::Serial;

use super::{journal::Step, links::Extent};
use crate::overlay::Layer;

/// About what a step takes in memory beside its bytes.
const WEIGHT_OF_STEP: u64 = 256;

#[derive(Default)]
pub(crate) struct Backlog {
    pub layer: Layer,
    /// The places of large bodies that came or went.
    pub extents: BTreeMap<Serial, Option<Extent>>,
    /// The most by which it makes the database grow.
    pub cost: u64,
    /// No less than it takes in the journal, in memory or in the database. It is 0 only if there is
    /// no backlog.
    pub weight: u64,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.weight == 0
    }

    /// `len` and `cost` are those of their frame.
    pub fn add(&mut self, steps: &[Step], len: u64, cost: u64) {
        self.fold(steps, (len, cost), Layer::add);
    }

    /// For steps that the database may have taken in part.
    pub fn add_again(&mut self, steps: &[Step], len: u64, cost: u64) {
        self.fold(steps, (len, cost), Layer::add_again);
    }

    fn fold(&mut self, steps: &[Step], (len, cost): (u64, u64), add: impl Fn(&mut Layer, &Change)) {
        self.cost += cost;
        self.weight += (len + steps.len() as u64 * WEIGHT_OF_STEP).max(cost);
        for step in steps {
            match step {
                Step::Change(change) => add(&mut self.layer, change),
                Step::Extent(serial, extent) => _ = self.extents.insert(*serial, extent.clone()),
            }
        }
    }

    /// The fewest that have the same effect.
    pub fn steps(&self) -> Vec<Step<'static>> {
        self.steps_with(self.layer.changes())
    }

    /// These changes in place of the layer's.
    pub fn steps_with(&self, changes: Vec<Change>) -> Vec<Step<'static>> {
        let extents = self.extents.iter();
        (changes.into_iter().map(Cow::Owned).map(Step::Change))
            .chain(extents.map(|(&serial, extent)| Step::Extent(serial, extent.clone())))
            .collect()
    }
}
