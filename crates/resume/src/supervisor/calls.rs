//! What the tracer does at the system calls that its filters select.

use std::io;

use libc::*;

use super::Supervisor;
use crate::error::{Error, Result};
use crate::files::calls::{self as file_calls, Afterwards as FileWork};
use crate::files::found::Found;
use crate::files::watch::{self, Watch};
use crate::intercept::clocks::Clocks;
use crate::intercept::{ids, owners, waits};
use crate::state::mappings::ADVICE;
use crate::store::head::Waiting;
use crate::sys::memory::Memory;
use crate::sys::proc::{self, Fields};
use crate::sys::task::{Regs, Task};
use crate::trace::filter::{Filter, Test};
use crate::trace::remote::Remote;
use storage::markers::COMMIT_REQUEST;

const SPAWNS: [i64; 4] = [SYS_fork, SYS_vfork, SYS_clone, SYS_clone3];
const CONFINES: [i64; 5] = [SYS_chroot, SYS_pivot_root, SYS_setns, SYS_unshare, SYS_seccomp];

/// What remains to be done at the exit from a call.
pub enum Afterwards {
    File(FileWork),
    /// The call itself tells.
    Look,
}

/// The filter that every run starts with.
pub fn filter() -> Filter {
    let mut filter = Filter::new();
    file_calls::select(&mut filter);
    let signals = [SYS_rt_sigtimedwait, SYS_signalfd, SYS_signalfd4, SYS_sigaltstack];
    let others =
        [SYS_set_tid_address, SYS_socketpair, SYS_pkey_alloc, SYS_io_uring_setup, SYS_io_setup];
    filter.select(&[&SPAWNS[..], &CONFINES, &signals, &others].concat(), &[]);
    for option in [PR_SET_SECCOMP, COMMIT_REQUEST] {
        filter.select(&[SYS_prctl], &[Test::Is(0, option)]);
    }
    for (_, advice) in ADVICE {
        filter.select(&[SYS_madvise], &[Test::Is(2, advice)]);
    }
    filter
}

impl Supervisor {
    pub(super) fn selected(&mut self, task: Task) -> io::Result<()> {
        let original = task.regs()?;
        let (mut regs, shift) = (original, self.member(task).shift);
        if !regs.is_64_bit() {
            self.or_gap::<()>(Err(Error::Unsaveable("a 32-bit process".into())));
            return Ok(());
        }
        // Bad arguments stay as they are, for the kernel to refuse.
        if !self.ids.is_empty() {
            let _ = self.ids.translate(task, &mut regs);
        }
        if shift != Clocks::default() {
            let _ = shift.unshift(task, &mut regs);
        }
        let recorded = file_calls::before(&mut self.journal, task, regs.call, regs.args());
        let afterwards = self.or_gap(recorded).flatten().map(Afterwards::File);
        let afterwards =
            afterwards.or_else(|| self.other_call(task, &regs).then_some(Afterwards::Look));
        let Some(tracee) = self.tracees.get_mut(&task) else { return Ok(()) };
        tracee.afterwards = afterwards;
        tracee.change_call(task, &original, &regs)
    }

    /// Returns whether its outcome matters.
    fn other_call(&mut self, task: Task, regs: &Regs) -> bool {
        let is_own = self.is_own(task);
        match regs.call {
            SYS_sigaltstack | SYS_set_tid_address => {
                self.tracees.entry(task).and_modify(|tracee| tracee.facts = None);
            }
            SYS_madvise => self.space.has_advice |= is_own,
            call if SPAWNS.contains(&call) => {
                self.ids.avoid_collision();
                // A script may never be without a child for longer than this. The interruption
                // makes the kernel put off the fork.
                self.commits.is_freezing |= is_own && self.can_commit_now();
            }
            SYS_io_uring_setup | SYS_io_setup | SYS_chroot | SYS_pivot_root => return true,
            call if ids::RETURNING.contains(&call) || owners::CALLS.contains(&call) => return true,
            SYS_rt_sigtimedwait | SYS_signalfd | SYS_signalfd4 | SYS_read => return is_own,
            SYS_socketpair | SYS_pkey_alloc | SYS_prctl => return is_own,
            call => return is_own && CONFINES.contains(&call),
        }
        false
    }

    /// At the exit from a call.
    pub(super) fn left(&mut self, task: Task) -> io::Result<()> {
        let Some(tracee) = self.tracees.get_mut(&task) else { return Ok(()) };
        let (original, afterwards) = (tracee.original.take(), tracee.afterwards.take());
        let mut regs = task.regs()?;
        let before = regs.rax;
        if let Some(original) = original {
            regs.call = original.call;
            regs.set_args(original.args());
        }
        waits::left(&mut tracee.wait, task, &mut regs)?;
        let mut wanted = Ok(Vec::new());
        match afterwards {
            Some(Afterwards::Look) if owners::CALLS.contains(&regs.call) => {
                drop(owners::correct(task, &mut regs))
            }
            Some(Afterwards::Look)
                if regs.call == SYS_prctl && regs.args()[0] as i32 == COMMIT_REQUEST =>
            {
                regs.rax = 0;
                self.commits.askers.push(task);
                self.commits.is_freezing = true;
            }
            Some(_) if (-4095..0).contains(&regs.rax) => {}
            Some(Afterwards::Look) => wanted = self.succeeded(task, &mut regs),
            Some(Afterwards::File(work)) => {
                wanted = self.finish_file_call(task, work, regs.rax as i32)
            }
            None => {}
        }
        if original.is_some() || regs.rax != before {
            task.set_regs(&regs)?;
        }
        let watched = wanted.and_then(|wanted| self.watch(task, &regs, wanted));
        // A thread that has been killed makes any step fail, and changes no more files.
        if watched.is_err() && task.regs().is_ok() {
            self.or_gap(watched);
        }
        Ok(())
    }

