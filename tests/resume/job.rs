//! One command with its directory and store, to be started, killed and started again.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;

use crate::harness::{self, Finished, Running, Scratch, Watched, wait_until};

/// What the machine allows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Machine {
    Open,
    /// No userfaultfd, namespaces, `personality`, `kcmp` or `clone3`.
    Container,
}

pub const MACHINES: [Machine; 2] = [Machine::Open, Machine::Container];

pub struct Job {
    pub scratch: Scratch,
    /// The program and its arguments.
    pub words: Vec<String>,
    /// Options of `run`.
    pub options: Vec<&'static str>,
    /// A shell command, in which `"$@"` stands for the job's.
    pub shell: &'static str,
}

impl Job {
    pub fn new(words: &[&str]) -> Self {
        let words = words.iter().map(|&word| word.into()).collect();
        Self {
            scratch: Scratch::unprivileged(),
            words,
            options: vec!["--sync", "1h"],
            shell: r#"exec "$@""#,
        }
    }

    /// Of one of the C programs beside the tests.
    pub fn of_c(name: &str, flags: &[&str], arguments: &[&str]) -> Self {
        let job = Self::new(&[&[format!("./{name}").as_str()], arguments].concat());
        job.scratch.adopt(&compile(name, flags));
        job
    }

    pub fn every(self, interval: &'static str) -> Self {
        Self { options: vec!["--sync", interval], ..self }
    }

    pub fn in_shell(self, shell: &'static str) -> Self {
        Self { shell, ..self }
    }

    pub fn on(self, machine: Machine) -> Self {
        if machine == Machine::Container {
            self.scratch.adopt(&compile("container", &[]));
        }
        self
    }

    /// The command without nvthreads.
    pub fn plain(&self) -> Command {
        let mut command = self.in_scratch();
        command.args(&self.words);
        command
    }

    pub fn command(&self) -> Command {
        let mut command = self.in_scratch();
        command.args(self.has("container").then_some("./container")).arg(self.scratch.binary());
        command.args(["run", "--store", "store"]).args(&self.options).arg("--").args(&self.words);
        command
    }

    fn in_scratch(&self) -> Command {
        let mut command = self.scratch.command("bash");
        command.env("PATH", "/usr/bin:/bin").env("LC_ALL", "C").args(["-c", self.shell, "bash"]);
        command
    }

    pub fn has(&self, file: &str) -> bool {
        self.scratch.path(file).exists()
    }

    pub fn text(&self, file: &str) -> String {
        String::from_utf8(self.scratch.read(file)).unwrap()
    }

    pub fn commits(&self) -> u64 {
        nvthreads::resume::inspect(&self.scratch.path("store")).map_or(0, |report| report.commits)
    }

    /// Whether the store holds a run that has finished.
    pub fn has_finished(&self) -> bool {
        nvthreads::resume::inspect(&self.scratch.path("store"))
            .is_ok_and(|report| !report.is_unfinished && report.command.is_some())
    }

    /// Waits for `count` further commits.
    pub fn await_commits(&self, running: &Running, count: u64) {
        self.await_commit(running, self.commits() + count);
    }

    fn await_commit(&self, running: &Running, number: u64) {
        wait_until("it commits", || self.commits() >= number || running.has_ended());
    }

    /// Takes a program that uses `steps.h` past its commit, and kills it at its crash point.
    pub fn crash(&self) -> Finished {
        let running = self.command().start();
        running.wait_for_error("at the commit point");
        let before = self.commits();
        running.signal(Signal::HUP);
        self.await_commit(&running, before + 1);
        self.scratch.write("go", "");
        running.wait_for_error("at the crash point");
        let killed = running.kill();
        self.scratch.write("again", "");
        killed
    }

    /// Runs a script in its directory, unprotected.
    #[track_caller]
    pub fn beside(&self, script: &str) {
        self.scratch.command("bash").args(["-ec", script]).finish().success();
    }

    /// Runs the command again, to a successful end.
    #[track_caller]
    pub fn resume(&self) -> Finished {
        self.command().finish().says("resuming from the commit of").success()
    }

    /// The mode and checksum of each file in the directory, but the tools and the store.
    pub fn files(&self) -> BTreeMap<PathBuf, (u32, u64)> {
        let (mut files, mut pending) = (BTreeMap::new(), vec![PathBuf::new()]);
        while let Some(directory) = pending.pop() {
            for entry in fs::read_dir(self.scratch.path(&directory)).unwrap().map(Result::unwrap) {
                let (name, metadata) =
                    (directory.join(entry.file_name()), entry.metadata().unwrap());
                if ["store", "prefix", "container"].map(Path::new).contains(&&*name) {
                    continue;
                }
                let bytes = match fs::read_link(entry.path()) {
                    Ok(target) => target.into_os_string().into_encoded_bytes(),
                    Err(_) if metadata.is_file() => fs::read(entry.path()).unwrap(),
                    Err(_) => Vec::new(),
                };
                pending.extend(metadata.is_dir().then(|| name.clone()));
                files.insert(name, (metadata.mode(), pmo::checksum::of(&bytes)));
            }
        }
        files
    }
}

pub fn compile(name: &str, flags: &[&str]) -> PathBuf {
    harness::compile(&format!("tests/resume/programs/{name}.c"), flags)
}
