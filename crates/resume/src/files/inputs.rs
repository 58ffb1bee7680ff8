//! Notes what the job opens for reading. The job only waits until the path is known: a thread
//! looks at the files afterwards, many at a time.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use rustix::fs::FileType;

use super::fingerprint::Stamp;
use super::found::{Found, Inode, is_hidden, is_kernel_file, links_in};
use super::manifest::Change;
use super::neighbours::{self, Neighbours};
use crate::name::Name;

const BATCH: usize = 512;
/// No path waits longer. A file that someone changes sooner is taken to have been read afterwards.
const PATIENCE: Duration = Duration::from_millis(20);

/// Something that the job depends on, and the file that tells whether that counts.
pub type Sighting = (Inode, Change);

#[derive(Default)]
pub struct Inputs {
    /// Absolute paths as they were spelled, each with whether a link at its end is followed.
    waiting: Vec<(PathBuf, bool)>,
    pub due: Option<Instant>,
    looking: Option<JoinHandle<Vec<Sighting>>>,
    seen: Vec<Sighting>,
    /// What has been seen since the last commit.
    files: HashSet<(Name, Option<Stamp>)>,
    links: HashSet<(Name, Name)>,
}

impl Inputs {
    pub fn opens(&mut self, spelling: PathBuf, follows: bool) {
        self.due.get_or_insert_with(|| Instant::now() + PATIENCE);
        self.waiting.push((spelling, follows));
        if self.waiting.len() == BATCH {
            self.start_looking();
        }
    }

    pub fn start_looking(&mut self) {
        self.join();
        let paths = Arc::new(std::mem::take(&mut self.waiting));
        let looking = std::thread::Builder::new().spawn({
            let paths = Arc::clone(&paths);
            move || look(&paths)
        });
        self.looking = looking.inspect_err(|_| self.add(look(&paths))).ok();
        self.due = None;
    }

    /// Looks at all that waits, and returns what is new.
    pub fn take(&mut self) -> Vec<Sighting> {
        let last = look(&std::mem::take(&mut self.waiting));
        self.join();
        self.add(last);
        self.due = None;
        std::mem::take(&mut self.seen)
    }

    pub fn add(&mut self, sightings: impl IntoIterator<Item = Sighting>) {
        self.seen.extend(sightings.into_iter().filter(|sighting| match &sighting.1 {
            Change::Read(name, stamp) => self.files.insert((name.clone(), Some(*stamp))),
            Change::Listed(name) => self.files.insert((name.clone(), None)),
            Change::Followed(name, target) => self.links.insert((name.clone(), target.clone())),
            _ => true,
        }));
    }

    fn join(&mut self) {
        if let Some(thread) = self.looking.take() {
            self.add(thread.join().expect("looking does not panic"));
        }
    }
}

fn look(paths: &[(PathBuf, bool)]) -> Vec<Sighting> {
    let (mut sightings, mut done, mut neighbours) =
        (Vec::new(), HashSet::default(), Neighbours::default());
    // The real names of the directories that a file has been found in, by their spellings.
    let mut directories = HashMap::<&[u8], PathBuf>::default();
    for (spelling, follows) in paths.iter().filter(|path| done.insert((path.0.as_os_str(), path.1)))
    {
        let Some(entry) = neighbours.examine(spelling) else { continue };
        let (above, last) = neighbours::split(spelling);
        let is_plain = FileType::from_raw_mode(entry.st_mode).is_file();
        if let Some(directory) = directories.get(above).filter(|_| is_plain) {
            let name = directory.join(OsStr::from_bytes(last));
            let read = (!is_hidden(&name)).then(|| Change::Read(name.into(), (&entry).into()));
            sightings.extend(read.map(|read| ((entry.st_dev, entry.st_ino), read)));
        } else if let Ok(file) = Found::open(spelling, *follows) {
            let contents = contents_of(&file);
            if is_plain && contents.is_some() && file.name.file_name() == spelling.file_name() {
                directories.extend(file.name.parent().map(|real| (above, real.into())));
            }
            sightings.extend(links_to(spelling, &file).chain(contents));
        }
    }
    sightings
}

/// The symbolic links that lead the absolute path `spelling` to `file`.
pub fn links_to(spelling: &Path, file: &Found) -> impl Iterator<Item = Sighting> {
    let has_links = spelling != &*file.name && (file.holds_data() || file.metadata.is_dir());
    let links = has_links.then(|| links_in(spelling)).into_iter().flatten();
    let links = links.filter(|link| !link.0.starts_with("/dev"));
    links.map(|(name, target)| (Inode::default(), Change::Followed(name, target)))
}

/// What reading `file` makes the job depend on.
pub fn contents_of(file: &Found) -> Option<Sighting> {
    let change = match file.metadata.file_type() {
        _ if file.is_unlinked || is_kernel_file(&file.name) => None,
        kind if kind.is_dir() => Some(Change::Listed(file.name.clone())),
        kind => kind.is_file().then(|| Change::Read(file.name.clone(), (&file.metadata).into())),
    };
    change.map(|change| (file.inode(), change))
}
