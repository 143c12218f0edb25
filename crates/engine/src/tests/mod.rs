mod deliveries;
mod feeds;
mod model;
mod outcomes;
mod rig;
mod sequencer;
mod short_names;
mod timing;
