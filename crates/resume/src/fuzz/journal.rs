//! Forged journals, and a program's changes to its files with a failure at each step.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Component, PathBuf};

use storage::fuzz::patches;
use storage::{Disk, SECTOR, Storage};

use super::{Run, open, roll_back, sample};
use crate::commit::writer::Outcome;
use crate::error::Result;
use crate::files::found::Found;
use crate::files::journal::Journal;
use crate::files::manifest::Usage;
use crate::files::record::{Record, Remains};
use crate::files::rollback::{Rollback, Terms};
use crate::files::writing::Writing;
use crate::name::Name;
use crate::store::decode;

/// The steps before each commit, while it is on its way, and after the last. `log` stays open.
const STEPS: [&str; 5] = [
    "read a, read b, read c, append log, write b, create new, rename new c",
    "write c, rename a old, create a",
    "append log, write old, link b twin, write twin, create d/f, rename d e, truncate b, \
     remove c, create c",
    "append log, write a, write c",
    "append log, create new, rename new old, remove old, mkdir old, remove e/f, write twin, \
     rename twin moved, truncate a",
];

/// Each file's bytes, and `None` for a directory.
type Tree = BTreeMap<PathBuf, Option<Vec<u8>>>;

/// A directory with the program's `files` and an empty `store`.
struct Job(PathBuf);

impl Job {
    fn make(&self) {
        fs::create_dir_all(self.0.join("store")).unwrap();
        fs::create_dir_all(self.path("d")).unwrap();
        for (name, byte) in ["a", "b", "c", "log"].into_iter().zip(1..) {
            fs::write(self.path(name), [byte; 1500]).unwrap();
        }
    }

    fn path(&self, name: &str) -> Name {
        self.0.join("files").join(name).into()
    }

    /// Tells `committed` of each commit that is durable, with the files as they were at its start.
    fn work(&self, mut committed: impl FnMut(Tree)) -> Result<()> {
        let mut run = Run::begin(Disk::new(&self.0.join("store"))?)?;
        let log = || Found::open(&self.path("log"), true);
        run.journal.may_write(&log()?)?;
        for number in 1..=2 {
            self.take(&mut run.journal, STEPS[2 * number - 2])?;
            let (tree, open) =
                (self.tree(), [Writing::new(&log()?, self.path("log"), Usage::Open)]);
            let meanwhile = |journal: &mut Journal| self.take(journal, STEPS[2 * number - 1]);
            match run.commit(number as u64, (sample::image(), [].into()), &open, meanwhile)? {
                Outcome::Durable { .. } => committed(tree),
                Outcome::Failed(error) | Outcome::Halted(error) => return Err(error),
            }
        }
        self.take(&mut run.journal, STEPS[4])
    }

    /// Tells the journal of each step, as the tracer would, and makes it where a simulator sees it.
    fn take(&self, journal: &mut Journal, steps: &str) -> Result<()> {
        let files = Disk::new(&self.path(""))?;
        for step in steps.split(", ") {
            let words: Vec<_> = step.split(' ').collect();
            let (name, other) = (words[1], words[words.len() - 1]);
            let (path, to) = (self.path(name), self.path(other));
            let (found, file) = (|| Found::open(&path, true), || Disk::existing_or_new(&path));
            let bytes = step.repeat(100).into_bytes();
            match words[0] {
                "read" => journal.reads(&found()?),
                "append" => file()?.0.write_at(found()?.metadata.len(), &bytes)?,
                "write" => {
                    journal.overwrites(&found()?, 300..300 + bytes.len() as u64)?;
                    file()?.0.write_at(300, &bytes)?;
                }
                "truncate" => {
                    journal.overwrites(&found()?, 10..u64::MAX)?;
                    file()?.0.set_len(10)?;
                }
                "create" => {
                    journal.creates(&path)?;
                    files.create(name)?.write_at(0, &bytes)?;
                }
                "mkdir" => {
                    journal.creates_directory(&path)?;
                    fs::create_dir(&path)?;
                }
                "remove" => {
                    journal.removes(&path)?;
                    files.remove(name)?;
                }
                "link" => {
                    journal.links(&found()?, &to)?;
                    fs::hard_link(&path, &to)?;
                    journal.linked(&to)?;
                }
                "rename" => {
                    journal.renames(&path, &to, false)?;
                    files.rename(name, other)?;
                    journal.renamed(&path, &to, false)?;
                }
                _ => unreachable!("{step}"),
            }
        }
        Ok(())
    }

    fn tree(&self) -> Tree {
        let (mut tree, mut pending) = (Tree::new(), vec![self.path("").to_path_buf()]);
        while let Some(directory) = pending.pop() {
            for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
                pending.extend(path.is_dir().then(|| path.clone()));
                tree.insert(path.clone(), fs::read(path).ok());
            }
        }
        tree
    }

    /// Does `work` on the files of `disk`. That keeps no times, so they all get the same.
    #[cfg(test)]
    fn on<T>(&self, disk: &storage::Simulator, work: impl FnOnce() -> T) -> T {
        disk.on_disk(&self.0, || {
            let stash = fs::read_dir(self.0.join("store/stash")).into_iter().flatten();
            for path in self.tree().into_keys().chain(stash.map(|entry| entry.unwrap().path())) {
                fs::File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
            }
            work()
        })
    }

    fn store(&self) -> Result<crate::store::Store> {
        Ok(open(Disk::new(&self.0.join("store"))?)?)
    }

    /// Whether undoing `record` stays within the job's files.
    fn confines(&self, record: &Record) -> bool {
        let is_inside = |path: &Name| {
            (path.is_relative() || path.parent().is_some_and(|up| up.starts_with(self.path(""))))
                && path.components().all(|part| part != Component::ParentDir)
        };
        record.paths().into_iter().all(is_inside)
            && match record {
                Record::Removed(_, Remains::Stashed(kept)) => is_inside(kept),
                Record::Removed(_, Remains::Link { .. } | Remains::Fifo { .. }) => false,
                _ => true,
            }
    }
}

