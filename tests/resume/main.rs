//! `--persist process`: programs are killed and resumed, as a user who is not root.

#[path = "../harness/mod.rs"]
mod harness;

mod agents;
mod busy;
mod corners;
mod endings;
mod families;
mod guest;
mod job;
mod kills;
mod oddities;
mod refusals;
mod scenarios;
mod streams;
mod trees;
