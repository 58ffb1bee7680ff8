//! The tracer's side of the memory that it shares with agents: permits go out, and notes come in.
//!
//! The notes are in the store, as `state.notes`, so that a kill keeps those that the tracer has not
//! taken yet. They are never synced, and count only in the boot that wrote them.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};
use storage::PAGE;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::layout::{self, *};
use crate::name::Name;
use crate::store::STASH;
use crate::sys::descriptor;
use crate::sys::view::View;
use crate::volume;

const NAME: &str = "state.notes";

/// What a note tells. The call may have failed, or may never be made.
pub enum Told {
    /// With whether it follows a symbolic link at the end.
    Reads(PathBuf, bool),
    /// Nothing was there.
    Creates(Name),
    MakesDirectory(Name),
    /// From a file that has just been made, to where nothing was.
    Renames(Name, Name),
    Shelves(Name, Shelved),
}

/// A file that is moved into the stash.
pub struct Shelved {
    pub number: u64,
    pub burst: u64,
    pub inode: (u64, u64),
    pub bytes: u64,
}

/// What may be done in a directory, besides reading.
#[derive(Clone, Copy, PartialEq)]
pub enum Right {
    None,
    Make,
    /// In the burst with this number.
    Shelve(u64),
}

/// The first bytes of the file. The lanes follow, from its second page on.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Marks {
    /// Names the boot and the journal that the notes belong to.
    origin: u64,
    /// Notes under a permit up to this number are void: their calls have gone to the tracer.
    void: u64,
    /// How many notes of each lane the journal has no more need of.
    taken: [u64; LANES],
}

pub struct Desk {
    pub permits_file: File,
    pub notes_file: File,
    /// That of the notes, unless the store is of no use for them.
    path: Option<PathBuf>,
    permits: View<Permits>,
    /// Each with the last file that was made through it, under a permit that still holds.
    lanes: Vec<(View<Lane>, Name)>,
    marks: Marks,
    /// The marks as they are in the file.
    marked: Marks,
    /// The number of the last permit, and of the last one that lets a directory be changed.
    issued: u64,
    last_for_changing: u64,
}

impl Desk {
    /// The agents get the numbers in the stash from `first_number` on.
    pub fn new(store: &Path, origin: u64, first_number: u64) -> io::Result<Self> {
        let in_memory = || memfd_create("nvthreads", MemfdFlags::CLOEXEC).map(File::from);
        let stash = store.join(STASH).into_os_string().into_vec();
        let is_fit = volume::is_local(store) && store.is_absolute() && stash.len() < LONGEST;
        let path = is_fit.then(|| store.join(NAME));
        let notes_file = match &path {
            Some(path) => {
                let _ = fs::remove_file(path);
                File::options().read(true).write(true).create_new(true).mode(0o600).open(path)?
            }
            None => in_memory()?,
        };
        let (permits_file, marks) = (in_memory()?, Marks { origin, void: 0, taken: [0; LANES] });
        notes_file.write_all_at(marks.as_bytes(), 0)?;
        permits_file.set_len(size_of::<Permits>() as u64)?;
        let permits = View::<Permits>::new(&permits_file, 0)?;
        put(&permits.stash, &stash);
        permits.first_number.store(first_number, Release);
        Ok(Self {
            permits,
            permits_file,
            notes_file,
            path,
            lanes: Vec::new(),
            marks,
            marked: marks,
            issued: 0,
            last_for_changing: 0,
        })
    }

    /// Makes sure that `lane` exists, and returns its offset and the number of its notes so far.
    /// They must all have been taken.
    pub fn open_lane(&mut self, lane: usize) -> io::Result<(u64, u64)> {
        while self.lanes.len() <= lane {
            let start = offset(self.lanes.len());
            fallocate(&self.notes_file, FallocateFlags::empty(), start, size_of::<Lane>() as u64)?;
            self.lanes.push((View::new(&self.notes_file, start)?, Name::default()));
        }
        Ok((offset(lane), self.marks.taken[lane]))
    }

    /// Lets agents open what is relative to the directory at `path`, which is called `name`.
    pub fn permit_directory(&mut self, path: &Path, name: &Path, right: Right) {
        let (name, right) =
            (name.as_os_str().as_bytes(), if self.path.is_some() { right } else { Right::None });
        let Some(identity) = identity(path).filter(|_| name != b"/" && name.len() < LONGEST) else {
            return;
        };
        self.permit(identity, |permit| {
            permit.from.store(u64::from(right != Right::Make), Release);
            permit.burst.store(if let Right::Shelve(burst) = right { burst } else { 0 }, Release);
            put(&permit.name, name);
        });
        if right != Right::None {
            self.last_for_changing = self.issued;
        }
    }

    /// Lets agents overwrite the file at `path` in the window around `offset`, but not before `from`.
    /// `free` gives those of some chunks that they may overwrite.
    pub fn permit_file(
        &mut self,
        path: &Path,
        [offset, from]: [u64; 2],
        free: impl FnOnce(Range<u64>) -> Vec<Range<u64>>,
    ) {
        let Some(identity) = identity(path) else { return };
        let (first, mut bits) = (offset / CHUNK / CHUNKS * CHUNKS, [0u8; CHUNKS as usize / 8]);
        for chunk in free(first..first + CHUNKS).into_iter().flatten() {
            bits[(chunk - first) as usize / 8] |= 1 << (chunk % 8);
        }
        self.permit(layout::window(identity, offset), |permit| {
            permit.from.store(from, Release);
            permit.burst.store(0, Release);
            put(&permit.name, &bits);
            permit.name.len.store(0, Release);
        });
    }

