//! Bytes that reach the medium. This crate serves the engines of nvthreads, and may change.
//!
//! [`Storage`] is a directory and [`File`] a file in it. [`Disk`] is the real thing, and
//! finds out by itself whether a file is in persistent memory. [`Simulator`] keeps everything in
//! memory and shows what a power cut could leave; [`Recorder`] and [`Replay`] do that for a real run,
//! and a [`Walk`] for every point at which some work can fail. [`Unsynced`] cuts the power to real files.
//! [`Packed`] is one file that stands for a pool's directory. A [`spare`] mends a bad sector.

pub mod checksum;
mod dax;
pub mod directory;
mod disk;
pub mod effort;
mod error;
mod file;
pub mod fuzz;
pub mod notice;
mod packed;
pub mod pagemap;
pub mod ranges;
mod shared;
mod simulator;
pub mod spare;
mod trace;
mod unsynced;

pub use disk::{Disk, is_tmpfs, open_regular};
pub use domains::markers;
pub use error::{Error, Result};
pub use file::{Access, File, PAGE, SECTOR, Storage, cut_short};
pub use packed::Packed;
pub use simulator::{Fault, Simulator, Tally, Walk};
pub use trace::{Recorder, Replay};
pub use unsynced::Unsynced;
