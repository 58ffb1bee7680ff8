//! Drives `tests/programs/objects.c`, whose arguments are steps, on one store.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;

use crate::harness::{Running, Scratch, Watched, compile_linked};

pub const MODES: [&str; 2] = ["named", "heap"];

pub struct Steps {
    pub scratch: Scratch,
    pub program: PathBuf,
    mode: &'static str,
}

impl Steps {
    pub fn new(mode: &'static str) -> Self {
        let scratch = Scratch::unprivileged();
        let program = scratch.adopt(&compile_linked("tests/programs/objects.c", &[]));
        Self { scratch, program, mode }
    }

    /// `run` with further options. Both lists are set apart by spaces.
    pub fn command(&self, options: &str, steps: &str) -> Command {
        let mut run = self.scratch.nvthreads(["run", "--store", "store", "--persist", self.mode]);
        run.args(options.split_whitespace()).arg("--").arg(&self.program);
        run.args(steps.split_whitespace());
        run
    }

    /// What a run that ends well prints, as one line.
    #[track_caller]
    pub fn print(&self, steps: &str) -> String {
        let printed = self.command("", steps).finish().success().text();
        printed.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Takes the steps, and then dies by SIGKILL.
    #[track_caller]
    pub fn crash(&self, options: &str, steps: &str) {
        let done = self.command(options, steps).arg("kill").finish();
        assert_eq!(done.status.signal(), Some(libc::SIGKILL), "{done}");
    }

    /// Takes the steps, and then stays.
    pub fn hang(&self, options: &str, steps: &str) -> Running {
        let running = self.command(options, steps).arg("hang").start();
        running.wait_for("hanging");
        running
    }

    /// The committed counter, as `export` gives it.
    #[track_caller]
    pub fn exported(&self) -> i64 {
        let done = self.scratch.nvthreads(["export", "store", "root"]).finish().success();
        i64::from_le_bytes(done.stdout[..8].try_into().unwrap())
    }
}
