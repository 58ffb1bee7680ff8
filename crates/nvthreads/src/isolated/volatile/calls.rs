//! The program's `mmap` family. Nothing here allocates.

#![allow(unsafe_code)]

use std::ops::Range;

use libc::{EEXIST, EINVAL, ENOMEM, MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE};
use libc::{MAP_SHARED, PROT_NONE, PROT_READ, PROT_WRITE};
use pmo::PAGE;

use super::advice::{self, Marks};
use super::first_write::UNCOPIED_FROM;
use crate::isolated::state::{Areas, Local, Use, control, current, everywhere, world};
use crate::layout::{ARENA, ENGINE, TOP, overlap};
use crate::os::{Errno, Outcome, PRIVATE, READ_WRITE, input, mapping, sys};

/// The size of a heap of glibc's `malloc`, which reserves this or twice this at a time.
const MALLOC_HEAP: usize = 64 << 20;
/// A kind of mapping in which glibc keeps the state of `getrandom`, which a child must not inherit.
const MAP_DROPPABLE: i32 = 8;

/// The address space of all threads, locked. Each method does what the program's call of that name
/// asked for, and is as safe as that call.
pub struct Space<'a> {
    pub(super) areas: &'a mut Areas,
    local: &'a Local,
}

pub(super) fn pages(address: usize, length: usize) -> Outcome<Range<usize>> {
    let end = length.checked_next_multiple_of(PAGE).and_then(|length| length.checked_add(address));
    let range = address..end.filter(|&end| end <= TOP).ok_or(Errno(ENOMEM))?;
    if address.is_multiple_of(PAGE) && !overlap(&range, &ENGINE) {
        Ok(range)
    } else {
        Err(Errno(EINVAL))
    }
}

