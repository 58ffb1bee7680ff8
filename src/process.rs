//! Running and inspecting in the `process` mode.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nvthreads::options::{self, Commit, Options, SyncPolicy};
use nvthreads::program::Runtime;
use nvthreads::resume::{self, Job};
use pmo::directory;
use pmo::store::State;
use serde_json::json;

use crate::failure::CannotExecute;
use crate::inspect::Summary;
use crate::run::Plan;
use crate::{carried, mirror, progress, sigpipe};

/// Runs or resumes the program. An error exits 125, a `CannotExecute` 126 or 127.
pub fn run(plan: &Plan) -> Result<ExitCode> {
    let mut job = job(plan)?;
    if resume::is_protected() {
        if let Some(option) = plan.control_option() {
            eprintln!(
                "nvthreads: warning: {option} has no effect inside another job; give it to that one"
            );
        }
        // The job around this one commits it, and will not repeat it once it has ended.
        sigpipe::restore();
        let mut program = Command::new(&job.program);
        program.arg0(&job.command[0]).args(&job.command[1..]).env_clear().envs(job.environment);
        return Err(
            CannotExecute { program: plan.command[0].clone(), cause: program.exec() }.into()
        );
    }
    job.mirror =
        plan.options.mirror.as_ref().map(|place| mirror::open(place, &job.store)).transpose()?;
    job.is_mirror_fresh = plan.fresh;
    if plan.fresh {
        discard(&job.store)?;
    }
    sigpipe::restore();
    match job.run(&progress::bar("resuming")) {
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

/// Discards a store of any kind, but not the only copy of a file that a job had removed or overwritten.
pub fn discard(store: &Path) -> Result<()> {
    resume::rescue(store)?;
    Ok(nvthreads::discard(store)?)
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
    let Options { key, keep, accept, success, .. } = plan.options.clone();
    (job.key, job.keep, job.accept) = (key, keep, accept);
    job.success = success.map_or(job.success, |statuses| statuses.0);
    job.stop_after = plan.options.stop_after.map(|span| span.0);
    job.stop_on = plan.options.stop_on.clone().map_or(Vec::new(), |signals| signals.0);
    job.must_commit = plan.options.must_commit.map(|span| span.0);
    if plan.has_default_store {
        job.choose_store(&plan.store);
    }
    job.interval = match plan.options.sync {
        Some(SyncPolicy::Within(interval)) => Some(interval),
        Some(sync) => {
            bail!("--persist process cannot --sync {sync}: give a duration, such as 100ms")
        }
        None => None,
    };
    job.environment.retain(|(name, _)| !options::VARIABLES.iter().any(|own| name == own));
    let preload = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    let is_preloaded = preload.to_string_lossy().contains(carried::LIBRARY_NAME);
    if plan.program.runtime == Runtime::Linked && !is_preloaded {
        job.environment.retain(|(name, _)| name != "LD_PRELOAD");
        job.environment.push(("LD_PRELOAD".into(), carried::preload()?));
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
    further.extend(report.waiting.map(|cause| ("commits_wait", json!(cause))));
    further.extend(report.gap.map(|cause| ("cannot_resume", json!(cause))));
    further.extend(report.finished.map(|status| ("exit_status", json!(status.code()))));
    if let Some(mirror) = report.mirror {
        let held = mirror.holds.filter(|_| report.is_unfinished || mirror.is_finished);
        let newest = report.last_commit.map(|commit| commit.0).or(held);
        let lag =
            held.zip(newest).map(|(held, newest)| newest.duration_since(held).unwrap_or_default());
        further.extend([
            ("mirror", json!(mirror.place)),
            ("mirror_sent_bytes", json!(mirror.sent_bytes)),
        ]);
        further.extend(held.map(|time| {
            ("mirror_time", json!(humantime::format_rfc3339_seconds(time).to_string()))
        }));
        further.extend(lag.map(|lag| ("mirror_lag_s", json!(lag.as_secs_f64()))));
        further.extend(mirror.trouble.map(|cause| ("mirror_trouble", json!(cause))));
    }
    let is_running = directory::is_running(store)?;
    if let Some((host, pid)) = report.runner.filter(|_| is_running) {
        further.extend([("host", json!(host)), ("pid", json!(pid))]);
    }
    further.extend([
        ("last_pause_ms", milliseconds(report.last_pause)),
        ("max_pause_ms", milliseconds(report.longest_pause)),
        ("total_pause_ms", milliseconds(report.total_pause)),
    ]);
    let describe = |member: resume::Member| {
        let resume::Member { id, parent, name, memory_bytes, stored_bytes, .. } = member;
        json!({"id": id, "parent": parent, "name": name, "memory_bytes": memory_bytes, "stored_bytes": stored_bytes})
    };
    if let Ok(members) = resume::members(store) {
        further.push(("processes", members.into_iter().map(describe).collect()));
    }
    let state = match (is_running, report.is_unfinished) {
        (true, _) => State::Running,
        (false, true) => State::Crashed,
        (false, false) => State::Clean,
    };
    let (commits, logged_bytes) = (report.commits, report.logged_bytes);
    Ok(Summary { mode: "process", state, commits, logged_bytes, objects: Vec::new(), further })
}
