//! The program's `mremap`. Memory that the volatile file is behind moves by being copied, since its
//! offset in the file is its address.

#![allow(unsafe_code)]

use std::ops::Range;

use libc::{EFAULT, EINVAL, ENOMEM, MAP_FIXED, MREMAP_FIXED, MREMAP_MAYMOVE};

use super::Space;
use super::advice::Marks;
use super::calls::pages;
use crate::isolated::state::{Use, control};
use crate::layout::{ARENA, overlap};
use crate::os::{Errno, Outcome, READ_WRITE};

const MOVE_TO: i32 = MREMAP_MAYMOVE | MREMAP_FIXED;

impl Space<'_> {
    pub fn mremap(
        &mut self,
        [address, old_length, new_length, flags, target, _]: [usize; 6],
    ) -> Outcome {
        let (old, flags) = (pages(address, old_length)?, flags as i32);
        let is_sound = match flags {
            0 | MREMAP_MAYMOVE => true,
            MOVE_TO => !overlap(&old, &pages(target, new_length)?),
            _ => false,
        };
        if new_length == 0 || !is_sound {
            return Err(Errno(EINVAL));
        }
        self.open(&old)?;
        let marks = Marks::at(address);
        let start = self.resize(&old, new_length, flags, target)?;
        self.set_marks(&pages(start, new_length)?, marks).and(Ok(start))
    }

    fn resize(
        &mut self,
        old: &Range<usize>,
        new_length: usize,
        flags: i32,
        target: usize,
    ) -> Outcome {
        let address = old.start;
        let whole = self.areas.within(old).next().filter(|(part, _)| part == old);
        let (_, usage) = whole.ok_or(Errno(EFAULT))?;
        let here = pages(address, new_length).ok().filter(|_| flags & MREMAP_FIXED == 0);
        if let Some(new) = here {
            let more = old.end..new.end;
            if new.end < old.end {
                return self.munmap(new.end, old.end - new.end).map(|_| address);
            } else if more.is_empty() {
                return Ok(address);
            } else if ARENA.contains(&address) && new.end <= ARENA.end && self.areas.is_free(&more)
            {
                return self.grow(old, &more, usage);
            }
        }
        if flags & MREMAP_MAYMOVE == 0 {
            return Err(Errno(ENOMEM));
        }
        let (target, fixed) = if flags & MREMAP_FIXED == 0 { (0, 0) } else { (target, MAP_FIXED) };
        let new = self.place(target, new_length, fixed)?;
        self.relocate(old, &new, usage)?;
        self.munmap(old.start, old.len()).map(|_| new.start)
    }

    fn grow(&mut self, old: &Range<usize>, more: &Range<usize>, usage: Use) -> Outcome {
        if let Some(prot) = usage.backed() {
            self.back(more, prot)?;
            Self::wipe(more);
        } else {
            self.everywhere(libc::SYS_munmap, [more.start, more.len()])?;
            self.areas.set(more, Some(usage));
            let grown =
                self.everywhere(libc::SYS_mremap, [old.start, old.len(), old.len() + more.len()]);
            grown.or_else(|errno| self.munmap(more.start, more.len()).and(Err(errno)))?;
        }
        self.areas.set(more, Some(usage));
        Ok(old.start)
    }

    fn relocate(&mut self, old: &Range<usize>, new: &Range<usize>, usage: Use) -> Outcome {
        if let Some(prot) = usage.backed() {
            self.back(new, READ_WRITE)?;
            Self::wipe(new);
            self.areas.set(
                new,
                Some(if let Use::Copied(_) = usage { Use::Copied(READ_WRITE) } else { Use::PLAIN }),
            );
            let kept = old.start..old.start + old.len().min(new.len());
            // SAFETY: the kernel writes within the new mapping.
            unsafe { control().volatile_file.copy_out(&kept, new.start) }?;
            return self.mprotect(new.start, new.len(), prot);
        }
        let flags = MOVE_TO as usize;
        self.everywhere(libc::SYS_mremap, [old.start, old.len(), new.len(), flags, new.start])?;
        self.areas.set(new, Some(usage));
        Ok(0)
    }
}
