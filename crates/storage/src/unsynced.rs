//! What another process has written to files and not synced, and a power cut that takes some of it.
//!
//! Unlike a [`Replay`](crate::Replay), this needs no copy from before, so it serves files that could
//! be anywhere. Before each write, the process appends the old sectors to the file's *journal*, and
//! after each sync, how long the journal was when the sync began. Names and lengths are not
//! recorded: a power cut keeps their changes.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::ranges::pieces;
use crate::{Error, File, PAGE, Result, SECTOR, checksum};

/// A kill cuts a write short only between pages, so it leaves whole records.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
    /// Of the old bytes in the file; or for a sync, the length of the journal before it.
    offset: u64,
    /// 0 for a sync.
    len: u64,
    bytes: [u8; 2 * SECTOR - 16],
}

const RECORD: u64 = size_of::<Record>() as u64;
const _: () = assert!((PAGE as u64).is_multiple_of(RECORD));

/// A directory of journals. Beside each is a link to its file.
pub struct Unsynced(PathBuf);

impl Unsynced {
    /// The variable that gives a process the directory.
    pub const VARIABLE: &str = "CRASHTEST_JOURNALS";

    /// An empty one at `path`, in place of any earlier.
    pub fn new(path: PathBuf) -> Result<Self> {
        let _ = fs::remove_dir_all(&path);
        fs::create_dir(&path).map_err(Error::io(&path, "create the directory"))?;
        Ok(Self(path))
    }

    /// The value for the variable.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// `file`, with a journal if this process was given a directory for them.
    pub fn watch(file: Arc<dyn File>) -> Result<Arc<dyn File>> {
        static GIVEN: LazyLock<Option<OsString>> =
            LazyLock::new(|| std::env::var_os(Unsynced::VARIABLE));
        GIVEN.as_ref().map_or(Ok(file.clone()), |path| Self(path.into()).journalled(file))
    }

    fn journalled(&self, inner: Arc<dyn File>) -> Result<Arc<dyn File>> {
        let journal = self.journal(inner.path()).map_err(Error::io(inner.path(), "inspect"))?;
        match symlink(inner.path(), journal.with_extension("file")) {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => {
                Err(Error::io(&journal, "create")(cause))
            }
            _ => Ok(Arc::new(Journalled { inner, journal })),
        }
    }

    /// Another file in the same place has another journal.
    fn journal(&self, file: &Path) -> io::Result<PathBuf> {
        let path = file.canonicalize()?;
        let name = checksum::seeded(path.metadata()?.ino(), path.as_os_str().as_bytes());
        Ok(self.0.join(format!("{name:016x}")))
    }

    /// The files that were opened and still exist, sorted.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(&self.0).map_err(Error::io(&self.0, "list the directory"))?;
        let links = entries.flatten().map(|entry| entry.path()).filter(|path| path.is_symlink());
        let mut files: Vec<_> = links.filter_map(|link| link.canonicalize().ok()).collect();
        files.sort();
        files.dedup();
        Ok(files)
    }

    /// Leaves each sector that is not synced at any of its versions. The writers must have ended.
    pub fn power_cut(&self, seed: u64) -> Result<()> {
        let mut random = Rng::with_seed(seed);
        self.files()?.iter().try_for_each(|path| {
            self.cut(path, &mut random).map_err(Error::io(path, "take back unsynced writes"))
        })
    }

    fn cut(&self, path: &Path, random: &mut Rng) -> io::Result<()> {
        let journal = match fs::File::open(self.journal(path)?) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
            journal => journal?,
        };
        let survival = [0.0, 0.5, 0.9, 1.0][random.usize(..4)];
        let (mut end, mut synced) = (journal.metadata()?.len() / RECORD * RECORD, 0);
        let (mut record, mut settled) = (Record::new_zeroed(), HashSet::new());
        while end > synced {
            end -= RECORD;
            journal.read_exact_at(record.as_mut_bytes(), end)?;
            let Record { offset, len, ref bytes } = record;
            if len == 0 {
                synced = synced.max(offset);
            } else if settled.contains(&(offset / SECTOR as u64)) || random.f64() < survival {
                settled.insert(offset / SECTOR as u64);
            } else {
                let file = fs::File::options().write(true).open(path)?;
                let len = len.min(file.metadata()?.len().saturating_sub(offset));
                file.write_all_at(&bytes[..SECTOR.min(len as usize)], offset)?;
            }
        }
        Ok(())
    }
}

struct Journalled {
    inner: Arc<dyn File>,
    journal: PathBuf,
}

impl Journalled {
    fn append(&self, records: &[Record]) -> Result<()> {
        let journal = fs::File::options().append(true).create(true).open(&self.journal);
        let written = journal.and_then(|mut journal| journal.write_all(records.as_bytes()));
        written.map_err(Error::io(&self.journal, "write"))
    }

    fn keep(&self, range: Range<u64>) -> Result<()> {
        let size = self.inner.size()?;
        pieces(range, 64 * PAGE as u64).try_for_each(|part| {
            let mut old = vec![0; (part.end - part.start) as usize];
            let stored = size.clamp(part.start, part.end) - part.start;
            self.inner.read_at(part.start, &mut old[..stored as usize])?;
            let record = |Range { start, end }| {
                let mut record = Record { offset: start, len: end - start, ..Record::new_zeroed() };
                let old = &old[(start - part.start) as usize..(end - part.start) as usize];
                record.bytes[..old.len()].copy_from_slice(old);
                record
            };
            self.append(&pieces(part.clone(), SECTOR as u64).map(record).collect::<Vec<_>>())
        })
    }
}

impl File for Journalled {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.keep(offset..offset + bytes.len() as u64)?;
        self.inner.write_at(offset, bytes)
    }

    fn sync(&self) -> Result<()> {
        let offset = self.journal.metadata().map_or(0, |journal| journal.len());
        self.inner.sync()?;
        self.append(&[Record { offset, ..Record::new_zeroed() }])
    }

    fn path(&self) -> &Path {
        self.inner.path()
    }

    fn size(&self) -> Result<u64> {
        self.inner.size()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.inner.read_at(offset, buffer)
    }

    fn allocate(&self, range: Range<u64>) -> Result<()> {
        self.inner.allocate(range)
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.inner.set_len(len)
    }

    fn punch_hole(&self, range: Range<u64>) -> Result<()> {
        self.inner.punch_hole(range)
    }

    fn next_data(&self, offset: u64) -> Result<Option<Range<u64>>> {
        self.inner.next_data(offset)
    }
}

#[test]
fn a_power_cut_keeps_what_is_synced_and_any_version_of_the_rest() {
    use crate::Storage;
    let (scratch, mut seen) = (tempfile::tempdir().unwrap(), HashSet::new());
    for seed in 0..300 {
        let unsynced = Unsynced::new(scratch.path().join("journals")).unwrap();
        let file = crate::Disk::new(scratch.path()).unwrap().create("file").unwrap();
        let file = unsynced.journalled(file).unwrap();
        file.write_at(0, &[1; 2 * SECTOR]).and_then(|()| file.sync()).unwrap();
        file.write_at(SECTOR as u64, &[2; 2 * SECTOR]).unwrap();
        file.write_at(SECTOR as u64, &[3; SECTOR]).unwrap();
        unsynced.power_cut(seed).unwrap();
        let bytes = file.read_all().unwrap();
        seen.insert([0, 1, 2].map(|sector| bytes[sector * SECTOR]));
    }
    let all = [1, 2, 3].into_iter().flat_map(|second| [[1, second, 0], [1, second, 2]]);
    assert_eq!(seen, all.collect());
}
