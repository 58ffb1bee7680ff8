//! A directory of one test's own, and commands that work in it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::Watched;

const NOBODY: u32 = 65534;

/// A temporary directory, which is the working directory, `HOME` and `PMO_HOME` of its commands.
pub struct Scratch {
    dir: TempDir,
    /// Whom the commands run as, if not the user who runs the tests.
    user: Option<u32>,
}

impl Scratch {
    /// For commands that run as the user who runs the tests.
    pub fn new() -> Self {
        Self::under(std::env::temp_dir())
    }

    /// The same, on the file system of `parent`.
    pub fn under(parent: impl AsRef<Path>) -> Self {
        Self { dir: TempDir::with_prefix_in("nvthreads-test-", parent).unwrap(), user: None }
    }

    /// For commands that never run as root. Pass built programs through [`Scratch::adopt`].
    pub fn unprivileged() -> Self {
        let mut scratch = Self::new();
        if rustix::process::geteuid().is_root() {
            scratch.nvthreads(["install", "--prefix", "prefix"]).finish().success();
            scratch.user = Some(NOBODY);
            scratch.give(scratch.dir());
        }
        scratch
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir().join(name)
    }

    /// Makes a file that belongs to the user of the commands.
    pub fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::write(&path, bytes).unwrap();
        self.give(&path);
        path
    }

    pub fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        let path = self.path(name);
        fs::read(&path).unwrap_or_else(|why| panic!("{}: {why}", path.display()))
    }

    /// Copies a program here, where the user of the commands can reach and change it.
    pub fn adopt(&self, program: &Path) -> PathBuf {
        let copy = self.path(program.file_name().unwrap());
        // Not by this process: a child that another test forks would hold the file open for
        // writing, and running it would fail with ETXTBSY.
        Command::new("cp").arg(program).arg(&copy).finish().success();
        self.give(&copy);
        copy
    }

    /// A command with no stdin, and none of the caller's `NVTHREADS_*` variables.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.dir()).stdin(Stdio::null());
        command.env("HOME", self.dir()).env("PMO_HOME", self.path("pools"));
        for name in nvthreads::options::VARIABLES {
            command.env_remove(name);
        }
        command.env_remove("XDG_CACHE_HOME").env_remove("LD_LIBRARY_PATH");
        if let Some(user) = self.user {
            command.uid(user).gid(user).env("LD_LIBRARY_PATH", self.path("prefix/lib"));
        }
        command
    }

    /// The `nvthreads` command, where the user of the commands can reach it.
    pub fn binary(&self) -> PathBuf {
        match self.user {
            Some(_) => self.path("prefix/bin/nvthreads"),
            None => env!("CARGO_BIN_EXE_nvthreads").into(),
        }
    }

    /// The `nvthreads` command with its first arguments.
    pub fn nvthreads(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = self.command(self.binary());
        command.args(args);
        command
    }

    /// What `inspect --json` says of a store.
    #[track_caller]
    pub fn inspect(&self, store: &str) -> serde_json::Value {
        let done = self.nvthreads(["inspect", store, "--json"]).finish().success();
        serde_json::from_slice(&done.stdout).unwrap()
    }

    fn give(&self, path: &Path) {
        std::os::unix::fs::chown(path, self.user, self.user).unwrap();
    }
}
