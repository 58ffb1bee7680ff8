//! Invariants hold over kills and simulated power cuts. The `in_full` tests are ignored by default;
//! `tests/crash/mutants` shows that these tests can fail.

#[path = "../harness/mod.rs"]
mod harness;

mod crashtest;
mod dependence;
mod pools;
mod workloads;
