//! Lets threaded programs survive crashes.

mod commit;
#[cfg(not(loom))]
mod isolated;
pub mod options;
#[cfg(not(loom))]
#[doc(hidden)]
pub mod posix;
#[doc(hidden)]
pub mod program;
#[cfg(feature = "resume")]
pub mod resume;
mod token;
mod wait;

#[cfg(not(loom))]
pub use isolated::files::journal::recover;
