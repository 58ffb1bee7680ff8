//! One run of a crash test: start, kill, damage, recover, verify.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nvthreads::options::{Persist, SyncPolicy};
use nvthreads::program::Runtime;
use pmo::directory;
use pmo::storage::{Replay, Simulator};
use pmo::store::Snapshot;
use tempfile::TempDir;

use super::pools::{Pools, Uses};
use super::{Args, child};
use crate::recover;
use crate::run::Plan;

/// Frequent commits give a short test many different states to crash in.
const SYNC: Duration = Duration::from_millis(5);
const PROCESS_SYNC: Duration = Duration::from_millis(50);
/// How much of a failed command's output is shown.
const SHOWN: u64 = 4000;

/// How a run that passed went.
pub enum Outcome {
    /// It was killed, and the result is right.
    Survived,
    /// It was killed before its first commit, so there is nothing to verify.
    NothingCommitted,
    /// It ended by itself after this time, and the result is right.
    Finished(Duration),
}

pub struct Rig<'a> {
    args: &'a Args,
    plan: Plan,
    /// This command.
    binary: PathBuf,
    /// For the trace and what the commands print.
    scratch: TempDir,
    /// The store as it was found, if there was one.
    original: Option<Simulator>,
    pools: Option<Pools>,
    /// False for a program that keeps all its data in pools, and so needs no `nvthreads run`.
    has_store: bool,
}

impl<'a> Rig<'a> {
    pub fn new(args: &'a Args) -> Result<Self> {
        let mut plan = Plan::new(args.run.clone())?;
        let (uses, chosen) =
            (Uses::of(&plan.program.path), nvthreads::options::Options::from_env()?);
        let has_store = !(args.pools || uses.pools)
            || args.run.persist.or(chosen.persist).is_some()
            || !plan.options.files.is_empty()
            || plan.program.runtime == Runtime::BuiltIn
            || (plan.program.runtime == Runtime::Linked && uses.named_objects);
        let whole = has_store && plan.mode == Persist::Process;
        ensure!(!(whole && args.pools), "--persist process does not save a program with pools");
        ensure!(!plan.once, "--once would leave crashtest nothing to run");
        if let Some(option) = plan.control_option() {
            anyhow::bail!("crashtest ends the program by itself, and takes no {option}");
        }
        ensure!(
            !(whole && args.power_cut),
            "--power-cut needs --persist heap or named, or --pools"
        );
        if plan.fresh && has_store {
            crate::process::discard(&plan.store)?;
        }
        // A store that the user did not name may hold real work.
        if args.run.store.is_none() && holds_store(&plan.store)? {
            plan.store.as_mut_os_string().push(format!("-crashtest-{}", std::process::id()));
        }
        plan.store = std::path::absolute(&plan.store)?;
        plan.options.store = Some(plan.store.clone());
        plan.options.sync.get_or_insert(SyncPolicy::Within(if whole {
            PROCESS_SYNC
        } else {
            SYNC
        }));
        ensure!(!directory::is_running(&plan.store)?, "{} is in use", plan.store.display());
        let original =
            (has_store && holds_store(&plan.store)?).then(|| Simulator::load(&plan.store));
        let scratch = TempDir::with_prefix("nvthreads-crashtest-")?;
        let has_pools = (args.pools || uses.pools) && !whole;
        Ok(Self {
            args,
            binary: std::env::current_exe()?,
            original: original.transpose()?,
            pools: has_pools.then(|| Pools::new(&plan.store, scratch.path())).transpose()?,
            has_store,
            scratch,
            plan,
        })
    }

    /// Tells the user where the data of a failed test is.
    pub fn kept(&self) -> Vec<String> {
        let store =
            self.has_store.then(|| format!("The store is kept in {}", self.store().display()));
        let pools = self.pools.iter().flat_map(Pools::places);
        let pools = pools.map(|home| format!("Pools are kept in PMO_HOME={}", home.display()));
        store.into_iter().chain(pools).collect()
    }

    fn store(&self) -> &Path {
        &self.plan.store
    }

    pub fn began_empty(&self) -> bool {
        self.original.is_none()
    }

    /// Kills the program after `delay`, and fails if what that leaves is wrong.
    pub fn run(&mut self, delay: Duration, seed: u64) -> Result<Outcome> {
        let cuts_store = self.args.power_cut && self.has_store;
        let before = cuts_store.then(|| Simulator::load(self.store())).transpose()?;
        let trace = self.scratch.path().join("trace");
        File::create(&trace)?;
        File::create(self.output())?;
        self.plan.options.trace = before.is_some().then(|| trace.clone());
        let start = Instant::now();
        let status = self.run_program(delay)?;
        let took = start.elapsed();
        self.plan.options.trace = None;
        self.pools.iter_mut().try_for_each(Pools::after_run)?;

        if status.is_some() {
            self.verify().context("after the program ended by itself")?;
            if self.can_go_back() {
                self.put(self.original.as_ref())?;
                self.pools.iter().try_for_each(Pools::begin_anew)?;
            }
            return Ok(Outcome::Finished(took));
        }
        let outcome = if self.is_whole() {
            self.run_program(Duration::MAX).and_then(|_| self.verify()).map(|()| Outcome::Survived)
        } else {
            if let Some(before) = before {
                self.put(Some(&Replay::new(&before, &trace)?.power_cut(u64::MAX, seed)?))?;
            }
            if let Some(pools) = self.pools.as_ref().filter(|_| self.args.power_cut) {
                pools.power_cut(seed)?;
            }
            self.recover_and_verify()
        };
        outcome.with_context(|| format!("after a kill at {delay:.1?}"))
    }

