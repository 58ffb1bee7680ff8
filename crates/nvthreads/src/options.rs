//! The options of a run, and their spelling in the environment of a preloaded program.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

mod stopping;

pub use stopping::{Signals, Span};

/// The variables that configure a preloaded or linked program.
pub const VARIABLES: [&str; 17] = [
    STORE,
    THREADS,
    PERSIST,
    FILE,
    SYNC,
    COMMIT,
    STACKS,
    HEAPS,
    TRACE,
    KEY,
    KEEP,
    ACCEPT,
    SUCCESS,
    STOP_AFTER,
    STOP_ON,
    MUST_COMMIT,
    MIRROR,
];
const STORE: &str = "NVTHREADS_STORE";
const PERSIST: &str = "NVTHREADS_PERSIST";
const FILE: &str = "NVTHREADS_FILE";
const SYNC: &str = "NVTHREADS_SYNC";
const COMMIT: &str = "NVTHREADS_COMMIT";
const THREADS: &str = "NVTHREADS_THREADS";
const STACKS: &str = "NVTHREADS_PRIVATE_STACKS";
const HEAPS: &str = "NVTHREADS_PRIVATE_HEAPS";
const TRACE: &str = "NVTHREADS_TRACE";
const KEY: &str = "NVTHREADS_KEY";
const KEEP: &str = "NVTHREADS_KEEP";
const ACCEPT: &str = "NVTHREADS_ACCEPT";
const SUCCESS: &str = "NVTHREADS_SUCCESS";
const STOP_AFTER: &str = "NVTHREADS_STOP_AFTER";
const STOP_ON: &str = "NVTHREADS_STOP_ON";
const MUST_COMMIT: &str = "NVTHREADS_MUST_COMMIT";
const MIRROR: &str = "NVTHREADS_MIRROR";

/// An option whose value makes no sense.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadOption(String);

/// What survives a crash.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Persist {
    /// The whole process.
    Process,
    /// Whatever `malloc` made and a named object reaches.
    Heap,
    /// Objects from `nvmalloc`.
    Named,
}

/// When finished work reaches stable storage.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum SyncPolicy {
    /// Before the outermost unlock returns.
    Always,
    /// Within about this long.
    Within(Duration),
}

/// Which events commit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Commit {
    /// Outermost unlocks and the other synchronization points.
    #[default]
    Locks,
    /// Only checkpoints and a clean exit.
    Explicit,
    /// As `Locks`, but a thread may pass the unlocks of locks that no other wants. Sections stay
    /// whole; what it stores outside any lock may be caught half way.
    Lazy,
}

/// How threads see persistent memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Threads {
    /// Each has its own copy, and exchanges changes at locks. Every region commits whole.
    #[default]
    Isolated,
    /// All use one mapping, which is committed at moments when no lock is held. A thread that holds a
    /// lock for long delays every commit, and any crash loses the last moments' sections.
    Shared,
}

/// What becomes of a thread's access to memory that is private to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Privacy {
    /// It is reported, and raises SIGSEGV.
    Enforce,
    /// It is listed on stderr, and allowed.
    Report,
}

/// Exit statuses, written as `0,10,20`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Statuses(pub Vec<u8>);

/// The options of a run. `None` stands for the default of the mode.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// The store's directory.
    pub store: Option<PathBuf>,
    /// What survives a crash.
    pub persist: Option<Persist>,
    /// Mapped files that change only by whole regions.
    pub files: Vec<PathBuf>,
    /// When finished work reaches stable storage.
    pub sync: Option<SyncPolicy>,
    /// Which events commit.
    pub commit: Commit,
    /// How threads see persistent memory.
    pub threads: Option<Threads>,
    /// Each thread's stack is private. For programs that load `libnvthreads.so`.
    pub private_stacks: Option<Privacy>,
    /// What each thread but the first gets from `malloc` is private. For the same programs.
    pub private_heaps: Option<Privacy>,
    /// A file that records every durable write, from which power cuts can be simulated.
    pub trace: Option<PathBuf>,
    /// What tells a `process` job from others with the same command line.
    pub key: Option<OsString>,
    /// Its files that are never rolled back.
    pub keep: Vec<PathBuf>,
    /// Its files that someone else may have changed.
    pub accept: Vec<PathBuf>,
    /// The statuses that mean that it is finished.
    pub success: Option<Statuses>,
    /// After how long it is committed and stopped.
    pub stop_after: Option<Span>,
    /// The signals on which it is.
    pub stop_on: Option<Signals>,
    /// For how long its commits may wait.
    pub must_commit: Option<Span>,
    /// The directory or `s3://BUCKET/PREFIX` that keeps a copy of it.
    pub mirror: Option<OsString>,
}

