//! The program's `madvise`, and what it has asked of core dumps and forked children.
//!
//! The kernel cannot keep those wishes: it takes the start of a thread for a fork, and forgets them
//! whenever the engine maps a range anew. So they are kept here, under the lock of the world.

#![allow(unsafe_code)]

use std::ops::Range;

use libc::*;
use pmo::PAGE;

use super::Space;
use super::calls::pages;
use crate::isolated::state::{Areas, Use};
use crate::layout::{self, TOP, table};
use crate::os::{Errno, Outcome, input, mapping, sys};
use crate::token::Locked;

/// A set of lasting advice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Marks(u8);

// These change only while the world is locked.
table!(fn all_marks() -> Locked<Areas<Marks>> = layout::MARKS);

const UNDUMPED: u8 = 1;
const UNFORKED: u8 = 2;
const WIPED: u8 = 4;

/// Each mark, the advice that sets it and that clears it, and its word in `/proc/self/smaps`.
const LASTING: [(u8, i32, i32, &[u8]); 3] = [
    (UNDUMPED, MADV_DONTDUMP, MADV_DODUMP, b"dd"),
    (UNFORKED, MADV_DONTFORK, MADV_DOFORK, b"dc"),
    (WIPED, MADV_WIPEONFORK, MADV_KEEPONFORK, b"wf"),
];

/// Advice that makes anonymous memory zero.
pub const DROPPING: [i32; 3] = [MADV_DONTNEED, MADV_FREE, MADV_DONTNEED_LOCKED];

/// Advice that a program cannot tell from none. The last is `MADV_COLLAPSE`.
const HINTS: [i32; 13] = [
    MADV_NORMAL,
    MADV_RANDOM,
    MADV_SEQUENTIAL,
    MADV_WILLNEED,
    MADV_MERGEABLE,
    MADV_UNMERGEABLE,
    MADV_HUGEPAGE,
    MADV_NOHUGEPAGE,
    MADV_COLD,
    MADV_PAGEOUT,
    MADV_POPULATE_READ,
    MADV_POPULATE_WRITE,
    25,
];

impl Marks {
    pub(super) const NONE: Self = Self(0);
    pub(super) const DROPPABLE: Self = Self(UNDUMPED | WIPED);

    pub(super) fn at(address: usize) -> Self {
        all_marks().with(|all| all.around(address)).map_or(Self::NONE, |(_, marks)| marks)
    }

    /// Those in a line of `VmFlags`.
    pub(super) fn of_flags(line: &[u8]) -> Self {
        let has = |word| line.split(u8::is_ascii_whitespace).any(|flag| flag == word);
        Self(LASTING.iter().filter(|kind| has(kind.3)).map(|kind| kind.0).sum())
    }

    fn note(self, range: &Range<usize>) {
        all_marks().with(|all| all.set(range, Some(self).filter(|&it| it != Self::NONE)));
    }

    /// Takes the marks of a range over from the kernel, before the first thread is forked.
    pub(super) fn take_over(self, range: &Range<usize>) {
        self.note(range);
        for (mark, _, clear, _) in LASTING {
            if self.0 & mark & !UNDUMPED != 0 {
                // SAFETY: no contents change.
                let _ = unsafe { mapping::advise(range, clear) };
            }
        }
    }
}

pub(super) fn has_room() -> bool {
    all_marks().with(|all| all.has_room())
}

