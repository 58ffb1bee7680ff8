//! Decides whether a permit covers a call, and leaves a note of it. `None` sends the thread back to
//! its own instruction, and so to the tracer, which is always right.
//!
//! A thread can be taken out of here at any instruction, and then makes its call the slow way. So
//! each step leaves the agent's memory fit for the next call, and only `unlink` changes a file.

#![allow(unsafe_code)]

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::compiler_fence;

use super::kernel::{
    EMPTY_PATH, File, HERE, NO_FOLLOW, NOT_THERE, Writer, call, digits, examine, examine_open, text,
};
use super::layout::*;

/// Flags of `open`.
const O_ACCMODE: u64 = 3;
const O_CREAT: u64 = 0o100;
const O_TRUNC: u64 = 0o1000;
const O_APPEND: u64 = 0o2000;
const O_NOFOLLOW: u64 = 0o400_000;
const O_PATH_OR_TMPFILE: u64 = 0o30_000_000;
const FICLONE: u32 = 0x4004_9409;

pub struct Agent<'a> {
    pub own: &'a mut Own,
    pub inherited: &'a Permit,
    pub permits: &'a Permits,
    pub lane: &'a Lane,
}

/// A permit as it was when it was looked up.
#[derive(Clone, Copy)]
struct Held<'a> {
    permit: &'a Permit,
    number: u64,
    from: u64,
}

impl<'a> Agent<'a> {
    pub fn permits_call(&mut self) -> Option<()> {
        let [.., d, _, e, call, _, c, b, a] = self.own.frame.general;
        match call {
            // open, openat and creat
            2 => self.open(HERE, a, b),
            257 => self.open(a, b, c),
            85 => self.open(HERE, a, O_CREAT),
            // pwrite64
            18 => self.overwrite(&examine_open(a)?, d, c),
            // unlink and unlinkat
            87 => self.unlink(HERE, a),
            263 if c as u32 == 0 => self.unlink(a, b),
            // Cloning into an empty file is like an append.
            16 if b as u32 == FICLONE => require(examine_open(a)?.size == 0),
            // fchmod, ftruncate and pwritev; chmod and fchmodat
            91 | 77 | 296 => self.is_newest(&examine_open(a)?),
            90 => self.is_newest(&examine(HERE, a as _, 0).ok()?),
            268 => self.is_newest(&examine(a, b as _, 0).ok()?),
            // mkdir and mkdirat
            83 => self.make_directory(HERE, a),
            258 => self.make_directory(a, b),
            // rename and renameat; renameat2, unless it does more than refuse to replace
            82 => self.rename([HERE, a, HERE, b]),
            264 => self.rename([a, b, c, d]),
            316 if e as u32 <= 1 => self.rename([a, b, c, d]),
            _ => None,
        }
    }

    fn open(&mut self, base: u64, path: u64, flags: u64) -> Option<()> {
        require(flags & O_PATH_OR_TMPFILE == 0)?;
        let path = text(path)?;
        if flags & (O_CREAT | O_APPEND) == O_CREAT {
            let (directory, name) = self.vacancy(base, path)?;
            return self.note_newest(CREATES, directory, name);
        }
        require(flags & (O_ACCMODE | O_CREAT | O_TRUNC) == 0)?;
        let kind = if flags & O_NOFOLLOW == 0 { READS } else { READS_ITSELF };
        // What these mean depends on who asks, and when.
        let is_in =
            |top: &[u8]| top.len() <= path.len() && top.iter().zip(path).all(|b| b.0 == b.1);
        require(!(is_in(b"/proc") || is_in(b"/sys") || is_in(b"/dev/fd") || is_in(b"/dev/std")))?;
        let directory =
            if is_in(b"/") { None } else { Some(self.permit(&examine_open(base)?.identity)?) };
        self.note(kind, directory, path, [0; 5]).map(drop)
    }

    fn overwrite(&mut self, file: &File, offset: u64, len: u64) -> Option<()> {
        let covers = |held: Held| {
            let first = offset / CHUNK % CHUNKS;
            let last =
                first.saturating_add((offset % CHUNK).saturating_add(len.max(1) - 1) / CHUNK);
            let byte = |chunk: u64| held.permit.name.bytes.get(chunk as usize / 8);
            let is_free =
                |chunk| byte(chunk).is_some_and(|it| it.load(Acquire) >> (chunk % 8) & 1 == 1);
            let are_free = last < CHUNKS && (first..last + 1).all(is_free);
            offset >= held.from && are_free && held.is_whole()
        };
        let is_permitted = self.permit(&window(file.identity, offset)).is_some_and(covers);
        if is_permitted { Some(()) } else { self.is_newest(file) }
    }

