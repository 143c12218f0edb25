mod bounds;
mod broker;
mod broker_bounds;
mod deliveries;
mod events;
mod feeds;
mod layers;
mod memory_store;
mod model;
mod one_way;
mod outcomes;
mod posted;
mod rig;
mod sequencer;
mod short_names;
mod timing;

use crate as engine;
