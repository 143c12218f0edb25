//! The daemon, the command and the Rust API, from outside. They are one program, which is linked
//! once and runs them side by side.

#![allow(unsafe_code, reason = "descriptors, users, mounts and message queues")]

mod access;
mod address;
mod bench;
mod command;
mod common;
mod compatibility;
mod crash;
mod damage;
mod limits;
mod messages;
mod mkfldhdr;
mod network;
mod operator;
mod postgres;
mod qconf;
mod runs;
mod sequencer;
mod serve;
mod topics;
