//! The `named` and `heap` modes, as a user meets them.

#[path = "../harness/mod.rs"]
mod harness;

mod bad_stores;
mod bystanders;
mod commits;
mod debian;
mod examples;
mod lazy;
mod mapped_files;
mod modern;
mod objects;
mod ports;
mod shared;
mod steps;
mod supervision;
