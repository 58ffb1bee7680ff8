//! What processes can share: open files, pipes, sockets, terminals, queues and memory.
//!
//! A commit holds each once, in [`Objects`], which descriptors and mappings index. The tracer
//! examines them through duplicates of the job's descriptors ([`save`]), and makes them again by
//! itself before it hands them out ([`open`]).

mod alike;
pub mod events;
pub mod inotify;
pub mod listing;
pub mod locks;
pub mod open;
pub mod pipes;
pub mod queues;
pub mod save;
pub mod segments;
pub mod sockets;
pub mod system_v;
pub mod terminal;

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use self::listing::Listing;
use crate::files::found::Inode;
use crate::files::kept::Contents;
use crate::intercept::ipc::Registry;
use crate::name::Name;
use crate::store::pages::{Pages, Space};
use crate::streams::Saved;

#[derive(Default, Serialize, Deserialize)]
pub struct Objects {
    pub descriptions: Vec<Description>,
    pub pipes: Vec<pipes::Pipe>,
    pub sockets: Vec<sockets::Socket>,
    pub terminals: Vec<terminal::Terminal>,
    pub queues: Vec<queues::Queue>,
    pub unlinked: Vec<Unlinked>,
    pub segments: Vec<segments::Segment>,
    pub system_v: Vec<system_v::Saved>,
}

/// An open file: what the duplicates of a descriptor share, in one process or several.
#[derive(Serialize, Deserialize)]
pub struct Description {
    pub target: Target,
    pub flags: i32,
    pub position: u64,
    pub modes: Option<terminal::Modes>,
    /// The process, or the negated group, that `O_ASYNC` signals.
    pub owner: Option<i32>,
}

/// What a description leads to. A number is an index into [`Objects`].
#[derive(Serialize, Deserialize)]
pub enum Target {
    /// What was inherited with this number.
    Stream(i32),
    /// That output, opened anew. The position counts from the start of the job's part.
    StreamAgain(i32),
    Path(Name),
    Unlinked(Space),
    Listing(Listing),
    Pipe(usize),
    Socket(usize),
    Master(usize),
    Slave(usize),
    Queue(usize),
    Event(events::Event),
    Inotify(inotify::Inotify),
    /// A pidfd, with the id of its process unless that has been waited for.
    Process(Option<i32>),
}

impl Target {
    pub fn path(&self) -> Option<&Name> {
        match self {
            Self::Path(name) | Self::Listing(Listing { name, .. }) => Some(name),
            _ => None,
        }
    }
}

/// A file with no name.
#[derive(Serialize, Deserialize)]
pub struct Unlinked {
    /// The one that it had.
    pub name: Name,
    pub contents: Contents,
    pub mode: u32,
}

/// What cannot be read off the objects themselves, and is noted as the job makes them.
#[derive(Default)]
pub struct Notes {
    pub sockets: sockets::Notes,
    /// The paths that have been given to inotify.
    pub watched: HashMap<Inode, Name>,
    pub ipc: Registry,
    ranks: alike::Ranks,
}

impl Objects {
    pub fn has_unlinked(&self, space: Space) -> bool {
        self.unlinked.iter().any(|file| file.contents.space == space)
    }

    pub fn is_sound(&self, pages: &Pages, streams: &[(i32, Saved)]) -> bool {
        let is_sound = |description: &Description| match description.target {
            Target::StreamAgain(fd) => {
                description.position >> 63 == 0 && streams.iter().any(|stream| stream.0 == fd)
            }
            Target::Unlinked(space) => self.has_unlinked(space),
            Target::Pipe(index) => index < self.pipes.len(),
            Target::Socket(index) => index < self.sockets.len(),
            Target::Master(index) | Target::Slave(index) => index < self.terminals.len(),
            Target::Queue(index) => index < self.queues.len(),
            _ => true,
        };
        self.descriptions.iter().all(is_sound)
            && sockets::are_sound(&self.sockets, self.descriptions.len())
            && self.segments.iter().all(|segment| segment.is_sound(self))
            && self.unlinked.iter().all(|file| pages.holds(file.contents.space, file.contents.len))
    }
}
