//! `--persist process`: programs are killed and resumed, as a user who is not root.

#[path = "../harness/mod.rs"]
mod harness;

mod endings;
mod guest;
mod job;
mod kills;
mod refusals;
mod scenarios;
mod streams;
