//! The memory that the agent and the tracer both know.

use core::sync::atomic::Ordering::Acquire;
use core::sync::atomic::{AtomicU8, AtomicU64};

/// Where the parts lie, from the start of the agent's code.
pub const OWN: usize = 0x1_0000;
/// A [`Permit`] that the agent gives itself for the last directory that it has made. It has the number
/// of the parent's, and its identity is zeros until it is needed.
pub const INHERITED: usize = OWN + size_of::<Own>();
pub const STACK_TOP: usize = OWN + 0x4000;
pub const PERMITS: usize = 0x2_0000;
pub const NOTES: usize = 0x6_0000;
/// The address of the call that a thread has left for the agent lies this far below its stack.
pub const SITE_BELOW_STACK: usize = 136;

/// How many processes can have an agent at once. Each has a lane of notes.
pub const LANES: usize = 16;
/// A call with a longer path goes to the tracer.
pub const LONGEST: usize = 448;
/// A permit for a file is for one window of it, with a bit for each chunk.
pub const CHUNK: u64 = 64 << 10;
pub const CHUNKS: u64 = 2048;
/// How many numbers the agents of one desk may use for names in the stash.
pub const SHELF_NUMBERS: u64 = 1 << 32;

/// What the tracer writes and all agents read.
#[cfg_attr(not(agent), derive(zerocopy::FromBytes))]
#[repr(C)]
pub struct Permits {
    /// Permits up to this number are void. At its highest, the agents do nothing at all.
    pub revoked: AtomicU64,
    /// How many notes the tracer has taken from each lane.
    pub taken: [AtomicU64; LANES],
    /// The absolute name of the stash, and the first of its numbers that are the agents'.
    pub stash: Text,
    pub first_number: AtomicU64,
    pub table: [Permit; 256],
}

/// Lets agents use one directory or file.
#[cfg_attr(not(agent), derive(zerocopy::FromBytes))]
#[repr(C)]
pub struct Permit {
    /// Higher than that of any permit before. It is 0 while the other fields change.
    pub number: AtomicU64,
    pub identity: [AtomicU64; 4],
    /// A file may be overwritten from this offset on. In a directory, 0 lets files be made.
    pub from: AtomicU64,
    /// Unless it is 0, the number of the burst in which a directory's files may be shelved.
    pub burst: AtomicU64,
    /// A directory's absolute name. For a file it is empty, and its bytes have a bit for each chunk
    /// that may be overwritten.
    pub name: Text,
}

#[cfg_attr(not(agent), derive(zerocopy::FromBytes))]
#[repr(C)]
pub struct Text {
    pub len: AtomicU64,
    pub bytes: [AtomicU8; LONGEST],
}

/// A ring that one agent writes and the tracer reads.
pub type Lane = [Note; 512];

/// Tells of a call, before it is made.
#[cfg_attr(not(agent), derive(zerocopy::FromBytes))]
#[repr(C)]
pub struct Note {
    /// Its place among all notes of the lane, from 1. It is written last.
    pub count: AtomicU64,
    /// The number of its permit times 8, plus its kind.
    pub kind: AtomicU64,
    /// For a file that is shelved: its number, its burst, and its device, inode and blocks.
    pub shelved: [AtomicU64; 5],
    pub path: Text,
}

pub const READS: u64 = 0;
/// Without following a symbolic link at the end.
pub const READS_ITSELF: u64 = 1;
pub const CREATES: u64 = 2;
/// The path is the new name of the file that the lane's last note of these two kinds has named.
pub const RENAMES: u64 = 3;
pub const SHELVES: u64 = 4;
pub const MAKES_DIRECTORY: u64 = 5;

/// The agent's memory in one process. A forked child finds zeros there.
#[repr(C, align(16))]
pub struct Own {
    pub frame: Frame,
    /// 1 unless a thread is using the rest.
    pub key: u64,
    pub lane: u64,
    /// At most the number of notes in the lane.
    pub count: u64,
    /// The last file that was made.
    pub newest: Newest,
    pub directory: [u8; LONGEST],
    /// While a file is being moved to `shelf`: the address of the call that removes it. If the file
    /// is there, that call is done.
    pub shelving: u64,
    pub shelf: [u8; 2 * LONGEST],
}

#[repr(C)]
pub struct Newest {
    /// That of its directory, or 0 if there is no such file.
    pub permit: u64,
    /// Zeros until it is needed.
    pub identity: Identity,
    pub path: [u8; LONGEST],
}

/// The registers of the thread that has the key.
#[repr(C)]
pub struct Frame {
    /// As `fxsave` lays them out.
    pub vectors: [u64; 64],
    /// In the order of ptrace: r15 to r12, rbp, rbx, r11 to r8, rax, rcx, rdx, rsi and rdi.
    pub general: [u64; 15],
    pub stack: u64,
}

/// Tells a file from all others, also from a later one with its inode number.
pub type Identity = [u64; 4];

/// What `statx` is asked for: the type, inode number, size, blocks, time of birth and mount.
pub const WANTED: u32 = 0x1f01;

/// The identity in the answer of `statx`, if the file system tells all of it.
pub fn identity(answer: &[u64; 32]) -> Option<Identity> {
    let born = answer[10].wrapping_mul(1_000_000_000).wrapping_add(answer[11] & 0xffff_ffff);
    (answer[0] as u32 & WANTED == WANTED).then_some([answer[4], born, answer[17], answer[18]])
}

/// The identity under which the window of a file that holds `offset` has its permit.
pub fn window([inode, born, device, mount]: Identity, offset: u64) -> Identity {
    [inode, born, device, mount ^ (offset / (CHUNK * CHUNKS)) << 24]
}

impl Text {
    pub fn get(&self) -> impl Iterator<Item = u8> {
        self.bytes.iter().take(self.len.load(Acquire) as usize).map(|byte| byte.load(Acquire))
    }
}

impl Permits {
    /// The only place that a permit for this file can have.
    pub fn place(&self, identity: &Identity) -> &Permit {
        &self.table
            [((identity[0] ^ identity[3]).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize]
    }
}