    /// Moves the file into the stash, and has the thread go on as if its call had succeeded.
    fn unlink(&mut self, base: u64, path: u64) -> Option<()> {
        const RENAMEAT: i64 = 264;
        let path = text(path)?;
        let (directory, name) = self.entry(base, path)?;
        let burst = directory.permit.burst.load(Acquire);
        require(burst != 0)?;
        let file = examine(base, path.as_ptr(), NO_FOLLOW).ok().filter(|file| file.is_regular)?;
        let own_number = self.count() * LANES as u64 + self.own.lane;
        require(own_number < SHELF_NUMBERS)?;
        let number = self.permits.first_number.load(Relaxed) + own_number;
        // As `files/shelf.rs` names it.
        let mut shelf = Writer::new(&mut self.own.shelf);
        shelf.add(self.permits.stash.get()).add(*b"/~nv").add(digits(number)).add(*b".");
        shelf.add(digits(burst)).add(*b".").add(name.iter().copied()).add(*b"~nv").end()?;
        let facts = [number, burst, file.identity[2], file.identity[0], file.blocks];
        self.note(SHELVES, Some(directory), name, facts)?;
        let Own {
            frame: Frame { general: [.., result, site, _, _, _], .. }, shelving, shelf, ..
        } = self.own;
        set(shelving, *site);
        // SAFETY: the kernel only reads the two paths.
        if unsafe { call(RENAMEAT, [base, path.as_ptr() as u64, HERE, shelf.as_ptr() as u64, 0]) }
            == 0
        {
            set(result, 0);
            set(site, *shelving + 2);
        }
        set(shelving, 0);
        None
    }

    fn make_directory(&mut self, base: u64, path: u64) -> Option<()> {
        let (parent, name) = self.vacancy(base, text(path)?)?;
        let path = &self.note(MAKES_DIRECTORY, Some(parent), name, [0; 5])?.path;
        let Permit { number, identity, name, .. } = self.inherited;
        number.store(0, Release);
        identity[0].store(0, Release);
        name.bytes.iter().zip(path.get()).for_each(|(place, byte)| place.store(byte, Release));
        name.len.store(path.len.load(Relaxed), Release);
        number.store(parent.number, Release);
        Some(())
    }

    /// Only of the newest file, within its directory: that is how a file is put in place.
    fn rename(&mut self, [from_base, from, to_base, to]: [u64; 4]) -> Option<()> {
        self.is_newest(&examine(from_base, from as _, NO_FOLLOW).ok().filter(|it| it.is_regular)?)?;
        let (directory, name) = self.vacancy(to_base, text(to)?)?;
        require(directory.number == self.own.newest.permit)?;
        self.note_newest(RENAMES, directory, name)
    }

