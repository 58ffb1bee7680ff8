//! Leads one `syscall` instruction of a process through the agent.
//!
//! The instruction before it becomes a jump to a *pad*, which repeats that instruction and jumps on.
//! So no code is moved, and whatever jumps to the `syscall` itself still finds it. Pads lie in the
//! unused rest of the last page of the same program or library.

use std::io;

use procfs_core::process::{MMPermissions, MemoryMap};
use storage::PAGE;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::sys::memory::Memory;

const JUMP: usize = 5;
const PAD: u64 = 32;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Site {
    /// Those of the `syscall` instruction and of the pad.
    pub address: u64,
    pad: u64,
    /// The eight bytes before the `syscall`.
    before: [u8; 8],
}

impl Site {
    /// `None` unless the code at `address`, which has made `call`, is of a kind that is known.
    pub fn plan(
        (memory, maps): (Memory, &[MemoryMap]),
        (address, call): (u64, i64),
        others: &[Self],
    ) -> Option<Self> {
        let (before, rest): ([u8; 8], [u8; 16]) =
            (memory.read(address - 8).ok()?, memory.read(address).ok()?);
        let is_known = match before {
            // With this prefix the register is another.
            [.., 0x41, 0xb8 | 0xbf, _, _, _, _] => false,
            // mov eax, CALL; mov edi, AT_FDCWD
            [.., 0xb8, a, b, c, d] => i32::from_le_bytes([a, b, c, d]) == call as i32,
            [.., 0xbf, 0x9c, 0xff, 0xff, 0xff] => true,
            // mov rax, [rsp + N] and mov [rsp + N], r11, of glibc 2.41
            [.., 0x48, 0x8b, 0x44, 0x24, _] | [.., 0x4c, 0x89, 0x5c, 0x24, _] => true,
            _ => false,
        };
        let map = maps.iter().find(|map| (map.address.0 + 8..map.address.1).contains(&address))?;
        let is_code =
            map.perms == MMPermissions::READ | MMPermissions::EXECUTE | MMPermissions::PRIVATE;
        if !(is_known
            && rest.strip_prefix(b"\x0f\x05").is_some_and(forgets_flags)
            && is_code
            && map.inode != 0)
        {
            return None;
        }
        let unused = end_of_code(memory, maps, map)?.next_multiple_of(PAD)..map.address.1;
        let is_free = |pad: &u64| others.iter().all(|other| other.pad != *pad);
        let pad = unused.step_by(PAD as usize).find(is_free)?;
        (pad - address < 1 << 30).then_some(Self { address, pad, before })
    }

    /// While all threads are stopped.
    pub fn divert(&self, memory: Memory, entry: u64) -> io::Result<()> {
        let back = self.address.wrapping_sub(self.pad + JUMP as u64 + 7) as u32;
        // lea rcx, [rip + BACK]; mov r11, ENTRY; jmp r11
        let on =
            [&b"\x48\x8d\x0d"[..], back.as_bytes(), b"\x49\xbb", entry.as_bytes(), b"\x41\xff\xe3"];
        memory.write(self.pad, &[self.original(), &on.concat()].concat()[..])?;
        memory.write(self.start(), &self.jump()[..])
    }

    /// Undoes that, unless the code has been unloaded.
    pub fn mend(&self, memory: Memory) -> io::Result<()> {
        if self.is_diverted(memory) { memory.write(self.start(), self.original()) } else { Ok(()) }
    }

    /// Where a thread that is at `address` in the pad would be without it.
    pub fn way_back(&self, memory: Memory, address: u64) -> Option<u64> {
        let is_within = (self.pad..self.pad + PAD).contains(&address) && self.is_diverted(memory);
        is_within.then(|| if address == self.pad { self.start() } else { self.address })
    }

    fn is_diverted(&self, memory: Memory) -> bool {
        memory.read_bytes(self.start(), JUMP).is_ok_and(|now| now == self.jump())
    }

    fn start(&self) -> u64 {
        self.address - JUMP as u64
    }

    fn original(&self) -> &[u8] {
        &self.before[8 - JUMP..]
    }

    fn jump(&self) -> Vec<u8> {
        [b"\xe9", (self.pad.wrapping_sub(self.address) as u32).as_bytes()].concat()
    }
}

/// Whether `code` is sure to make no use of the flags that it finds.
fn forgets_flags(code: &[u8]) -> bool {
    match code {
        // ret; add rsp, N; cmp rax, N; cmp eax, N; test
        [0xc3, ..] | [0x48, 0x83, 0xc4, ..] | [0x48, 0x3d | 0x85, ..] | [0x3d | 0x85, ..] => true,
        // pop; mov between registers
        [0x58..=0x5f, rest @ ..]
        | [0x89, 0xc0..=0xff, rest @ ..]
        | [0x41 | 0x48 | 0x49, 0x89, 0xc0..=0xff, rest @ ..] => forgets_flags(rest),
        _ => false,
    }
}

/// Where the segment ends whose last page is that of `map`, by the headers of its ELF file.
fn end_of_code(memory: Memory, maps: &[MemoryMap], map: &MemoryMap) -> Option<u64> {
    const LOAD_AND_EXECUTE: u64 = 1 | 5 << 32;
    let is_start = |it: &&MemoryMap| {
        (it.dev, it.inode, it.offset) == (map.dev, map.inode, 0) && it.address.0 <= map.address.0
    };
    let start = maps.iter().rfind(is_start)?.address.0;
    let [magic, _, _, _, table, _, _, count] = memory.read::<[u64; 8]>(start).ok()?;
    let header =
        |index| memory.read::<[u64; 7]>(start.checked_add(table)?.checked_add(56 * index)?).ok();
    let headers = (0..count & 0xffff).map_while(header).filter(|_| magic as u32 == 0x464c_457f);
    let mut ends =
        headers.filter(|it| it[0] == LOAD_AND_EXECUTE).map(|[_, offset, .., size, _]| {
            map.address.0.wrapping_add(offset).wrapping_add(size).wrapping_sub(map.offset)
        });
    ends.find(|end| (map.address.1 - PAGE as u64..map.address.1).contains(end))
}
