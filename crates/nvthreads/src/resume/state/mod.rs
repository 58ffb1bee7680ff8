//! What a process consists of. Each file saves one part and restores it.

pub mod credentials;
pub mod descriptors;
pub mod events;
pub mod locks;
pub mod machine;
pub mod mappings;
pub mod memory;
pub mod pipes;
pub mod process;
pub mod reopen;
pub mod sockets;
pub mod terminal;
pub mod thread;
pub mod timers;
pub mod vdso;

use serde::{Deserialize, Serialize};

use super::streams;

/// All of a commit but the contents of memory and files.
#[derive(Serialize, Deserialize)]
pub struct Image {
    pub machine: machine::Machine,
    pub process: process::Process,
    pub threads: Vec<thread::Thread>,
    pub timers: timers::Timers,
    pub mappings: Vec<mappings::Mapping>,
    pub vdso: vdso::Vdso,
    /// The highest that the program has allocated.
    pub protection_keys: i64,
    pub descriptors: descriptors::Table,
    pub streams: Vec<(i32, streams::Saved)>,
}