    /// The directory and the last part of `path`, if a file may be made there and none is there.
    fn vacancy<'p>(&mut self, base: u64, path: &'p [u8]) -> Option<(Held<'a>, &'p [u8])> {
        let entry = self.entry(base, path).filter(|entry| entry.0.from == 0)?;
        (examine(base, path.as_ptr(), NO_FOLLOW).err() == Some(NOT_THERE)).then_some(entry)
    }

    fn entry<'p>(&mut self, base: u64, path: &'p [u8]) -> Option<(Held<'a>, &'p [u8])> {
        let start = path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        let (above, name) = path.split_at_checked(start).filter(|parts| !parts.1.is_empty())?;
        Writer::new(&mut self.own.directory).add(above.iter().copied()).end()?;
        let directory = examine(base, self.own.directory.as_ptr(), EMPTY_PATH).ok()?;
        Some((self.permit(&directory.identity)?, name))
    }

    fn permit(&mut self, identity: &Identity) -> Option<Held<'a>> {
        self.held(self.permits.place(identity), identity).or_else(|| self.as_inherited(identity))
    }

    fn as_inherited(&mut self, identity: &Identity) -> Option<Held<'a>> {
        let Permit { number, identity: known, name, .. } = self.inherited;
        if self.is_valid(number.load(Relaxed)) && known[0].load(Relaxed) == 0 {
            Writer::new(&mut self.own.directory).add(name.get()).end()?;
            let found = examine(HERE, self.own.directory.as_ptr(), NO_FOLLOW).ok()?.identity;
            known.iter().zip(&found).rev().for_each(|(place, &word)| place.store(word, Release));
        }
        self.held(self.inherited, identity)
    }

    fn held(&self, permit: &'a Permit, identity: &Identity) -> Option<Held<'a>> {
        let (number, from) = (permit.number.load(Acquire), permit.from.load(Acquire));
        let is_its = permit.identity.iter().zip(identity).all(|it| it.0.load(Acquire) == *it.1);
        Some(Held { permit, number, from })
            .filter(|it| is_its && it.is_whole() && self.is_valid(number))
    }

    fn is_valid(&self, permit: u64) -> bool {
        permit > self.permits.revoked.load(SeqCst)
    }

    /// Whether it is the file or the directory that was made last. Undoing that undoes all that is
    /// done to it.
    fn is_newest(&mut self, file: &File) -> Option<()> {
        if !file.is_regular {
            return self.as_inherited(&file.identity).map(drop);
        }
        let permit = self.own.newest.permit;
        require(self.is_valid(permit))?;
        let newest = &mut self.own.newest;
        if newest.identity[0] == 0 {
            newest.identity = examine(HERE, newest.path.as_ptr(), NO_FOLLOW).ok()?.identity;
        }
        let is_same = newest.identity.iter().zip(file.identity).all(|pair| *pair.0 == pair.1);
        require(is_same && self.is_valid(permit))
    }

    fn note_newest(&mut self, kind: u64, directory: Held, name: &[u8]) -> Option<()> {
        set(&mut self.own.newest.permit, 0);
        let (note, newest) =
            (self.note(kind, Some(directory), name, [0; 5])?, &mut self.own.newest);
        Writer::new(&mut newest.path).add(note.path.get()).end()?;
        set(&mut newest.identity[0], 0);
        set(&mut newest.permit, directory.number);
        Some(())
    }

    /// The number of notes in the lane.
    fn count(&mut self) -> u64 {
        while self.place(self.own.count).count.load(Relaxed) == self.own.count + 1 {
            self.own.count += 1;
        }
        self.own.count
    }

    fn place(&self, count: u64) -> &'a Note {
        &self.lane[count as usize % self.lane.len()]
    }

    /// Succeeds only if the tracer is sure to take the note before it has revoked the permit.
    fn note(
        &mut self,
        kind: u64,
        directory: Option<Held>,
        path: &[u8],
        shelved: [u64; 5],
    ) -> Option<&'a Note> {
        let taken = self.permits.taken.get(self.own.lane as usize)?.load(Acquire);
        let count = Some(self.count()).filter(|count| count - taken < self.lane.len() as u64)?;
        let (note, mut len) = (self.place(count), 0);
        let mut push = |byte| {
            note.path.bytes.get(len).inspect(|place| place.store(byte, Relaxed));
            len += 1;
        };
        if let Some(held) = directory {
            require(held.permit.name.len.load(Acquire) > 0)?;
            held.permit.name.get().chain(*b"/").for_each(&mut push);
            require(held.is_whole())?;
        }
        path.iter().copied().for_each(push);
        require(len < LONGEST)?;
        let permit = directory.map_or(u64::MAX >> 3, |held| held.number);
        note.path.len.store(len as u64, Relaxed);
        note.shelved.iter().zip(&shelved).for_each(|(place, &word)| place.store(word, Relaxed));
        note.kind.store(permit << 3 | kind, Relaxed);
        note.count.store(count + 1, SeqCst);
        self.is_valid(permit).then_some(note)
    }
}

impl Held<'_> {
    /// Whether what has been read of the permit so far is of this one.
    fn is_whole(&self) -> bool {
        self.permit.number.load(Acquire) == self.number
    }
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

/// A store that is made exactly here, between all that comes before and after.
fn set(place: &mut u64, value: u64) {
    compiler_fence(SeqCst);
    // SAFETY: it is a reference.
    unsafe { core::ptr::write_volatile(place, value) };
    compiler_fence(SeqCst);
}
