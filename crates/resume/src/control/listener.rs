//! The thread that watches for requests, so that a slow file server never holds up the tracer.

use std::collections::HashSet;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::presence::{BEAT, Presence};
use super::{ANSWER, Request, directory, post};
use crate::sys::signals;
use crate::volume;

/// How often it looks, on a local file system and on another.
const LOOKS: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(500)];

/// A request that has yet to be answered.
pub struct Asked {
    pub request: Request,
    pub time: Instant,
    file: PathBuf,
}

impl Asked {
    /// Whether its sender has taken it back.
    pub fn is_withdrawn(&self) -> bool {
        !self.file.exists()
    }

    /// `Err` tells why it could not be done.
    pub fn answer(self, outcome: Result<(), &str>) {
        let token = self.file.extension().unwrap_or_default();
        let answer = self.file.with_file_name(ANSWER).with_extension(token);
        if post(&answer, outcome.err().unwrap_or_default().as_bytes()).is_err() {
            // On a full disk, the request itself has to serve. Its text tells of a failure.
            let _ = fs::rename(&self.file, answer);
        }
        let _ = fs::remove_file(self.file);
    }
}

/// The run is present in its store for as long as this lives.
pub struct Listener {
    store: PathBuf,
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Listener {
    /// A job must run even on a full disk, so failures here are left for a client to report.
    pub fn start(store: &Path) -> (Self, Receiver<Asked>) {
        let _ = DirBuilder::new().mode(0o700).create(directory(store));
        for entry in fs::read_dir(directory(store)).into_iter().flatten().flatten() {
            let _ = fs::remove_file(entry.path());
        }
        let _ = Presence::announce(store);
        let ((tracer, requests), (dismiss, dismissed)) = (mpsc::channel(), mpsc::channel());
        let path = store.to_owned();
        let thread = std::thread::spawn(move || listen(&path, &tracer, &dismissed));
        (Self { store: store.into(), thread: Some((dismiss, thread)) }, requests)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some((dismiss, thread)) = self.thread.take() {
            drop(dismiss);
            let _ = thread.join();
        }
        Presence::withdraw(&self.store);
    }
}

fn listen(store: &Path, tracer: &Sender<Asked>, dismissed: &Receiver<()>) {
    let is_shared = !volume::is_local(store);
    let (mut seen, mut beat) = (HashSet::new(), Instant::now());
    while dismissed.recv_timeout(LOOKS[usize::from(is_shared)]) == Err(RecvTimeoutError::Timeout) {
        if is_shared && beat.elapsed() >= BEAT {
            beat = Instant::now();
            let _ = Presence::announce(store);
        }
        let entries = fs::read_dir(directory(store)).into_iter().flatten().flatten();
        let present: HashSet<_> = entries.map(|entry| entry.path()).collect();
        for file in present.difference(&seen) {
            let is_named = |request: &Request| file.file_stem() == Some(request.word().as_ref());
            if let Some(request) = [Request::Commit, Request::Stop].into_iter().find(is_named) {
                let _ = tracer.send(Asked { request, time: Instant::now(), file: file.clone() });
                signals::wake();
            }
        }
        seen = present;
    }
}
