//! A directory in which a user gives shell commands, with a job written in Python.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::{Finished, Running, Scratch, Watched, wait_until};

/// `commit` returns once a commit is durable. Until the file `again` exists, `die` kills the job,
/// and `hang` waits for the test to kill the command.
const PRELUDE: &str = r#"
import ctypes, mmap, os, sys, time
def commit(): assert ctypes.CDLL(None).prctl(0x4e565443) == 0
def again(): return os.path.exists('again')
def die():
    if not again(): os.kill(os.getpid(), 9)
def hang():
    if not again():
        os.write(int(os.environ.get('TELL', 2)), b'hanging\n')
        time.sleep(1000)
def write(name, text, mode='w'):
    with open(name, mode) as file: file.write(text)
def read(name):
    with open(name) as file: return file.read()
def say(*words): print(*words, flush=True)
"#;

/// In a script, `run` commits only when the job asks, `$JOB` is the job, and `job` runs it in the store `s`.
const FUNCTIONS: &str = r#"
    JOB='python3 -SB job.py'
    run() { "$NV" run --sync 1h "$@"; }
    job() { run --store s "$@" -- $JOB; }
"#;

pub struct Project(pub Scratch);

/// Each file's mode, and its bytes or target.
pub type Tree = BTreeMap<PathBuf, (u32, Vec<u8>)>;

impl Project {
    /// For a user who is not root. `None` if Python is missing.
    pub fn new(job: &str) -> Option<Self> {
        Self::within(Scratch::unprivileged(), job)
    }

    pub fn within(scratch: Scratch, job: &str) -> Option<Self> {
        let lines = job.lines().map(|line| line.strip_prefix("        ").unwrap_or(line));
        scratch.write("job.py", PRELUDE.to_owned() + &lines.collect::<Vec<_>>().join("\n"));
        crate::harness::have("python3").then_some(Self(scratch))
    }

    pub fn command(&self, script: &str) -> Command {
        let mut command = self.0.command("bash");
        command.env("PATH", "/usr/bin:/bin").env("LC_ALL", "C").env("NV", self.0.binary());
        command.args(["-c", &format!("{FUNCTIONS}{script}")]);
        command
    }

    pub fn sh(&self, script: &str) -> Finished {
        self.command(script).finish()
    }

    /// Runs a script that must succeed, and returns its stdout.
    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        self.sh(&format!("set -eo pipefail; {script}")).success().text()
    }

    /// Runs a script in which the job dies, and lets the next run pass that point.
    #[track_caller]
    pub fn crash(&self, script: &str) {
        self.sh(&format!("set -o pipefail; {script}; exit $?")).exits(137);
        self.0.write("again", "");
    }

    /// Starts `nvthreads run` itself with these words, and waits until the job hangs.
    #[track_caller]
    pub fn start(&self, words: &str) -> Running {
        let running = self.command(&format!(r#"exec "$NV" run {words}"#)).start();
        wait_until("it hangs", || running.errors().contains("hanging") || running.has_ended());
        assert!(!running.has_ended(), "{}", running.finish());
        running
    }

    /// Runs a script that must be refused, with nothing changed outside the store.
    #[track_caller]
    pub fn refused(&self, script: &str) -> Finished {
        let (before, ended) = (self.tree(), self.sh(script));
        assert!(
            ended.status.code() == Some(125) || ended.stderr.contains("cannot recover"),
            "{ended}"
        );
        assert!(self.tree() == before, "a refusal changed the files: {ended}");
        ended
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.0.read(name)).unwrap()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.path(name).symlink_metadata().is_ok()
    }

    /// All files but the tools and the stores.
    pub fn tree(&self) -> Tree {
        tree(self.0.dir(), &["s", "prefix", ".nvthreads"])
    }

    /// What the store `s` has set aside as `name`, in the directory that stderr names.
    #[track_caller]
    pub fn aside(&self, ended: &Finished, name: &str) -> String {
        let place = ended.stderr.split("/s/aside/").nth(1).and_then(|rest| rest.split(':').next());
        let suffix = if name.ends_with(".tail") { "" } else { ".whole" };
        self.text(&format!(
            "s/aside/{}/{name}{suffix}",
            place.unwrap_or_else(|| panic!("nothing is aside: {ended}"))
        ))
    }
}

pub fn tree(top: &Path, except: &[&str]) -> Tree {
    let (mut files, mut pending) = (Tree::new(), vec![PathBuf::new()]);
    while let Some(directory) = pending.pop() {
        for entry in fs::read_dir(top.join(&directory)).into_iter().flatten().flatten() {
            let name = directory.join(entry.file_name());
            // FUSE takes these away a moment after the last process has closed them.
            let is_hidden = entry.file_name().to_string_lossy().starts_with(".fuse_hidden");
            if is_hidden || except.iter().any(|other| name == Path::new(other)) {
                continue;
            }
            let metadata = entry.metadata().unwrap();
            let bytes = match fs::read_link(entry.path()) {
                Ok(target) => target.into_os_string().into_encoded_bytes(),
                Err(_) if metadata.is_file() => fs::read(entry.path()).unwrap(),
                Err(_) => Vec::new(),
            };
            pending.extend(metadata.is_dir().then(|| name.clone()));
            files.insert(name, (metadata.mode(), bytes));
        }
    }
    files
}

/// Makes a project, or ends the test if that is skipped.
macro_rules! project {
    ($job:expr) => {
        match $crate::project::Project::new($job) {
            Some(project) => project,
            None => return,
        }
    };
}
pub(crate) use project;
