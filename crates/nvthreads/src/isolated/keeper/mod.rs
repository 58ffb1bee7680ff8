//! The keeper: the threads of the supervisor that own the store.
//!
//! | Thread | Its job |
//! |---|---|
//! | collector | opens the store, reads the ring, decides what is kept, and merges it into windows |
//! | writer | logs and syncs a window while the collector gathers the next |
//! | filler | reads and verifies stored pages when the program first touches them |
//!
//! They have a descriptor table of their own, so nothing that the program does can reach the store.

mod collector;
mod files;
mod filler;
mod held;
mod idle;
mod opening;
mod window;

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_channel::{Receiver, Sender, unbounded};

use super::state::{control, ring, threads};
use crate::options::Options;
use crate::os::native::Thread;
use crate::os::signal::set_mask;
use crate::os::{explain_end, stop, sys};
use crate::settings::End;
use crate::writer::{Work, rest_for_good};

static END: OnceLock<End> = OnceLock::new();

/// Where the keeper reports whether it closed the store as asked.
static OUTCOME: OnceLock<Sender<bool>> = OnceLock::new();

pub struct Keeper(Receiver<bool>);

impl Keeper {
    /// The options must name a store.
    pub fn start(options: Options) -> Self {
        let (sender, receiver) = unbounded();
        OUTCOME.get_or_init(|| sender);
        spawn(Box::new(move || {
            crate::opening::take_own_descriptors()?;
            if let Some(position) = idle::until_store_is_wanted() {
                let (store, files) = opening::open(&options)?;
                collector::run(store, files, position)?;
            }
            report(true)
        }));
        Self(receiver)
    }

    /// Commits what is kept and closes the store, once no thread is left. False if that failed.
    pub fn finish(&self, end: End) -> bool {
        END.get_or_init(|| end);
        ring().nudge();
        self.0.recv().unwrap_or(false)
    }
}

fn spawn(work: Work) {
    let run = move || {
        set_mask(u64::MAX);
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)) {
            Ok(Err(error)) => fail(&error),
            Err(_) => fail(&"the keeper has a bug"),
        }
    };
    if let Err(cause) = Thread::spawn(Box::new(run)) {
        stop(format_args!("cannot start the keeper: {cause}"));
    }
    // glibc unblocks its own signals when it starts its first thread.
    set_mask(u64::MAX);
}

/// Stops the program: it must not go on believing that its work is kept.
fn fail(cause: &dyn std::fmt::Display) -> ! {
    static FAILED: AtomicBool = AtomicBool::new(false);
    if !FAILED.swap(true, SeqCst) {
        let stopped = "; the program is stopped, and the store keeps its last commit";
        let effect = if control().ready.load(SeqCst) { stopped } else { "" };
        explain_end(format_args!("{cause}{effect}"));
    }
    threads().unreaped().for_each(|(pid, _)| _ = sys::kill(pid, libc::SIGKILL));
    report(false)
}

fn report(closed: bool) -> ! {
    OUTCOME.get().inspect(|sender| _ = sender.send(closed));
    rest_for_good()
}
