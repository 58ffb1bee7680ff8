//! Turning a process's memory into shared memory at the start, and back in a forked child.
//!
//! Both run on the side stack with signals blocked, and touch nothing that they are replacing.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;

use pmo::PAGE;
use procfs::FromBufRead;
use procfs::process::{MMPermissions, MMapPath, MemoryMaps};

use super::advice::{self, Marks};
use crate::isolated::state::{Areas, Use, control};
use crate::layout::{ARENA, ENGINE, TOKENS, TOP, overlap};
use crate::os::{Outcome, READ_WRITE, mapping, sys};

/// The most that the first thread's stack may take, if it has no limit.
const LARGEST_STACK: usize = 4 << 30;

/// Fills `areas` with this process's mappings. Nothing may be allocated or freed until they are shared.
pub fn survey(areas: &mut Areas) -> io::Result<()> {
    // Parsing allocates, which may itself map or unmap. A line at a time needs so little that, after
    // a rehearsal which changed nothing, `malloc` has it all at hand.
    let read = |path, text: &mut Vec<u8>| {
        text.clear();
        File::open(path)?.read_to_end(text)
    };
    let parse = |line: &[u8]| {
        let maps = MemoryMaps::from_buf_read(String::from_utf8_lossy(line).as_bytes());
        maps.map_err(io::Error::other)?.0.pop().ok_or(io::Error::from(io::ErrorKind::InvalidData))
    };
    let is_end = |byte: &u8| *byte == b'\n';
    let [mut text, mut details, mut again] = [const { Vec::new() }; _];
    while text.is_empty() || text != again {
        read("/proc/self/maps", &mut text)?;
        text.split_inclusive(is_end).try_for_each(|line| parse(line).map(drop))?;
        read("/proc/self/smaps", &mut details)?;
        read("/proc/self/maps", &mut again)?;
    }
    let mut below = 0;
    for line in text.split_inclusive(is_end) {
        let map = parse(line)?;
        let mut range = map.address.0 as usize..map.address.1 as usize;
        if map.pathname == MMapPath::Stack {
            let limit = rustix::process::getrlimit(rustix::process::Resource::Stack).current;
            let size = limit.map_or(LARGEST_STACK, |limit| LARGEST_STACK.min(limit as usize));
            range.start =
                range.start.min(((range.end - size) & !(PAGE - 1)).max(below + (1 << 20)));
        }
        below = range.end;
        if range.end <= TOP && !overlap(&range, &ENGINE) && !overlap(&range, &ARENA) {
            areas.set(&range, usage(map.perms, &map.pathname));
        }
    }
    // Each mapping has a line as above, then figures, and last its flags.
    let mut lines = details.split_inclusive(is_end);
    while let Some(line) = lines.next() {
        let flags = lines.find_map(|line| line.strip_prefix(b"VmFlags:"));
        let marks = Marks::of_flags(flags.unwrap_or_default());
        if marks != Marks::NONE {
            let (start, end) = parse(line)?.address;
            areas.within(&(start as usize..end as usize)).for_each(|(it, _)| marks.take_over(&it));
        }
    }
    std::mem::forget((text, details, again));
    Ok(())
}

fn usage(perms: MMPermissions, path: &MMapPath) -> Option<Use> {
    let bits = [(MMPermissions::READ, 1), (MMPermissions::WRITE, 2), (MMPermissions::EXECUTE, 4)];
    let prot = bits.iter().filter(|(flag, _)| perms.contains(*flag)).map(|(_, bit)| bit).sum();
    match path {
        _ if perms.contains(MMPermissions::SHARED) => Some(Use::Shared),
        MMapPath::Path(_) if prot & libc::PROT_WRITE == 0 => Some(Use::File),
        MMapPath::Path(_) => Some(Use::Copied(prot)),
        MMapPath::Vdso | MMapPath::Vvar => None,
        MMapPath::Other(name) if name.starts_with("vvar") => None,
        _ => Some(Use::Anonymous(prot)),
    }
}