impl Space<'_> {
    pub fn madvise(&mut self, address: usize, length: usize, advice: i32) -> Outcome {
        let range = pages(address, length)?;
        let lasting = LASTING.into_iter().find(|kind| [kind.1, kind.2].contains(&advice));
        let mut from = range.start;
        loop {
            let next = self.areas.within(&(from..range.end)).next();
            let Some((part, usage)) = next.filter(|(part, _)| !part.is_empty()) else { break };
            let is_anonymous = matches!(usage, Use::Anonymous(_) | Use::Guard(_));
            match lasting {
                Some(_) if advice == MADV_WIPEONFORK && !is_anonymous => return Err(Errno(EINVAL)),
                Some((mark, set, ..)) => self.change_mark(&part, mark, advice == set)?,
                // SAFETY: the program gave this advice.
                None if usage.backed().is_none() => _ = unsafe { mapping::advise(&part, advice) }?,
                None if DROPPING.contains(&advice) && is_anonymous => Self::drop_contents(&part),
                None if DROPPING.contains(&advice) || HINTS.contains(&advice) => {}
                None => return Err(Errno(EINVAL)),
            }
            from = part.end;
        }
        if self.areas.is_mapped(&range) { Ok(0) } else { Err(Errno(ENOMEM)) }
    }

    /// A thread that ends drops its stack below where glibc stands, and the gate stands lower.
    fn drop_contents(range: &Range<usize>) {
        let here = (input(&range) - 2 * PAGE) & !(PAGE - 1);
        Self::wipe(&(range.start..if range.contains(&here) { here } else { range.end }));
    }

    fn change_mark(&mut self, range: &Range<usize>, mark: u8, is_set: bool) -> Outcome<()> {
        if mark == UNDUMPED {
            self.advise_all(range, if is_set { MADV_DONTDUMP } else { MADV_DODUMP })?;
        }
        let mut start = range.start;
        while start < range.end {
            let (end, old) = match all_marks().with(|all| all.within(&(start..range.end)).next()) {
                Some((part, marks)) if part.start == start => (part.end, marks),
                next => (next.map_or(range.end, |(part, _)| part.start), Marks::NONE),
            };
            has_room().then_some(()).ok_or(Errno(ENOMEM))?;
            Marks(if is_set { old.0 | mark } else { old.0 & !mark }).note(&(start..end));
            start = end;
        }
        Ok(())
    }

    /// For a range that was just mapped or unmapped.
    pub(super) fn set_marks(&mut self, range: &Range<usize>, marks: Marks) -> Outcome {
        marks.note(range);
        if marks.0 & UNDUMPED == 0 { Ok(0) } else { self.advise_all(range, MADV_DONTDUMP) }
    }

    pub(super) fn advise_all(&mut self, range: &Range<usize>, advice: i32) -> Outcome {
        self.everywhere(SYS_madvise, [range.start, range.len(), advice as usize])
    }
}

/// The ranges that have `mark`. A process that may be killed on its own takes no lock.
///
/// # Safety
///
/// The lock of the world must be held, by this process or on its behalf.
unsafe fn marked(mark: u8) -> impl Iterator<Item = Range<usize>> {
    // SAFETY: the marks change only under that lock.
    let all = unsafe { all_marks().abandoned() };
    all.within(&(0..TOP)).filter(move |(_, it)| it.0 & mark != 0).map(|(range, _)| range)
}

/// Once the first thread has mapped its memory anew.
pub(super) fn renew(_world: &Areas) {
    // SAFETY: the caller has the world.
    unsafe { marked(UNDUMPED) }.for_each(|range| mapping::never_dump(&range));
}

/// Does to a forked child's copies what the kernel would have done.
///
/// # Safety
///
/// The program must not have run in the child yet.
pub unsafe fn follow_in_child(world: &Areas) {
    renew(world);
    // SAFETY: the caller has the world, and the program expects these losses.
    unsafe {
        for range in marked(WIPED) {
            let _ = [MADV_DONTNEED, MADV_WIPEONFORK].map(|advice| mapping::advise(&range, advice));
        }
        for range in marked(UNFORKED) {
            let _ = sys::call(SYS_munmap, [range.start, range.len()]);
        }
    }
}

/// In the supervisor, which would else keep a file open, and locked, that the program has let go of.
pub fn drop_unforked_files(world: &Areas) {
    // SAFETY: the caller has the world.
    for range in unsafe { marked(UNFORKED) } {
        for (part, _) in world.within(&range).filter(|&(_, usage)| usage == Use::Shared) {
            // SAFETY: the supervisor uses no shared mapping of the program's.
            let _ = unsafe { sys::call(SYS_munmap, [part.start, part.len()]) };
        }
    }
}
