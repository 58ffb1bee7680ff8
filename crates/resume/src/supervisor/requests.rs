//! Serves the common calls on files, which notify the tracer and need no ptrace stop.

use std::collections::VecDeque;
use std::fs::Metadata;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::{Duration, Instant};

use libc::*;
use nix::sys::signalfd::{SfdFlags, SigSet, SignalFd};
use procfs_core::sys::kernel::Version;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Supervisor;
use crate::files::calls::{self, Sight, Verdict};
use crate::files::selection;
use crate::intercept::waits::RESTART;
use crate::process::tracee::{Afterwards, Recall};
use crate::sys::notify::{Listener, Request};
use crate::sys::proc;
use crate::sys::task::Task;
use crate::trace::filter::Filter;

/// Set, it leaves a job free to have a seccomp listener of its own, of which it can have only one.
const NO_LISTENER: &str = "NVTHREADS_PTRACE_ONLY";
/// The result of a call that a signal has interrupted, and that a handler may turn into `EINTR`.
const INTERRUPTED: i64 = -512;

pub struct Requests {
    listener: Option<Listener>,
    /// Only tells that a signal is pending.
    signals: SignalFd,
    /// Those that take turns, since each has many old bytes to save.
    unfinished: VecDeque<Request>,
    /// Whether a process may be forbidden what the tracer is allowed, or may see other files.
    pub has_other_rights: bool,
    /// What a security module makes of the tracer.
    label: Option<Vec<u8>>,
    /// Before Linux 6.17, an answer is lost if it comes just after a signal.
    loses_answers: bool,
}

/// The instructions of the filter for those calls, or none. `translates` is for a job whose ids differ.
pub fn quick_filter(translates: bool) -> Vec<u64> {
    let mut filter = Filter::new();
    selection::select_quick(&mut filter, translates);
    let is_wanted = std::env::var_os(NO_LISTENER).is_none_or(|value| value.is_empty());
    if is_wanted { filter.finish_notifying() } else { Vec::new() }
}

fn label(task: Task) -> Option<Vec<u8>> {
    std::fs::read(proc::path(task, "attr/current")).ok()
}

impl Requests {
    pub fn new(listener: Option<Listener>) -> io::Result<Self> {
        let signals = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC)?;
        let (unfinished, label) = (VecDeque::new(), label(proc::own()));
        let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        let loses_answers = release.parse().ok() < Some(Version::new(6, 17, 0));
        Ok(Self { listener, signals, unfinished, has_other_rights: false, label, loses_answers })
    }

    /// `task` has executed a program, which may be confined.
    pub fn executed(&mut self, task: Task) {
        self.has_other_rights = self.has_other_rights || label(task) != self.label;
    }

    pub fn are_unfinished(&self) -> bool {
        !self.unfinished.is_empty()
    }

    /// Waits for a signal or a request. Returns whether a signal is pending, and the request.
    fn wait(&mut self, patience: Duration) -> (bool, Option<Request>) {
        let patience = if self.are_unfinished() { Duration::ZERO } else { patience };
        let listener = self.listener.as_ref().map_or(self.signals.as_fd(), AsFd::as_fd);
        let mut sources = [self.signals.as_fd(), listener]
            .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
        let _ = poll(&mut sources, Timespec::try_from(patience).ok().as_ref());
        let [signal, request] = sources.map(|source| source.revents());
        // No process is left that could ask.
        self.listener.take_if(|_| request == PollFlags::HUP);
        let listener = self.listener.as_ref().filter(|_| request.contains(PollFlags::IN));
        (!signal.is_empty(), listener.and_then(Listener::receive))
    }
}