    fn permit(&mut self, identity: Identity, fill: impl FnOnce(&Permit)) {
        let permit = self.permits.place(&identity);
        permit.number.store(0, SeqCst);
        permit.identity.iter().zip(identity).for_each(|(place, word)| place.store(word, Release));
        fill(permit);
        self.issued += 1;
        permit.number.store(self.issued, Release);
    }

    /// Makes all permits void. The next [`Desk::take`] gets the last notes that were left under them.
    pub fn revoke(&mut self) {
        self.permits.revoked.fetch_max(self.issued, SeqCst);
        fence(SeqCst);
    }

    /// The same, and has the agents do nothing from now on.
    pub fn close(&mut self) {
        self.permits.revoked.store(u64::MAX, SeqCst);
        fence(SeqCst);
    }

    /// The new notes. Call [`Desk::mark`] once the journal has them.
    pub fn take(&mut self) -> Vec<Told> {
        let (mut all, Marks { void, taken, .. }) = (Vec::new(), &mut self.marks);
        for ((lane, newest), taken) in self.lanes.iter_mut().zip(taken) {
            all.extend(notes(lane, taken, *void, newest));
        }
        let revoked = self.permits.revoked.load(Relaxed).min(self.issued);
        if std::mem::replace(void, revoked) != revoked {
            self.lanes.iter_mut().for_each(|lane| lane.1 = Name::default());
        }
        all
    }

    /// Tells a later rollback which notes have been taken, and then gives their room to the agents.
    pub fn mark(&mut self) -> io::Result<()> {
        let (marks, marked) = (self.marks, self.marked);
        if marks.taken != marked.taken || marked.void < marks.void.min(self.last_for_changing) {
            self.notes_file.write_all_at(marks.as_bytes(), 0)?;
            self.permits.taken.iter().zip(marks.taken).for_each(|it| it.0.store(it.1, Release));
            self.marked = marks;
        }
        Ok(())
    }
}

/// Its notes must have been taken.
impl Drop for Desk {
    fn drop(&mut self) {
        self.path.iter().for_each(|path| drop(fs::remove_file(path)));
    }
}

/// The notes that were not taken before a run was killed. `is_origin` tells whether they are of this
/// boot and the present journal.
pub fn left_behind(store: &Path, is_origin: impl Fn(u64) -> bool) -> Vec<Told> {
    let bytes = fs::read(store.join(NAME)).unwrap_or_default();
    let Some((marks, _)) = Marks::read_from_prefix(&bytes).ok().filter(|it| is_origin(it.0.origin))
    else {
        return Vec::new();
    };
    let of_lane = |(lane, mut taken)| {
        let (lane, _) = Lane::read_from_prefix(bytes.get(offset(lane) as usize..)?).ok()?;
        Some(notes(&lane, &mut taken, marks.void, &mut Name::default()))
    };
    marks.taken.into_iter().enumerate().map_while(of_lane).flatten().collect()
}

fn offset(lane: usize) -> u64 {
    (PAGE + lane * size_of::<Lane>()) as u64
}

fn identity(path: &Path) -> Option<Identity> {
    layout::identity(&descriptor::examine(path, layout::WANTED).ok()?)
}

fn put(text: &Text, bytes: &[u8]) {
    text.len.store(bytes.len() as u64, Release);
    text.bytes.iter().zip(bytes).for_each(|(place, &byte)| place.store(byte, Release));
}

/// The notes after the first `taken`. It advances that, and `newest`, the last file that was made.
fn notes(lane: &Lane, taken: &mut u64, void: u64, newest: &mut Name) -> Vec<Told> {
    let mut found = Vec::new();
    loop {
        let Note { count, kind, shelved, path } = &lane[*taken as usize % lane.len()];
        if Some(count.load(Acquire)) != taken.checked_add(1) {
            return found;
        }
        *taken += 1;
        let (kind, path) =
            (kind.load(Relaxed), PathBuf::from(OsString::from_vec(path.get().collect())));
        let [number, burst, device, inode, blocks] =
            shelved.each_ref().map(|word| word.load(Relaxed));
        found.push(match kind & 7 {
            _ if kind >> 3 <= void || !path.is_absolute() => continue,
            CREATES => {
                *newest = path.into();
                Told::Creates(newest.clone())
            }
            RENAMES => Told::Renames(std::mem::replace(newest, path.into()), newest.clone()),
            MAKES_DIRECTORY => Told::MakesDirectory(path.into()),
            SHELVES => {
                let inode = (libc::makedev(device as u32, (device >> 32) as u32), inode);
                Told::Shelves(path.into(), Shelved { number, burst, inode, bytes: blocks << 9 })
            }
            // Such a file is no input.
            _ if path.as_os_str() == newest.as_os_str() => continue,
            kind => Told::Reads(path, kind == READS),
        });
    }
}
