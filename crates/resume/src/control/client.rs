//! Asks a running job for a commit or a stop, and waits for the outcome.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use storage::directory::{self as stores, Kind};

use super::lag::MirrorReport;
use super::presence::Presence;
use super::{ANSWER, Request, directory, post};
use crate::error::{Context, Error, Result};
use crate::sys::settings;

const LOOK: Duration = Duration::from_millis(10);
/// How long a run may hold its store without a place for requests.
const PATIENCE: Duration = Duration::from_secs(10);
/// What the answer says if the disk has no room for another.
const NO_ROOM: &[u8] = b"the store's disk has no room for an answer";

/// Commits the job that is running in `store`, and returns when that commit is durable.
pub fn commit(store: &Path) -> Result<()> {
    ask(store, Request::Commit)
}

/// Commits the job that is running in `store`, ends it without its noticing, and returns when its
/// run is over. If it cannot be committed, this fails and the job runs on.
pub fn stop(store: &Path) -> Result<()> {
    ask(store, Request::Stop)
}

/// Fails unless `store` belongs to this user.
#[doc(hidden)]
pub fn require_owner(store: &Path) -> Result<()> {
    let owner = store.metadata().on(store, "examine")?.uid();
    match owner == rustix::process::geteuid().as_raw() {
        true => Ok(()),
        false => Err(refusal(
            store,
            libc::EACCES,
            &format!("only its owner, user {owner}, can control it"),
        )),
    }
}

fn ask(store: &Path, request: Request) -> Result<()> {
    require_owner(store)?;
    let kind = stores::kind(store)?;
    if kind != Kind::Process {
        let cause = format!(
            "it is a {kind} store, and only a process job can be asked to {}",
            request.word()
        );
        return Err(refusal(store, libc::EINVAL, &cause));
    }
    if !is_running(store)? {
        return Err(refusal(store, libc::ESRCH, "its job is not running"));
    }
    let token = format!("{:016x}", RandomState::new().hash_one(0));
    let [question, answer] =
        [request.word(), ANSWER].map(|word| directory(store).join(word).with_extension(&token));
    let outcome = converse(store, &question, &answer);
    for file in [question, answer] {
        let _ = fs::remove_file(file);
    }
    let run = outcome?;
    // The next run may take the store before this one is seen to let go.
    let is_same = || Presence::read(store).is_none_or(|now| Some(now.process) == run);
    while request == Request::Stop && is_same() && is_running(store)? {
        std::thread::sleep(LOOK);
    }
    match MirrorReport::read(store)
        .and_then(|mirror| mirror.trouble)
        .filter(|_| request == Request::Stop)
    {
        Some(cause) => Err(refusal(
            store,
            libc::EIO,
            &format!("its job is stopped, but its mirror lacks that commit: {cause}"),
        )),
        None => Ok(()),
    }
}

/// Returns the id of the run that has done it.
fn converse(store: &Path, question: &Path, answer: &Path) -> Result<Option<i32>> {
    let (began, mut has_asked, mut run) = (Instant::now(), false, None);
    loop {
        // In this order, since the answer comes before the question goes and the run ends.
        let (is_alive, is_asking) = (is_running(store)?, question.exists());
        match fs::read_to_string(answer) {
            Ok(cause) if cause.is_empty() => return Ok(run),
            Ok(cause) => return Err(refusal(store, libc::EAGAIN, &cause)),
            // This process is part of the job, and has been resumed from the commit that it asked for.
            Err(_) if has_asked && !is_asking && settings::is_protected() => return Ok(None),
            Err(_) if !is_alive => {
                return Err(refusal(
                    store,
                    libc::ESRCH,
                    "its job has ended before it was committed",
                ));
            }
            Err(_) => {}
        }
        let presence = Presence::read(store);
        if presence.as_ref().and_then(Presence::state) == Some('T') {
            return Err(refusal(store, libc::EAGAIN, "its job is suspended; continue it first"));
        }
        run = presence.map(|run| run.process).or(run);
        if !is_asking {
            has_asked = true;
            match post(question, NO_ROOM) {
                Err(cause) if cause.kind() == ErrorKind::NotFound && began.elapsed() < PATIENCE => {
                    has_asked = false;
                }
                Err(cause) if cause.kind() == ErrorKind::NotFound => {
                    let cause = "its run takes no requests: it is still starting, or is of an older release";
                    return Err(refusal(store, libc::ENOTSUP, cause));
                }
                outcome => outcome.on(question, "write")?,
            }
        }
        std::thread::sleep(LOOK);
    }
}

fn is_running(store: &Path) -> Result<bool> {
    Ok(stores::is_running(store)? || Presence::require_none(store).is_err())
}

fn refusal(store: &Path, errno: i32, cause: &str) -> Error {
    storage::Error::refused(errno, format!("{}: {cause}", store.display())).into()
}