impl Space<'_> {
    pub fn with(local: &Local, work: impl FnOnce(&mut Space<'_>) -> Outcome) -> Outcome {
        world().with(|areas| match areas.has_room() && advice::has_room() {
            true => work(&mut Space { areas, local }),
            false => Err(Errno(ENOMEM)),
        })
    }

    pub(super) fn everywhere<const N: usize>(&mut self, number: i64, given: [usize; N]) -> Outcome {
        let mut arguments = [0; 6];
        arguments[..N].copy_from_slice(&given);
        // SAFETY: this carries out the program's own call, on ranges outside the engine's.
        unsafe { everywhere(self.areas, self.local, number, arguments) }
    }

    /// Puts the volatile file behind `range`, unless it is there with that protection.
    pub(super) fn back(&mut self, range: &Range<usize>, prot: i32) -> Outcome {
        let plain = ARENA.contains(&range.start)
            && self.areas.within(range).all(|(_, usage)| usage.is_plain());
        if !plain || prot != READ_WRITE {
            let fd = control().volatile_file.fd();
            self.everywhere(
                libc::SYS_mmap,
                mapping::arguments(range, prot, MAP_SHARED | MAP_FIXED, fd, range.start),
            )?;
            // A core dump would fill every hole of the file, in what may be a vast reservation.
            if ARENA.contains(&range.start) {
                self.advise_all(range, libc::MADV_DONTDUMP)?;
            }
        }
        Ok(range.start)
    }

    pub(super) fn wipe(range: &Range<usize>) {
        // SAFETY: the program has given up these contents.
        unsafe { control().volatile_file.punch(range) };
    }

    /// Where a new mapping goes.
    pub(super) fn place(&self, address: usize, length: usize, flags: i32) -> Outcome<Range<usize>> {
        if flags & MAP_FIXED != 0 {
            return pages(address, length);
        }
        let length = length.checked_next_multiple_of(PAGE).ok_or(Errno(ENOMEM))?;
        let exact = flags & MAP_FIXED_NOREPLACE != 0;
        let wish = pages(address & !(PAGE - 1), length).ok().filter(|_| address != 0);
        if let Some(wish) = wish.clone().filter(|wish| overlap(wish, &ARENA)) {
            if ARENA.start <= wish.start && wish.end <= ARENA.end && self.areas.is_free(&wish) {
                return Ok(wish);
            }
        } else if wish.is_some() || flags & libc::MAP_32BIT != 0 {
            // Outside the arena all processes have the same mappings, so ask the kernel.
            let wish = wish.unwrap_or(0..length);
            if let Ok(start) = mapping::reserve(&wish, PROT_NONE, PRIVATE | flags & libc::MAP_32BIT)
            {
                // SAFETY: this removes only the probe.
                unsafe { sys::call(libc::SYS_munmap, [start, length]) }?;
                return Ok(start..start + length);
            }
        }
        let anywhere = self.areas.vacancy(&ARENA, length).filter(|_| flags & libc::MAP_32BIT == 0);
        if exact { Err(Errno(EEXIST)) } else { anywhere.ok_or(Errno(ENOMEM)) }
    }

    pub fn mmap(&mut self, [address, length, prot, flags, fd, offset]: [usize; 6]) -> Outcome {
        let (prot, flags, fd) = (prot as i32, flags as i32, fd as i32);
        if length == 0 || flags & libc::MAP_TYPE == 0 {
            return Err(Errno(EINVAL));
        }
        let range = self.place(address, length, flags)?;
        let fixed = flags & !(MAP_FIXED_NOREPLACE | libc::MAP_32BIT) | MAP_FIXED;
        let usage = match (flags & MAP_SHARED != 0, flags & MAP_ANONYMOUS != 0) {
            (false, true) => self.anonymous(&range, prot, flags)?,
            // The loader and pools map at chosen addresses, and protect pages behind the gate's back.
            (false, false)
                if prot & READ_WRITE == READ_WRITE
                    && length >= UNCOPIED_FROM
                    && flags & (MAP_FIXED | libc::MAP_DENYWRITE) == 0 =>
            {
                let arguments = mapping::arguments(&range, prot & !PROT_WRITE, fixed, fd, offset);
                self.everywhere(libc::SYS_mmap, arguments)?;
                Self::wipe(&range);
                self.expect_write(&range);
                Use::Uncopied(prot)
            }
            (false, false) if prot & PROT_WRITE != 0 => {
                self.copy_of_file(&range, prot, fd, offset)?
            }
            (true, true) => self.shared_anonymous(&range, prot)?,
            (shared, false) => {
                self.everywhere(
                    libc::SYS_mmap,
                    mapping::arguments(&range, prot, fixed, fd, offset),
                )?;
                Self::wipe(&range);
                if shared { Use::Shared } else { Use::File }
            }
        };
        self.areas.set(&range, Some(usage));
        let is_droppable = flags & libc::MAP_TYPE == MAP_DROPPABLE;
        self.set_marks(&range, if is_droppable { Marks::DROPPABLE } else { Marks::NONE })?;
        Ok(range.start)
    }

    fn anonymous(&mut self, range: &Range<usize>, prot: i32, flags: i32) -> Outcome<Use> {
        // glibc reserves stacks and heaps inaccessible and then opens them. Ordering that in every
        // thread would make starting a thousand of them quadratic.
        let heap = flags & libc::MAP_NORESERVE != 0
            && [MALLOC_HEAP, 2 * MALLOC_HEAP].contains(&range.len());
        let usage = match prot {
            PROT_NONE if flags & libc::MAP_STACK != 0 => Use::Guard(range.end),
            PROT_NONE if heap => Use::PLAIN,
            _ => Use::Anonymous(prot),
        };
        self.back(range, usage.backed().unwrap_or(prot))?;
        // Also where nothing is mapped: a stray store there did not fault.
        Self::wipe(range);
        Ok(usage)
    }

    fn copy_of_file(
        &mut self,
        range: &Range<usize>,
        prot: i32,
        fd: i32,
        offset: usize,
    ) -> Outcome<Use> {
        let trial = mapping::arguments(&(0..PAGE), prot, libc::MAP_PRIVATE, fd, offset);
        // SAFETY: the trial mapping only lets the kernel judge the arguments, and is removed at once.
        unsafe { sys::call(libc::SYS_munmap, [sys::call(libc::SYS_mmap, trial)?, PAGE]) }?;
        self.back(range, prot | PROT_READ)?;
        Self::wipe(range);
        // SAFETY: the range is the new mapping.
        unsafe { mapping::transfer(libc::SYS_pread64, fd, range, offset) }?;
        Ok(Use::Copied(prot | PROT_READ))
    }

    /// It gets a file of its own, since a forked child has to go on sharing it.
    fn shared_anonymous(&mut self, range: &Range<usize>, prot: i32) -> Outcome<Use> {
        // SAFETY: the kernel only reads the name, and the descriptor is this function's own.
        unsafe {
            let fd =
                sys::call(libc::SYS_memfd_create, [input(c"shared"), libc::MFD_CLOEXEC as usize])?;
            let arguments = mapping::arguments(range, prot, MAP_SHARED | MAP_FIXED, fd as i32, 0);
            let mapped = sys::call(libc::SYS_ftruncate, [fd, range.len()])
                .and_then(|_| self.everywhere(libc::SYS_mmap, arguments));
            sys::call(libc::SYS_close, [fd]).and(mapped).map(|_| Use::Shared)
        }
    }

    pub fn munmap(&mut self, address: usize, length: usize) -> Outcome {
        let range =
            pages(address, length).ok().filter(|range| !range.is_empty()).ok_or(Errno(EINVAL))?;
        if overlap(&range, &ARENA) {
            self.back(&(range.start.max(ARENA.start)..range.end.min(ARENA.end)), READ_WRITE)?;
        } else {
            self.everywhere(libc::SYS_munmap, [range.start, range.len()])?;
        }
        Self::wipe(&range);
        self.areas.set(&range, None);
        self.set_marks(&range, Marks::NONE)
    }

    /// The kernel's break stays where it is, and memory is mapped beyond it in large steps.
    pub fn brk(&mut self, wanted: usize) -> Outcome {
        // SAFETY: this only asks.
        let kernels = unsafe { sys::call(libc::SYS_brk, [0]) }?;
        let (now, mut mapped) = match self.areas.heap_end {
            (0, _) => (kernels, kernels.next_multiple_of(PAGE)),
            known => known,
        };
        if wanted == 0 || wanted.abs_diff(now) > ARENA.len() {
            return Ok(now);
        } else if wanted > mapped {
            let more = (wanted - mapped).next_multiple_of(MALLOC_HEAP);
            let flags = PRIVATE | MAP_FIXED_NOREPLACE;
            if self
                .mmap(mapping::arguments(&(mapped..mapped + more), READ_WRITE, flags, -1, 0))
                .is_err()
            {
                return Ok(now);
            }
            mapped += more;
        } else if wanted < now {
            let freed = wanted.next_multiple_of(PAGE)..now.next_multiple_of(PAGE);
            if !self.areas.within(&freed).all(|(_, usage)| usage == Use::PLAIN)
                || !self.areas.is_mapped(&freed)
            {
                return Ok(now);
            }
            Self::wipe(&freed);
        }
        self.areas.heap_end = (wanted, mapped);
        Ok(wanted)
    }

    pub fn mprotect(&mut self, address: usize, length: usize, prot: i32) -> Outcome {
        let (Range { mut start, end }, prot) =
            (pages(address, length)?, prot & !libc::PROT_GROWSDOWN);
        while start < end {
            let next = self.areas.within(&(start..end)).next();
            let (part, old) = next.filter(|(part, _)| part.start == start).ok_or(Errno(ENOMEM))?;
            let new = match old {
                Use::Anonymous(_) | Use::Guard(_) | Use::Watched => Use::Anonymous(prot),
                Use::File | Use::Uncopied(_) if prot & PROT_WRITE == 0 => Use::File,
                Use::Copied(_) | Use::File | Use::Uncopied(_) => Use::Copied(prot),
                Use::Shared => old,
            };
            if old.backed().is_none() && new.backed().is_some() {
                mapping::protect(&part, PROT_READ | prot & libc::PROT_EXEC)?;
                self.copy_in_place(&part, prot)?;
            } else if old.backed() != Some(prot) || prot == PROT_NONE {
                // Closing is never skipped: a thread may have opened a guarded pool for itself.
                self.everywhere(libc::SYS_mprotect, [part.start, part.len(), prot as usize])?;
            }
            self.areas.set(&part, Some(new));
            start = part.end;
        }
        Ok(0)
    }

    pub fn shmat(&mut self, id: usize, address: usize, flags: usize) -> Outcome {
        // SAFETY: all zeros is a `shmid_ds`, which the kernel fills.
        let size = unsafe {
            let mut status: libc::shmid_ds = std::mem::zeroed();
            sys::call(libc::SYS_shmctl, [id, libc::IPC_STAT as usize, sys::output(&mut status)])?;
            status.shm_segsz
        };
        let range =
            self.place(address, size, if address == 0 { 0 } else { MAP_FIXED_NOREPLACE })?;
        self.everywhere(libc::SYS_shmat, [id, range.start, flags | libc::SHM_REMAP as usize])?;
        self.areas.set(&range, Some(Use::Shared));
        Ok(range.start)
    }

    /// Only the kernel knows how long the segment is: it ends where the hole that it leaves does.
    pub fn shmdt(&mut self, address: usize) -> Outcome {
        self.everywhere(libc::SYS_shmdt, [address])?;
        let area =
            self.areas.within(&(address..TOP)).next().map_or(address..address, |(area, _)| area);
        let is_hole = |&page: &usize| {
            // SAFETY: this advice changes nothing, and fails where nothing is mapped.
            unsafe { mapping::advise(&(page..page + PAGE), libc::MADV_NORMAL) }.is_err()
        };
        self.munmap(address, area.step_by(PAGE).take_while(is_hole).count() * PAGE)
    }
}

/// Whether other processes may have the memory at `address` mapped too.
pub fn is_shared_with_others(address: usize) -> bool {
    let is_shared = |areas: &mut Areas| matches!(areas.around(address), Some((_, Use::Shared)));
    current().is_none_or(|local| local.critical(|| world().with(is_shared)))
}
