mod model;
mod outcomes;
mod rig;
mod sequencer;
