//! What the benchmarks share: timed commands, and figures over rounds.

// Each benchmark uses its own part.
#![allow(dead_code)]

use std::ffi::OsStr;
use std::fmt;
use std::process::{Command, Output, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::Scratch;

/// Only a hang takes this long.
const WATCHDOG: Duration = Duration::from_secs(300);

/// The median of some rounds, and their range.
#[derive(Clone, Copy)]
pub struct Spread {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
        Self { least: values[0], median, most: values[last] }
    }

    /// Of the second figure of each pair over the first.
    pub fn of_ratios(pairs: &[(f64, f64)]) -> Self {
        Self::of(pairs.iter().map(|(first, second)| second / first))
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:.2}", self.median)?;
        if self.least < self.most {
            write!(out, " ({:.2} to {:.2})", self.least, self.most)?;
        }
        Ok(())
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    Spread::of(values).median
}

pub fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}

/// `program` on a new store, called `store`, with the given options of `run`, or else plain.
pub fn command(
    scratch: &Scratch,
    options: Option<&str>,
    program: impl AsRef<OsStr>,
    arguments: &str,
) -> Command {
    let mut command = match options {
        None => scratch.command(program),
        Some(options) => {
            let _ = std::fs::remove_dir_all(scratch.path("store"));
            let mut run = scratch.nvthreads(["run", "--store", "store"]);
            run.args(options.split(' ')).args([OsStr::new("--"), program.as_ref()]);
            run.env("TEST_MODE", if options.contains("named") { "named" } else { "heap" });
            run
        }
    };
    command.args(arguments.split_whitespace());
    command
}

/// Runs a command, and gives its seconds. The harness polls, which would blur them.
pub fn timed(command: &mut Command) -> (f64, Output) {
    let (ended, end) = mpsc::channel::<()>();
    let began = Instant::now();
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let pid = Pid::from_child(&child);
    std::thread::spawn(move || {
        if end.recv_timeout(WATCHDOG) == Err(RecvTimeoutError::Timeout) {
            let _ = kill_process(pid, Signal::KILL);
        }
    });
    let output = child.wait_with_output().unwrap();
    drop(ended);
    (began.elapsed().as_secs_f64(), output)
}

/// The seconds of a command that must succeed, and what it printed.
pub fn succeed(command: &mut Command) -> (f64, String) {
    let (seconds, done) = timed(command);
    let errors = String::from_utf8_lossy(&done.stderr);
    assert!(done.status.success(), "{command:?}: {}: {errors}", done.status);
    (seconds, String::from_utf8_lossy(&done.stdout).into_owned())
}

/// The number that a command prints.
pub fn printed(mut command: Command) -> f64 {
    succeed(&mut command).1.trim().parse().unwrap()
}
