//! What the end of a run leaves in its store.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::SystemTime;

use crate::error::Result;
use crate::files::manifest::Manifest;
use crate::files::survey::final_outputs;
use crate::files::unsynced::Unsynced;
use crate::job::Job;
use crate::life::witness::Witness;
use crate::notice::say;
use crate::once::Ending;
use crate::store::Store;
use crate::store::head::Phase;
use crate::supervisor::End;

/// Returns the program's status, which stands whatever happens to the store now. `manifest` is that
/// of the last commit. `announce` is told when a finished run has ended, before the store is emptied.
pub fn conclude(
    job: &Job,
    store: &Store,
    mut end: End,
    manifest: Manifest,
    witness: Witness,
    announce: impl FnOnce(SystemTime),
) -> ExitStatus {
    let status = end.status;
    let is_success = |code: i32| job.success.iter().any(|&success| i32::from(success) == code);
    let is_finished =
        !end.was_asked && status.code().is_some_and(|code| is_success(code) || end.is_early);
    let recorded = if is_finished {
        finish(job, store, &mut end, manifest, announce)
    } else {
        leave_unfinished(store, &end)
    };
    witness.dismiss(!is_finished || recorded.is_err());
    if let Err(error) = recorded {
        say(format_args!("warning: the end of the run could not be recorded: {error}"));
    }
    status
}

fn finish(
    job: &Job,
    store: &Store,
    end: &mut End,
    mut manifest: Manifest,
    announce: impl FnOnce(SystemTime),
) -> Result<()> {
    let (outputs, written) =
        (end.streams.finish(store.path(), job.once), final_outputs(&end.journal));
    end.journal.take_inputs();
    let epoch = &mut end.journal.epoch;
    if end.must_sync || !end.is_early && !end.status.success() {
        Unsynced::of(epoch.written.iter().chain(&epoch.touched)).sync()?;
        end.streams.sync()?;
    }
    let time = SystemTime::now();
    manifest.advance(std::mem::take(&mut epoch.changes));
    manifest.forget_gone();
    manifest.advance(written);
    if job.once {
        manifest.hash_inputs();
    }
    let ending = Ending { time, manifest, streams: end.streams.piped_inputs() };
    // Without it, `--once` runs the job again.
    let result = ending.save(store, job.once).ok();
    // The process is about to end, and freeing the names of many files takes a while.
    std::mem::forget((ending, std::mem::take(epoch)));
    store.end(Phase::Finished { status: end.status.into_raw(), outputs }, result)?;
    if result.is_some() {
        announce(time);
    }
    Ok(store.empty()?)
}

fn leave_unfinished(store: &Store, end: &End) -> Result<()> {
    let status = end.status;
    let is_own_doing = !end.was_asked && !end.is_early && status.signal() != Some(libc::SIGKILL);
    let (failure, before) =
        (is_own_doing.then(|| status.into_raw()), store.head.get().last_failure);
    if failure.is_some() && failure == before {
        let remedy = status
            .code()
            .map_or(String::new(), |code| format!(", or if that means success, --success {code}"));
        say(format_args!(
            "the resumed program has ended with {status} again; to start it anew, add --fresh{remedy}"
        ));
    }
    Ok(store.head.update(|head| head.last_failure = failure)?)
}