/// Moves all private memory in `areas` into the volatile file, and maps the arena and the tokens.
///
/// # Safety
///
/// The caller must be the only thread, on the side stack.
pub unsafe fn share(areas: &Areas, pagemap: &File) -> Outcome {
    let fd = control().volatile_file.fd();
    // SAFETY: the file gets what each range holds before it is mapped over that range.
    let back = |range: &Range<usize>, prot| unsafe {
        mapping::replace(range, prot, libc::MAP_SHARED, fd, range.start)
    };
    // SAFETY: the kernel only reads the range.
    let save = |range: &Range<usize>| unsafe {
        let _ = mapping::protect(range, READ_WRITE | libc::PROT_EXEC)
            .or_else(|_| mapping::protect(range, READ_WRITE));
        mapping::transfer(libc::SYS_pwrite64, fd, range, range.start)
    };
    for (range, usage) in areas.within(&(0..TOP)) {
        match usage {
            Use::Copied(prot) => save(&range).and_then(|_| back(&range, prot))?,
            Use::Anonymous(prot) => {
                mapping::each_used(pagemap, &range, save).and_then(|_| back(&range, prot))?
            }
            Use::Guard(_) | Use::File | Use::Shared | Use::Uncopied(_) | Use::Watched => 0,
        };
    }
    for range in [TOKENS, ARENA] {
        back(&range, READ_WRITE)?;
        mapping::never_dump(&range);
    }
    advice::renew(areas);
    Ok(0)
}

/// Gives a forked child private copies of all volatile memory.
///
/// # Safety
///
/// The caller must be on the side stack, and the parent's threads must stand still.
pub unsafe fn copy_for_child(areas: &Areas) -> Outcome {
    let backed =
        areas.within(&(0..TOP)).filter_map(|(range, usage)| Some((range, usage.backed()?)));
    // SAFETY: all that is in use there is copied next.
    let spare = unsafe { hand_over_heap(areas.heap_end) }?;
    for (range, prot) in backed.chain([(TOKENS, READ_WRITE)]) {
        let parts =
            [range.start..range.end.min(spare.start), range.start.max(spare.end)..range.end];
        for part in parts.iter().filter(|part| !part.is_empty()) {
            // SAFETY: the caller vouches for that.
            unsafe { copy_range(part, prot) }?;
        }
    }
    for (range, usage) in areas.within(&(0..TOP)) {
        usage.on_write().map(|prot| mapping::protect(&range, prot)).transpose()?;
    }
    mapping::never_dump(&TOKENS);
    let mut start = ARENA.start;
    for used in
        areas.within(&ARENA).map(|(used, _)| used).chain(std::iter::once(ARENA.end..ARENA.end))
    {
        // SAFETY: the program has nothing here.
        let _ = unsafe { sys::call(libc::SYS_munmap, [start, used.start - start]) };
        start = used.end;
    }
    Ok(0)
}

/// Moves the kernel's end of the heap to the one that the gate has kept, or `malloc` would take the
/// answer to its next `brk` for a huge trim. Returns what was `mapped` beyond it, and must stay free.
///
/// # Safety
///
/// What the heap has grown by becomes zero.
unsafe fn hand_over_heap((end, mapped): (usize, usize)) -> Outcome<Range<usize>> {
    if end == 0 {
        return Ok(0..0);
    }
    // SAFETY: the caller expects that.
    let moved = unsafe {
        let kernels = sys::call(libc::SYS_brk, [0])?.next_multiple_of(PAGE);
        if mapped > kernels {
            sys::call(libc::SYS_munmap, [kernels, mapped - kernels])?;
        }
        sys::call(libc::SYS_brk, [end])?
    };
    (moved == end).then_some(end.next_multiple_of(PAGE)..mapped).ok_or(sys::Errno(libc::ENOMEM))
}

/// Replaces `range` with a private copy of what the volatile file has there.
///
/// # Safety
///
/// As for [`copy_for_child`].
pub unsafe fn copy_range(range: &Range<usize>, prot: i32) -> Outcome {
    let file = &control().volatile_file;
    // SAFETY: all that the file has of the range is read into the copy, and the rest is zero.
    unsafe { mapping::privatize(range, prot, |copy| _ = file.copy_out(range, copy)) }
}
