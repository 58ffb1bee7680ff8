//! When the job lived, so that a rollback can tell its changes from those of others.
//!
//! The [`witness`], a small process beside the tracer, writes the [`signs`] of the job's life into
//! the store. The next command reads them as a [`lifetime`], which judges the times of each file.

pub mod lifetime;
pub mod signs;
pub mod witness;
