//! Lets threaded programs survive crashes.

pub mod options;
#[cfg(feature = "resume")]
pub mod resume;
