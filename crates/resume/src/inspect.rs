//! Looks at a store, and at what the machine offers, without running anything.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use storage::Disk;
use storage::directory::{self};

use super::command::Command;
use super::control::lag::MirrorReport;
use super::control::presence::Presence;
use super::error::Result;
use super::files::manifest::Manifest;
use super::files::rollback::Rollback;
use super::process::memory;
use super::store::Store;
use super::store::head::Phase;
use super::streams::Streams;
use super::trace::launch;
use super::tree::Image;

/// What a store says about itself.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Report {
    /// Whether it holds a run that has not finished.
    pub is_unfinished: bool,
    /// The command line of its last run.
    pub command: Option<String>,
    /// The commits since it was made.
    pub commits: u64,
    /// The bytes that they wrote.
    pub logged_bytes: u64,
    /// When the last commit was made, and its size in bytes, if there is one to resume.
    pub last_commit: Option<(SystemTime, u64)>,
    /// For how long the last commit stopped the program.
    pub last_pause: Duration,
    /// The longest such time.
    pub longest_pause: Duration,
    /// The sum of them.
    pub total_pause: Duration,
    /// Why no commit has followed the last one, if something stands in the way.
    pub waiting: Option<String>,
    /// The exit status of its run, if that has finished.
    pub finished: Option<ExitStatus>,
    /// Why the last commit cannot be resumed, if a change to a file went unrecorded.
    pub gap: Option<String>,
    /// The host and the process of its last run, unless that has ended in order.
    pub runner: Option<(String, i32)>,
    /// The mirror of its last run.
    pub mirror: Option<MirrorReport>,
}

/// Reads the head of a store, which may be in use.
pub fn inspect(path: &Path) -> Result<Report> {
    let store = Store::view(Arc::new(Disk::new(path)?))?;
    let head = store.head.get();
    let is_unfinished = head.phase == Phase::Unfinished;
    if !directory::is_running(path)? && is_unfinished {
        Command::load(&store)?;
        store.pages()?;
    }
    Ok(Report {
        is_unfinished,
        command: Command::load(&store).ok().map(|command| command.line()),
        commits: head.figures.commits,
        logged_bytes: head.figures.logged_bytes,
        last_commit: head.commit.map(|commit| (commit.time, commit.size)),
        last_pause: head.figures.last_pause,
        longest_pause: head.figures.longest_pause,
        total_pause: head.figures.total_pause,
        waiting: head.waiting.map(|waiting| waiting.cause),
        finished: match head.phase {
            Phase::Finished { status, .. } => Some(ExitStatus::from_raw(status)),
            _ => None,
        },
        gap: head.gap.map(|gap| gap.cause),
        mirror: MirrorReport::read(path),
        runner: Presence::read(path).map(|run| (run.host, run.process)),
    })
}

/// Verifies every checksum of a store that is not in use. Changes nothing. Damage is an error even
/// if it can be mended.
pub fn check(path: &Path) -> Result<()> {
    // A run that was killed a moment ago may still hold it.
    let began = Instant::now();
    while directory::is_running(path)? {
        if began.elapsed() > Duration::from_secs(2) {
            return Err(storage::Error::InUse { path: path.into(), pid: None }.into());
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let check = || verify(&Store::view(Arc::new(Disk::new(path)?))?);
    storage::notice::strictly(path, "nvthreads recover", check)
}

pub(super) fn verify(store: &Store) -> Result<()> {
    verify_records(store)?;
    store.pages()?.read(None, false, |_, _| Ok(()))
}

/// All but the pages of memory and of files.
pub(super) fn verify_records(store: &Store) -> Result<()> {
    let (head, pages) = (store.head.get(), store.pages()?);
    match head.phase {
        Phase::Unused => Ok(()),
        Phase::Finished { outputs, .. } => {
            outputs.iter().try_for_each(|output| output.open(store.path()).map(drop))
        }
        Phase::Unfinished => {
            Command::load(store)?;
            Rollback::check(store)?;
            if head.commit.is_some() {
                Streams::check(&Image::load(&pages)?.streams, store)?;
                Manifest::load(&pages)?;
            }
            Ok(())
        }
    }
}

/// Which mechanisms the engine can use here. An error says why it falls back on another.
#[derive(Debug)]
#[non_exhaustive]
pub struct Mechanisms {
    /// Write tracking by the kernel, or else comparing all pages by checksum.
    pub tracking: std::io::Result<()>,
    /// Namespaces that keep ids and clocks, or else translating them.
    pub namespaces: std::io::Result<()>,
    /// Seccomp notifications for calls on files, or else ptrace stops.
    pub notifications: std::io::Result<()>,
    /// Agents in the processes that make many of those calls. They need the notifications.
    pub agents: std::io::Result<()>,
}

/// Tries the mechanisms. The calling process must have no children.
pub fn mechanisms() -> Mechanisms {
    Mechanisms {
        tracking: memory::try_tracking(),
        namespaces: launch::try_namespaces(),
        notifications: crate::sys::spawn::try_listening(&crate::supervisor::quick_filter(false)),
        agents: crate::supervisor::try_agents(),
    }
}
