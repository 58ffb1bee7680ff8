//! What the tests of the command share: a scratch directory to work in, C and C++ programs built
//! once, and processes under a watchdog.
//!
//! ```ignore
//! let scratch = Scratch::new();
//! let program = harness::compile("tests/programs/hello.c", &[]);
//! let done = scratch.nvthreads(["run", "--"]).arg(&program).finish();
//! assert_eq!(done.success().text(), "hello\n");
//! ```

// Each test binary uses its own part.
#![allow(dead_code, unused_imports)]

mod compile;
pub mod corpus;
pub mod minio;
mod running;
mod scratch;
pub mod web;

pub use compile::{compile, compile_linked, prefix};
pub use running::{Finished, Running, Watched, wait_until};
pub use scratch::Scratch;

/// Says that a test was skipped and why, past the capture that hides a passing test's output.
pub fn skip(why: &str) {
    use std::io::Write;
    let thread = std::thread::current();
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {why}", thread.name().unwrap_or("a test"));
}

/// Whether slow tests are wanted. If not, says that the test is skipped.
pub fn is_thorough() -> bool {
    let is_thorough = pmo::storage::effort::stride() == 1;
    if !is_thorough {
        skip("it is slow, and THOROUGH is not set");
    }
    is_thorough
}

/// Whether `tool` is in `PATH`. If not, says that the test is skipped.
pub fn have(tool: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).any(|dir| dir.join(tool).is_file());
    if !found {
        skip(&format!("{tool} is not installed"));
    }
    found
}

/// Gives `test` ever longer times for `crashtest --kill-within`, from `milliseconds` on, until it
/// says that the program had enough to get to work.
#[track_caller]
pub fn with_enough_time(milliseconds: u32, mut test: impl FnMut(&str) -> bool) {
    let is_enough = |factor: u32| test(&format!("{}ms", factor * milliseconds));
    assert!([1, 4, 16, 64].into_iter().any(is_enough), "every kill came too early");
}
