//! The image of a process: all of a commit but the contents of memory and files.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Path, streams};

#[derive(Deserialize)]
pub struct Image {
    pub machine: Machine,
    pub process: Process,
    pub threads: Vec<Thread>,
    pub timers: Timers,
    pub mappings: Vec<Mapping>,
    pub vdso: Vdso,
    pub protection_keys: i64,
    pub descriptors: Table,
    pub streams: Vec<(i32, streams::Saved)>,
}

/// The monotonic clock and that since boot, in nanoseconds.
pub type Clocks = (i64, i64);
/// The kernel's `siginfo_t`.
pub type SignalInfo = ([i32; 5], [u32; 27]);
/// The kernel's `user_regs_struct`, in which `rax` and `orig_rax` are signed.
pub type Regs = ([u64; 10], i64, [u64; 4], i64, [u64; 11]);
/// Users, groups, further groups and capabilities.
pub type Credentials = ([u32; 3], [u32; 3], Vec<u32>, [u64; 3]);
/// The interval timers. Then the id, clock, signal, value, kind, thread and setting of the others.
pub type Timers = (Vec<[u64; 4]>, Vec<([u64; 4], i32, i32, [u64; 4])>);

#[derive(Deserialize)]
pub struct Machine {
    pub features: Vec<String>,
    pub boot: String,
    pub clocks: Clocks,
    pub ahead: Clocks,
}

#[derive(Deserialize)]
pub struct Process {
    pub id: i32,
    pub program: Path,
    pub directory: Path,
    pub umask: u32,
    pub credentials: Option<Credentials>,
    pub limits: Vec<(u32, [u64; 2])>,
    pub layout: [u64; 11],
    pub auxiliary_vector: Vec<u8>,
    pub actions: Vec<(i32, [u64; 4])>,
    pub pending: Vec<SignalInfo>,
}

#[derive(Deserialize)]
pub struct Thread {
    /// Its id, the address that is cleared at its exit, and its signal stack.
    pub facts: (i32, u64, [u64; 3]),
    pub regs: Regs,
    /// The call, `rip`, `rsp`, the bytes moved and the time waited.
    pub wait: Option<(i64, [u64; 3], Duration)>,
    /// The legacy area of `xsave`, and the further components by number.
    pub extended: (Vec<u8>, Vec<(usize, Vec<u8>)>),
    pub blocked: u64,
    pub pending: Vec<SignalInfo>,
    pub robust_list: [u64; 2],
    pub rseq: [u64; 3],
    pub name: Vec<u8>,
    pub affinity: Option<[u64; 16]>,
}

#[derive(Deserialize)]
pub struct Mapping {
    pub range: Range<u64>,
    pub access: i32,
    pub is_shared: bool,
    pub backing: Backing,
    pub offset: u64,
    pub advice: Vec<i32>,
    pub saved: SavedPages,
}

#[derive(Deserialize)]
pub enum Backing {
    Anonymous,
    Stack,
    File { name: Path, is_writable: bool },
    Kept(u32),
}

#[derive(Deserialize)]
pub enum SavedPages {
    None,
    Own,
    UpTo(u64),
}

#[derive(Deserialize)]
pub struct Vdso {
    pub parts: Vec<Range<u64>>,
    pub address: u64,
    pub code: Vec<u8>,
    /// The address of the stubs, and the names of the functions.
    pub stand_in: Option<(u64, Vec<String>)>,
}

#[derive(Deserialize)]
pub struct Table {
    pub descriptors: Vec<Descriptor>,
    pub channels: Vec<Channel>,
    /// The former name, the space and length, and the mode of each.
    pub unlinked: Vec<(Path, (u32, u64), u32)>,
}

#[derive(Deserialize)]
pub struct Descriptor {
    pub fd: i32,
    pub flags: i32,
    pub position: u64,
    pub target: Target,
    /// The `fcntl` command, whether it is exclusive, the start and the length of each.
    pub locks: Vec<(Option<i32>, bool, u64, u64)>,
    pub modes: Option<[u32; 9]>,
}

#[derive(Deserialize)]
pub enum Target {
    Same(i32),
    Stream(i32),
    StreamAgain(i32),
    Path(Path),
    Unlinked(u32),
    Channel { index: usize, side: usize },
    Socket(Socket),
    Event(Event),
    Listing { name: Path, _inode: u64, next: Option<Vec<u8>> },
}

#[derive(Deserialize)]
pub enum Channel {
    Pipe {
        capacity: usize,
        waiting: Vec<u8>,
    },
    /// Each end has its unread bytes, and whether no more can arrive.
    Pair {
        kind: u64,
        ends: [(Vec<u8>, bool); 2],
    },
}

#[derive(Deserialize)]
pub enum Socket {
    Connection,
    Endpoint {
        kind: [u64; 3],
        options: Vec<(i32, i32, [u64; 2])>,
        address: Option<Vec<u8>>,
        mode: Option<u32>,
        peer: Option<Vec<u8>>,
        is_listening: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    Counter {
        value: u64,
        is_semaphore: bool,
    },
    Signals(u64),
    Timer {
        clock: u64,
        setting: [u64; 4],
        expirations: u64,
    },
    /// The descriptor, events and data of each interest.
    Poll(Vec<(u64, u32, u64)>),
}