fn scratch() -> (tempfile::TempDir, Job) {
    let scratch = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let job = Job(scratch.path().canonicalize().unwrap().join("job"));
    (scratch, job)
}

/// Forged records are refused or undone. Damage to the journal or the stash with no checksum
/// mended refuses a resume, or gives the right files.
pub fn rollback(input: &[u8]) -> bool {
    let ((_scratch, job), mut expected, mut bodies) = (scratch(), Tree::new(), Vec::new());
    job.make();
    job.work(|tree| expected = tree).unwrap();
    let mut log = job.store().unwrap().log().unwrap();
    let mut file = PathBuf::new();
    let collect = |at, body: &[u8]| {
        file = log.path(at).into();
        bodies.push(body.to_vec());
        Ok(())
    };
    log.scan(collect).unwrap();
    let (forgeries, damage): (Vec<_>, Vec<_>) = patches(input).partition(|p| p.place(3) > 0);
    for patch in &forgeries {
        let index = patch.place(3 * bodies.len()) / 3;
        let mut body = bodies[index].clone();
        patch.apply(&mut body[..bodies[index].len().min(96)]);
        if decode(&file, &body).ok().is_none_or(|record| job.confines(&record)) {
            bodies[index] = body;
        }
    }
    bodies.iter().for_each(|body| log.append(body).unwrap());
    let frames = bodies.iter().map(|body| (24 + body.len()).next_multiple_of(SECTOR)).sum();
    for patch in damage {
        let stashed = fs::read_dir(job.0.join("store/stash")).unwrap().map(|e| e.unwrap().path());
        let path = if patch.place(12) == 0 { stashed.min().unwrap() } else { file.clone() };
        let mut bytes = fs::read(&path).unwrap();
        // Without the empty frame at the end, damage to the last record would pass for a tear.
        bytes.truncate(frames);
        patch.apply(&mut bytes);
        fs::File::options().write(true).open(path).unwrap().write_all_at(&bytes, 0).unwrap();
    }
    let store = job.store().unwrap();
    let resume = |files| Rollback::plan(&store, &files, &Terms::default())?.verify(true);
    let would_resume = crate::recover::manifest(&store).and_then(resume).is_ok();
    let is_undone = roll_back(&store).is_ok() && would_resume;
    assert!(!is_undone || !forgeries.is_empty() || job.tree() == expected);
    is_undone
}

/// A simulator follows only what is done through a [`Disk`], which the program's files are not.
#[cfg(test)]
pub fn tell_simulator_of_sync(file: &fs::File) -> Result<()> {
    use std::os::fd::AsRawFd;
    let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    if path.is_dir() {
        Disk::new(&path)?.sync()?;
    } else if path.is_file() {
        let ((copy, _), modified) = (Disk::existing_or_new(&path)?, path.metadata()?.modified()?);
        copy.write_at(0, &copy.read_all()?).and_then(|()| copy.sync())?;
        file.set_modified(modified)?;
    }
    Ok(())
}

#[test]
fn a_forged_journal_is_refused_or_undone() {
    storage::fuzz::feed(300, rollback);
}

#[test]
fn files_roll_back_after_a_failure_anywhere() {
    use storage::{Simulator, Walk};
    let (_scratch, job) = scratch();
    job.make();
    let (before, mut trees) = (Simulator::load(&job.0).unwrap(), vec![job.tree()]);
    job.work(|tree| trees.push(tree)).unwrap();
    fs::remove_dir_all(&job.0).unwrap();
    let work = |disk: &Simulator| {
        let mut commits = 0;
        let _ = job.on(disk, || job.work(|_| commits += 1));
        commits
    };
    let recover = |disk: &Simulator| drop(job.on(disk, || roll_back(&job.store()?)));
    let check = |disk: &Simulator, &commits: &u64| {
        job.on(disk, || {
            let store = job.store().unwrap();
            roll_back(&store).unwrap();
            let (found, expected) = (job.tree(), &trees[super::last_commit(&store) as usize]);
            let differ = |path: &&PathBuf| found.get(*path) != expected.get(*path);
            let wrong: Vec<_> = found.keys().chain(expected.keys()).filter(differ).collect();
            assert!(wrong.is_empty() && super::last_commit(&store) >= commits, "{wrong:?}");
        })
    };
    let tally = Walk { cuts: 2, second_crash_every: 17, ..Walk::default() }
        .run(&before, work, recover, check);
    assert!(
        tally.exceeds(300) && tally.second_crashes > 300 / storage::effort::stride().pow(2) as u64,
        "{tally:?}"
    );
}