impl Options {
    /// Reads the `NVTHREADS_*` variables. An empty one counts as unset.
    pub fn from_env() -> Result<Self, BadOption> {
        Ok(Self {
            store: variable(STORE).map(PathBuf::from),
            persist: parsed(PERSIST)?,
            files: paths(FILE),
            sync: parsed(SYNC)?,
            commit: parsed(COMMIT)?.unwrap_or_default(),
            threads: parsed(THREADS)?,
            private_stacks: parsed(STACKS)?,
            private_heaps: parsed(HEAPS)?,
            trace: variable(TRACE).map(PathBuf::from),
            key: variable(KEY),
            keep: paths(KEEP),
            accept: paths(ACCEPT),
            success: parsed(SUCCESS)?,
            stop_after: parsed(STOP_AFTER)?,
            stop_on: parsed(STOP_ON)?,
            must_commit: parsed(MUST_COMMIT)?,
            mirror: variable(MIRROR),
        })
    }

    /// The variables from which [`Options::from_env`] reads these options back.
    pub fn to_env(&self) -> Vec<(&'static str, OsString)> {
        let list = |paths: &[PathBuf]| (!paths.is_empty()).then(|| join_paths(paths));
        [
            (STORE, self.store.clone().map(OsString::from)),
            (PERSIST, self.persist.map(|mode| mode.to_string().into())),
            (FILE, list(&self.files)),
            (SYNC, self.sync.map(|sync| sync.to_string().into())),
            (COMMIT, Some(self.commit.to_string().into())),
            (THREADS, self.threads.map(|threads| threads.to_string().into())),
            (STACKS, self.private_stacks.map(|privacy| privacy.to_string().into())),
            (HEAPS, self.private_heaps.map(|privacy| privacy.to_string().into())),
            (TRACE, self.trace.clone().map(OsString::from)),
            (KEY, self.key.clone()),
            (KEEP, list(&self.keep)),
            (ACCEPT, list(&self.accept)),
            (SUCCESS, self.success.as_ref().map(|statuses| statuses.to_string().into())),
            (STOP_AFTER, self.stop_after.map(|span| span.to_string().into())),
            (STOP_ON, self.stop_on.as_ref().map(|signals| signals.to_string().into())),
            (MIRROR, self.mirror.clone()),
            (MUST_COMMIT, self.must_commit.map(|span| span.to_string().into())),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
        .collect()
    }

    /// The mode, given whether the program is linked with the library.
    pub fn mode(&self, linked: bool) -> Persist {
        match self.persist {
            Some(mode) => mode,
            None if linked || !self.files.is_empty() || self.is_private() => Persist::Named,
            None => Persist::Process,
        }
    }

    /// Whether stacks or heaps are private.
    pub fn is_private(&self) -> bool {
        self.private_stacks.or(self.private_heaps).is_some()
    }

    /// Whether privacy is all that was asked for, so that only an `nv*` call opens a store.
    pub fn is_only_private(&self) -> bool {
        self.is_private() && self.persist.is_none() && self.files.is_empty()
    }

    /// Fails if the options contradict each other.
    pub fn check(&self) -> Result<(), BadOption> {
        let is_shared = self.threads == Some(Threads::Shared);
        let conflict = match self.persist {
            _ if is_shared && self.is_private() => {
                "--private-stacks and --private-heaps need threads that are processes: leave \
                 --threads shared out"
            }
            _ if is_shared && !self.files.is_empty() => {
                "--file needs to see every system call, which only --threads isolated does"
            }
            _ if is_shared
                && self.sync == Some(SyncPolicy::Always)
                && self.commit != Commit::Explicit =>
            {
                "--sync always needs --threads isolated: shared threads commit only while none holds \
                 a lock, so an unlock could wait for ever. Give a time, and call nvcheckpoint"
            }
            Some(Persist::Process) if self.is_private() => {
                "--private-stacks and --private-heaps need threads that are processes, which those of \
                 --persist process are not: leave --persist out, or use named"
            }
            Some(Persist::Heap) if self.private_heaps.is_some() => {
                "domains stay out of stores, so under --private-heaps --persist heap would keep \
                 nothing that a thread allocates: leave --persist out, or use named"
            }
            _ => return Ok(()),
        };
        Err(BadOption(conflict.into()))
    }

    /// The store of a run of `command`, which is the program followed by its arguments.
    pub fn store_for(&self, mode: Persist, command: &[OsString]) -> PathBuf {
        if let Some(store) = &self.store {
            return store.clone();
        }
        let program = command.first().and_then(|path| Path::new(path).file_name());
        let mut name = program.unwrap_or(OsStr::new("program")).to_owned();
        if mode == Persist::Process {
            let mut hash = pmo::checksum::Stream::default();
            for argument in command.iter().skip(1) {
                hash.update(argument.as_bytes());
                hash.update(&[0]);
            }
            name.push(format!("-{:016x}", hash.digest()));
        }
        Path::new(".nvthreads").join(name)
    }
}

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn paths(name: &str) -> Vec<PathBuf> {
    variable(name).map_or_else(Vec::new, |list| split_paths(&list))
}

fn parsed<T: FromStr<Err = BadOption>>(name: &str) -> Result<Option<T>, BadOption> {
    variable(name)
        .map(|value| value.to_string_lossy().parse())
        .transpose()
        .map_err(|cause| BadOption(format!("{name}: {cause}")))
}

/// Joins paths with colons. A backslash protects a colon or backslash within a path.
fn join_paths(paths: &[PathBuf]) -> OsString {
    let escape = |path: &PathBuf| -> Vec<u8> {
        let bytes = path.as_os_str().as_bytes().iter();
        bytes
            .flat_map(|&byte| b":\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]))
            .collect()
    };
    OsStr::from_bytes(&paths.iter().map(escape).collect::<Vec<_>>().join(&b':')).to_owned()
}

fn split_paths(list: &OsStr) -> Vec<PathBuf> {
    let (mut paths, mut path) = (Vec::new(), Vec::new());
    let mut bytes = list.as_bytes().iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b':' => paths.push(std::mem::take(&mut path)),
            b'\\' => path.push(bytes.next().unwrap_or(byte)),
            _ => path.push(byte),
        }
    }
    paths.push(path);
    let named = paths.iter().filter(|path| !path.is_empty());
    named.map(|path| OsStr::from_bytes(path).into()).collect()
}

