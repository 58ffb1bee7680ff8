//! Lets threaded programs survive crashes.

pub mod options;