    /// After a test that passed, leaves the store as it was found.
    pub fn tidy(self) -> Result<()> {
        if self.can_go_back() {
            self.put(self.original.as_ref())?;
        }
        self.pools.iter().try_for_each(Pools::remove)
    }

    fn recover_and_verify(&self) -> Result<Outcome> {
        let is_made = self.has_store && holds_store(self.store())?;
        let crashed =
            (is_made && self.can_go_back()).then(|| Simulator::load(self.store())).transpose()?;
        let pools = self.pools.as_ref().filter(|_| self.can_go_back());
        let crashed_pools = pools.map(Pools::copy).transpose()?;
        let mut committed = self.pools.as_ref().map_or(Ok(false), Pools::check)?;
        if is_made {
            recover::heap(self.store())?;
            committed |= Snapshot::open(self.store())?.counters().commits > 0;
        }
        if !committed && !is_made {
            return Ok(Outcome::NothingCommitted);
        }
        let outcome = match committed {
            false => Ok(Outcome::NothingCommitted),
            true => self.verify().map(|()| Outcome::Survived),
        };
        // The next run, or the user after a failure, must find a crash and not the verifier's exit.
        if self.can_go_back() {
            self.put(crashed.as_ref())?;
        }
        pools.zip(crashed_pools).map(|(pools, crashed)| pools.put(&crashed)).transpose()?;
        outcome
    }

    fn is_whole(&self) -> bool {
        self.has_store && self.plan.mode == Persist::Process
    }

    /// Whether the test has all of the program's state, so that an older copy can take its place.
    fn can_go_back(&self) -> bool {
        !self.is_whole()
            && self.plan.options.files.is_empty()
            && self.pools.iter().all(Pools::can_go_back)
    }

    fn put(&self, copy: Option<&Simulator>) -> Result<()> {
        if !self.has_store {
            return Ok(());
        }
        directory::discard(self.store())?;
        Ok(copy.map_or(Ok(()), |copy| copy.save(self.store()))?)
    }

    fn output(&self) -> PathBuf {
        self.scratch.path().join("output")
    }

    /// `None` if it had to be killed.
    fn run_program(&self, limit: Duration) -> Result<Option<ExitStatus>> {
        let errors = tempfile::tempfile()?;
        let mut command;
        if self.has_store {
            command = Command::new(&self.binary);
            command.args(["run", "--"]).args(&self.plan.command).envs(self.plan.options.to_env());
        } else {
            command = Command::new(&self.plan.program.path);
            command.args(&self.plan.command[1..]);
        }
        self.pools.iter().try_for_each(|pools| pools.watch(&mut command))?;
        command.stdout(File::options().append(true).open(self.output())?);
        match child::run_for(command.stderr(errors.try_clone()?), limit)? {
            Some(status) if !status.success() => {
                bail!("the program ended with {status}{}", tail(errors)?)
            }
            status => Ok(status),
        }
    }

    fn verify(&self) -> Result<()> {
        let printed = tempfile::tempfile()?;
        let mut path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
        path.extend([OsString::from(":"), self.binary.with_file_name("").into()]);
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(&self.args.verify);
        if self.has_store {
            command.envs(self.plan.options.to_env());
        }
        self.pools.iter().for_each(|pools| pools.show_to(&mut command));
        command.env("PATH", path).env("CRASHTEST_OUTPUT", self.output());
        command.stdout(printed.try_clone()?).stderr(printed.try_clone()?);
        match child::run_for(&mut command, self.args.timeout)? {
            Some(status) if status.success() => Ok(()),
            Some(status) => bail!("--verify ended with {status}{}", tail(printed)?),
            None => bail!("--verify outlasted --timeout {:?}{}", self.args.timeout, tail(printed)?),
        }
    }
}

fn holds_store(path: &Path) -> Result<bool> {
    match directory::kind(path) {
        Err(error) if error.errno() == libc::ENOENT => Ok(false),
        kind => Ok(kind.map(|_| true)?),
    }
}

/// The end of what a command printed, each line indented.
fn tail(mut printed: File) -> io::Result<String> {
    printed.seek(SeekFrom::Start(printed.metadata()?.len().saturating_sub(SHOWN)))?;
    let mut bytes = Vec::new();
    printed.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).lines().flat_map(|line| ["\n  | ", line]).collect())
}