impl FromStr for Persist {
    type Err = BadOption;

    fn from_str(text: &str) -> Result<Self, BadOption> {
        match text.trim().to_lowercase().as_str() {
            "process" => Ok(Self::Process),
            "heap" => Ok(Self::Heap),
            "named" => Ok(Self::Named),
            _ => Err(BadOption(format!("{text:?} is not process, heap or named"))),
        }
    }
}

impl FromStr for Commit {
    type Err = BadOption;

    fn from_str(text: &str) -> Result<Self, BadOption> {
        match text.trim().to_lowercase().as_str() {
            "locks" => Ok(Self::Locks),
            "explicit" => Ok(Self::Explicit),
            "lazy" => Ok(Self::Lazy),
            _ => Err(BadOption(format!("{text:?} is not locks or explicit, nor lazy"))),
        }
    }
}

impl FromStr for Threads {
    type Err = BadOption;

    fn from_str(text: &str) -> Result<Self, BadOption> {
        match text.trim().to_lowercase().as_str() {
            "isolated" => Ok(Self::Isolated),
            "shared" => Ok(Self::Shared),
            _ => Err(BadOption(format!("{text:?} is not isolated or shared"))),
        }
    }
}

impl FromStr for Privacy {
    type Err = BadOption;

    fn from_str(text: &str) -> Result<Self, BadOption> {
        match text.trim().to_lowercase().as_str() {
            "enforce" | "1" => Ok(Self::Enforce),
            "report" | "report-only" => Ok(Self::Report),
            _ => Err(BadOption(format!("{text:?} is not enforce or report"))),
        }
    }
}

