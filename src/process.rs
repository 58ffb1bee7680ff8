//! All that reaches the `process` mode.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nvthreads::options::{self, Commit, SyncPolicy};
use nvthreads::program::Runtime;
use nvthreads::resume::{self, Job};
use pmo::directory;
use pmo::store::State;
use serde_json::json;

use crate::failure::CannotExecute;
use crate::inspect::Summary;
use crate::progress::Meter;
use crate::run::Plan;
use crate::{carried, sigpipe};

/// Runs or resumes the program. An error exits 125, a `CannotExecute` 126 or 127.
pub fn run(plan: &Plan) -> Result<ExitCode> {
    let job = job(plan)?;
    if plan.fresh {
        directory::discard(&plan.store)?;
    }
    sigpipe::restore();
    let meter = Mutex::new(Meter::new());
    let outcome = job.run(&|done, total| {
        let Ok(mut meter) = meter.lock() else { return };
        let (bar, percent) = ("#".repeat((30 * done / total) as usize), 100 * done / total);
        match done == total {
            true => *meter = Meter::new(),
            false => meter.show(format_args!("resuming [{bar:30}] {percent}%")),
        }
    });
    match outcome {
        Ok(status) => Ok(pass_on(status)),
        Err(resume::Error::Exec(cause)) => {
            Err(CannotExecute { program: plan.command[0].clone(), cause }.into())
        }
        Err(resume::Error::File(
            error @ (pmo::Error::OtherKind { .. } | pmo::Error::Damaged { .. }),
        )) => {
            bail!("{error}. To discard the store, add --fresh")
        }
        Err(error) => Err(error.into()),
    }
}

fn job(plan: &Plan) -> Result<Job> {
    ensure!(
        plan.options.files.is_empty(),
        "--file needs --persist named or heap: process rolls back all files"
    );
    ensure!(
        plan.options.commit == Commit::Locks,
        "--commit needs --persist named or heap: process commits by the clock"
    );
    let mut job = Job::new(plan.program.path.clone(), plan.command.clone(), plan.store.clone());
    job.once = plan.once;
    job.interval = match plan.options.sync {
        Some(SyncPolicy::Always) => {
            bail!("--persist process cannot --sync always: give a duration, such as 100ms")
        }
        Some(SyncPolicy::Within(interval)) => Some(interval),
        None => None,
    };
    job.environment.retain(|(name, _)| !options::VARIABLES.iter().any(|own| name == own));
    let mut preload = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    let is_preloaded = preload.to_string_lossy().contains(carried::LIBRARY_NAME);
    if plan.program.runtime == Runtime::Linked && !is_preloaded {
        let others = std::mem::replace(&mut preload, carried::library_path()?.into());
        preload.extend(
            [":".into(), others].into_iter().filter(|_| std::env::var_os("LD_PRELOAD").is_some()),
        );
        job.environment.retain(|(name, _)| name != "LD_PRELOAD");
        job.environment.push(("LD_PRELOAD".into(), preload));
    }
    if is_preloaded || plan.program.runtime != Runtime::Absent {
        let passive = [("NVTHREADS_PERSIST", "process"), ("NVTHREADS_TRACED", "1")];
        job.environment.extend(passive.map(|(name, value)| (name.into(), value.into())));
    }
    Ok(job)
}

/// Ends this process as the program ended, so that a shell reports the same.
fn pass_on(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        resume::end_by_signal(signal);
    }
    ExitCode::from(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8)
}

/// What `inspect` shows of a `process` store.
pub fn inspect(store: &Path) -> Result<Summary> {
    let report = resume::inspect(store)?;
    let milliseconds = |time: Duration| json!(time.as_micros() as f64 / 1e3);
    let mut further = Vec::from_iter(report.command.map(|line| ("command", json!(line))));
    if let Some((time, size)) = report.last_commit {
        further.extend([
            ("commit_time", json!(humantime::format_rfc3339_seconds(time).to_string())),
            ("commit_age_s", json!(time.elapsed().unwrap_or_default().as_millis() as f64 / 1e3)),
            ("commit_bytes", json!(size)),
        ]);
    }
    further.extend([
        ("last_pause_ms", milliseconds(report.last_pause)),
        ("max_pause_ms", milliseconds(report.longest_pause)),
        ("total_pause_ms", milliseconds(report.total_pause)),
    ]);
    let state = match (directory::is_running(store)?, report.is_unfinished) {
        (true, _) => State::Running,
        (false, true) => State::Crashed,
        (false, false) => State::Clean,
    };
    let (commits, logged_bytes) = (report.commits, report.logged_bytes);
    Ok(Summary { mode: "process", state, commits, logged_bytes, objects: Vec::new(), further })
}

/// Verifies a `process` store.
pub fn check(store: &Path) -> Result<()> {
    Ok(resume::check(store)?)
}

/// Brings a `process` store to its last commit.
pub fn recover(store: &Path) -> Result<()> {
    Ok(resume::recover(store)?)
}

/// The rows that `doctor` prints about this mode: a subject, and what was found.
pub fn doctor() -> Vec<(&'static str, String)> {
    let found = resume::mechanisms();
    let tracking = match found.tracking {
        Ok(()) => "userfaultfd and PAGEMAP_SCAN".into(),
        Err(why) => {
            format!("page checksums, with longer pauses (userfaultfd and PAGEMAP_SCAN: {why})")
        }
    };
    let ids = match found.namespaces {
        Ok(()) => "pid and time namespaces".into(),
        Err(why) => format!("translation (namespaces: {why})"),
    };
    vec![("process: changed pages", tracking), ("process: thread ids", ids)]
}
