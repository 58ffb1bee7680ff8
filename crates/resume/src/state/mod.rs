//! What a process consists of. Each file saves one part and restores it.

pub mod credentials;
pub mod descriptors;
pub mod events;
pub mod listing;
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

use super::store::pages::{Pages, Space};
use super::streams;

/// No mapping reaches this address.
const ADDRESS_LIMIT: u64 = 1 << 56;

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

impl Image {
    /// That of the last commit, with all checked that restoring it takes for granted.
    pub fn load(pages: &Pages) -> storage::Result<Self> {
        let image: Self = pages.decode(Space::IMAGE)?;
        let is_sound = image.machine.is_sound()
            && image.process.is_sound()
            && !image.threads.is_empty()
            && image.threads.iter().all(thread::Thread::is_sound)
            && image.mappings.iter().all(|mapping| mapping.is_sound(&image.descriptors))
            && image.vdso.is_sound()
            && image.descriptors.is_sound(pages, &image.streams)
            && image.streams.iter().all(|stream| stream.1.is_sound(pages));
        is_sound
            .then_some(image)
            .ok_or(storage::Error::damaged(pages.path(), "the image makes no sense"))
    }
}