impl Supervisor {
    /// What the job's calls notify.
    pub fn listener(&self) -> Option<BorrowedFd<'_>> {
        self.requests.listener.as_ref().map(AsFd::as_fd)
    }

    /// Serves requests for at most `patience`, until a signal comes or a commit is needed.
    pub(super) fn serve(&mut self, patience: Duration) {
        let (began, was_pressing) = (Instant::now(), self.journal.epoch.is_pressing);
        let (mut now, mut last_turn) = (began, began);
        loop {
            let chore = self.journal.next_chore().map(|time| time.saturating_duration_since(now));
            if chore == Some(Duration::ZERO) {
                let done = self.journal.do_chores();
                self.or_gap(done);
            }
            let left = patience.saturating_sub(now - began);
            let (is_signalled, request) = self.requests.wait(left.min(chore.unwrap_or(left)));
            request.inspect(|&request| self.take_request(request));
            // A turn takes some milliseconds, so quick requests get as long between two.
            if (request.is_none() || now > last_turn + Duration::from_millis(2))
                && let Some(request) = self.requests.unfinished.pop_front()
            {
                self.take_request(request);
                last_turn = Instant::now();
            }
            now = Instant::now();
            let is_pressing = self.journal.epoch.is_pressing && !was_pressing;
            let wants_agents = self.are_agents_due() && !self.commits.is_freezing;
            if is_signalled || is_pressing || wants_agents || now - began >= patience {
                return;
            }
        }
    }

    fn take_request(&mut self, request: Request) {
        let verdict = self.decide(request);
        if matches!(verdict, Verdict::Run | Verdict::Shelved(_)) {
            self.learn_from(request);
        }
        let result = match (verdict, self.tree.tracee(request.task)) {
            (Verdict::Run, _) | (_, None) => None,
            (Verdict::Unfinished, _) => return self.requests.unfinished.push_back(request),
            (Verdict::Shelved(name), Some(tracee)) => {
                tracee.shelved = self.requests.loses_answers.then_some(name);
                Some(0)
            }
            (Verdict::Follow(work), Some(tracee)) if tracee.recall == Recall::Entered => {
                tracee.afterwards = Some(Afterwards::File(work));
                None
            }
            // The trap makes the kernel restart the call.
            (Verdict::Follow(_), Some(tracee)) => {
                tracee.recall = Recall::Ordered;
                request.task.interrupt().ok().and(Some(RESTART))
            }
        };
        self.requests.listener.iter().for_each(|listener| listener.answer(&request, result));
    }

    /// Records the call.
    fn decide(&mut self, Request { task, call, args, .. }: Request) -> Verdict {
        let Some(tracee) = self.tree.tracee(task) else { return Verdict::Run };
        tracee.shelved = None;
        let sight = if tracee.recall == Recall::Entered {
            Sight::Stop
        } else if !self.tree.ids.is_empty()
            && calls::opened(task, call, args).is_some_and(|opened| opened.0.is_in_kernel())
        {
            // Its path may hold an id, and only a stop can change that.
            return Verdict::Follow(calls::Afterwards::ReviewResult);
        } else {
            Sight::Request { may_shelve: self.may_shelve() }
        };
        self.take_notes();
        let recorded = calls::before(&mut self.journal, task, (call, args), sight);
        self.or_gap(recorded).unwrap_or_default()
    }

    /// Whether a file may be renamed in the place of being removed. A watcher would hear of that.
    pub(super) fn may_shelve(&self) -> bool {
        !self.requests.has_other_rights && self.tree.notes.watched.is_empty()
    }

    /// At a trap or a signal. A thread can be interrupted until its request has been received, and
    /// must not get `EINTR` from a call that never waits.
    pub(super) fn hide_interruption(&mut self, task: Task) -> io::Result<()> {
        let mut regs = task.regs()?;
        let (call, args) = (regs.call, regs.args());
        if regs.rax != INTERRUPTED || !selection::may_be_quick(call, args) {
            return Ok(());
        }
        let may_wait = calls::opened(task, call, args).is_some_and(|(place, flags)| {
            // Major 1 is /dev/null and its kin.
            let is_special = |file: Metadata| file.file_type().is_fifo() || major(file.rdev()) > 1;
            flags & O_NONBLOCK == 0 && place.metadata().is_ok_and(is_special)
        });
        let shelved = self.tree.tracee(task).and_then(|tracee| tracee.shelved.take());
        let is_done = shelved.is_some_and(|name| {
            let now = calls::unlinked(&mut self.journal, task, call, args).ok().flatten();
            name.symlink_metadata().is_err() && now == Some(name)
        });
        regs.rax = if is_done { 0 } else { RESTART };
        if may_wait { Ok(()) } else { task.set_regs(&regs) }
    }
}