    fn succeeded(&mut self, task: Task, regs: &mut Regs) -> Result<Vec<Watch>> {
        let [first, second, _, fourth, ..] = regs.args();
        match regs.call {
            SYS_getpid | SYS_gettid | SYS_getppid => {
                regs.rax = self.ids.known(regs.rax as i32).into()
            }
            SYS_socketpair => drop(self.sockets.add_pair(task, Memory(task).read(fourth)?)),
            SYS_pkey_alloc => self.space.protection_keys = self.space.protection_keys.max(regs.rax),
            SYS_signalfd | SYS_signalfd4 => return Ok(vec![Watch::Reads(regs.rax as i32)]),
            SYS_rt_sigtimedwait => self.taken_by_call(regs.rax as i32, regs),
            SYS_read => {
                let is_signalfd = |fields: Fields| fields.all("sigmask").next().is_some();
                if regs.rax == 128
                    && Fields::of_descriptor(task, first as i32).is_ok_and(is_signalfd)
                {
                    self.taken_by_call(Memory(task).read(second)?, regs);
                }
            }
            SYS_io_uring_setup | SYS_io_setup => {
                self.member(task).writes_unseen = true;
                if regs.call == SYS_io_uring_setup {
                    let cause =
                        "it had an io_uring, whose changes to directories cannot be followed";
                    self.head.note_waiting(self.commits.count, cause, Waiting::UNSEEN);
                }
                for fd in proc::descriptors(task)? {
                    self.review(task, fd)?;
                }
            }
            SYS_seccomp if first > 1 => {}
            SYS_seccomp | SYS_prctl => self.obstacle = Some("a seccomp filter of its own"),
            SYS_chroot | SYS_pivot_root => {
                // From now on its paths mean other files to the tracer.
                const ROOT: &str = "a root directory of its own";
                self.obstacle = self.is_own(task).then_some(ROOT).or(self.obstacle);
                return Err(Error::Unsaveable(ROOT.into()));
            }
            _ => self.obstacle = Some("namespaces of its own"),
        }
        Ok(Vec::new())
    }

    fn finish_file_call(&mut self, task: Task, work: FileWork, result: i32) -> Result<Vec<Watch>> {
        match work {
            FileWork::ReviewResult => self.review(task, result),
            FileWork::Review(fd) => self.moved_back(task, fd),
            FileWork::WatchMappings => Ok(vec![Watch::Mappings]),
            FileWork::Renamed { from, to, exchange } => {
                self.journal.renamed(&from, &to, exchange).map(|()| Vec::new())
            }
            FileWork::Linked(name) => self.journal.linked(&name).map(|()| Vec::new()),
        }
    }

    fn review(&mut self, task: Task, fd: i32) -> Result<Vec<Watch>> {
        let wanted = watch::review(&mut self.journal, task, fd)?;
        if self.member(task).writes_unseen && wanted.contains(&Watch::Seeks(fd)) {
            self.journal.overwrites(&Found::descriptor(task, fd)?, 0..u64::MAX)?;
        }
        Ok(wanted)
    }

    /// The position of `fd` is that of its duplicates too, in this process and in others.
    fn moved_back(&mut self, task: Task, fd: i32) -> Result<Vec<Watch>> {
        let wanted = self.review(task, fd)?;
        if !wanted.contains(&Watch::Writes(fd)) {
            return Ok(wanted);
        }
        let Ok(file) = Found::descriptor(task, fd) else { return Ok(wanted) };
        let process = self.tracees.get(&task).map(|tracee| tracee.process);
        let mut others = self.members.iter().filter(|other| Some(*other.0) != process);
        if others.any(|(&other, member)| !member.watches.overwriters(other, &file).is_empty()) {
            self.journal.overwrites(&file, 0..u64::MAX)?;
        }
        Ok(self.member(task).watches.overwriters(task, &file).into_iter().chain(wanted).collect())
    }

    /// At the exit from a call, whose instruction serves for the further ones.
    fn watch(&mut self, task: Task, regs: &Regs, wanted: Vec<Watch>) -> Result<()> {
        let watches = &mut self.member(task).watches;
        let missing = watches.missing(wanted);
        if !missing.is_empty() {
            watches.add(&Remote::new(task, regs.rip - 2, 0)?, missing)?;
        }
        Ok(())
    }
}