impl FromStr for Statuses {
    type Err = BadOption;

    fn from_str(text: &str) -> Result<Self, BadOption> {
        let words = text.split([',', ' ']).filter(|word| !word.is_empty());
        let statuses = words.map(str::parse).collect::<Result<Vec<_>, _>>().ok();
        let wrong = || {
            BadOption(format!("{text:?} is not a list of statuses from 0 to 255, such as 0,10,20"))
        };
        statuses.filter(|statuses| !statuses.is_empty()).map(Self).ok_or_else(wrong)
    }
}

impl fmt::Display for Statuses {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.iter().map(u8::to_string).collect::<Vec<_>>().join(","))
    }
}

impl FromStr for SyncPolicy {
    type Err = BadOption;

    fn from_str(text: &str) -> Result<Self, BadOption> {
        if text.trim().eq_ignore_ascii_case("always") {
            return Ok(Self::Always);
        }
        match parse_duration(text) {
            Ok(Duration::ZERO) => Ok(Self::Always),
            Ok(duration) => Ok(Self::Within(duration)),
            Err(cause) => Err(BadOption(format!(
                "{text:?} is neither always nor a duration such as 100ms: {cause}"
            ))),
        }
    }
}

/// Reads a duration such as `100ms` or `1h 30min`, in any case: `1M` is a minute, not a month.
pub fn parse_duration(text: &str) -> Result<Duration, BadOption> {
    humantime::parse_duration(&text.trim().to_lowercase())
        .map_err(|cause| BadOption(cause.to_string()))
}

impl fmt::Display for Persist {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Process => "process",
            Self::Heap => "heap",
            Self::Named => "named",
        })
    }
}

impl fmt::Display for Commit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Locks => "locks",
            Self::Explicit => "explicit",
            Self::Lazy => "lazy",
        })
    }
}

impl fmt::Display for Threads {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Isolated => "isolated",
            Self::Shared => "shared",
        })
    }
}

impl fmt::Display for Privacy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Enforce => "enforce",
            Self::Report => "report",
        })
    }
}

impl fmt::Display for SyncPolicy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Always => out.write_str("always"),
            Self::Within(duration) => humantime::format_duration(*duration).fmt(out),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_with_separators_survive_the_environment() {
        let paths = ["a:b", "c\\", "данные 1"].map(PathBuf::from);
        assert_eq!(split_paths(&join_paths(&paths)), paths);
    }

    #[test]
    fn durations_take_their_usual_spellings() {
        for text in ["1500ms", "1.5s", " 1s 500ms ", "1500 MS", "1.5 seconds", "0.025M"] {
            let expected = SyncPolicy::Within(Duration::from_millis(1500));
            assert_eq!(text.parse(), Ok(expected));
        }
        assert!("100".parse::<SyncPolicy>().is_err());
    }

    #[test]
    fn only_a_process_store_depends_on_the_arguments() {
        let store = |mode, argument: &str| {
            Options::default().store_for(mode, &["/bin/xz".into(), argument.into()])
        };
        assert_eq!(store(Persist::Heap, "a"), Path::new(".nvthreads/xz"));
        assert_ne!(store(Persist::Process, "a"), store(Persist::Process, "b"));
    }
}
