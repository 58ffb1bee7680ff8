//! System calls that bypass the gate and are safe in a signal handler, and messages on stderr.

pub mod last_words;
pub mod mapping;
pub mod native;
pub mod objects;
mod report;
pub mod signal;
pub mod sys;

pub use mapping::{PRIVATE, READ_WRITE, SHARED};
pub use report::{FAILURE, explain_end, say, stop};
pub use sys::{Errno, Outcome, input, output};
