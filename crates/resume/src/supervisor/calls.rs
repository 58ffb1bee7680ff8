//! What the tracer does at the system calls that its filters select.

use std::io;
use std::os::unix::fs::MetadataExt;

use libc::*;
use storage::markers::COMMIT_REQUEST;

use super::Supervisor;
use crate::error::{Error, Result};
use crate::files::calls::{self as file_calls, Sight, Verdict};
use crate::files::found::Place;
use crate::files::watch::Watch;
use crate::intercept::clocks::Clocks;
use crate::intercept::{ids, ipc, owners, usage, waits};
use crate::process::mappings::{ADVICE, INSTALL_GUARD};
use crate::process::tracee::{Afterwards, Recall};
use crate::store::head::Waiting;
use crate::sys::memory::Memory;
use crate::sys::proc::{self, Fields};
use crate::sys::settings::PROTECTION_QUERY;
use crate::sys::signals::SignalInfo;
use crate::sys::task::{Regs, Task};
use crate::trace::filter::{Filter, Test};

const CONFINES: [i64; 5] = [SYS_chroot, SYS_pivot_root, SYS_setns, SYS_unshare, SYS_seccomp];
/// After these, a process may lack rights that the tracer has.
const DROPS_RIGHTS: [i64; 11] = [
    SYS_setuid,
    SYS_setgid,
    SYS_setreuid,
    SYS_setregid,
    SYS_setresuid,
    SYS_setresgid,
    SYS_setfsuid,
    SYS_setfsgid,
    SYS_setgroups,
    SYS_capset,
    SYS_landlock_restrict_self,
];
/// These change what only the thread itself can tell.
const PERSONAL: [i64; 3] = [SYS_sigaltstack, SYS_set_tid_address, SYS_set_mempolicy];
const LOCKS: [i64; 3] = [SYS_mlock, SYS_mlock2, SYS_mlockall];
/// What these have done is noted once they have succeeded.
const NOTED: [i64; 8] = [
    SYS_rt_sigtimedwait,
    SYS_signalfd,
    SYS_signalfd4,
    SYS_socketpair,
    SYS_inotify_add_watch,
    SYS_pkey_alloc,
    SYS_io_uring_setup,
    SYS_io_setup,
];

/// The filter that every run starts with.
pub fn filter() -> Filter {
    let mut filter = Filter::new();
    crate::files::selection::select(&mut filter);
    ipc::select(&mut filter, false);
    filter.select(&DROPS_RIGHTS, &[]);
    filter.select(&[&CONFINES[..], &PERSONAL, &LOCKS, &NOTED, &[SYS_connect]].concat(), &[]);
    for option in [
        PR_SET_SECCOMP,
        PR_SET_DUMPABLE,
        PR_SET_PDEATHSIG,
        PR_CAPBSET_DROP,
        COMMIT_REQUEST,
        PROTECTION_QUERY,
    ] {
        filter.select(&[SYS_prctl], &[Test::Is(0, option)]);
    }
    for advice in ADVICE.map(|advice| advice.1).into_iter().chain([INSTALL_GUARD]) {
        filter.select(&[SYS_madvise], &[Test::Is(2, advice)]);
    }
    filter
}

impl Supervisor {
    pub(super) fn selected(&mut self, task: Task) -> io::Result<()> {
        let original = task.regs()?;
        let Some(process) = self.tree.process(task) else { return Ok(()) };
        let (mut regs, shift) = (original, process.memory.shift);
        if !regs.is_64_bit() {
            process.memory.obstacle = Some("a 32-bit process");
            self.or_gap::<()>(Err(Error::Unsaveable("a 32-bit process".into())));
            return Ok(());
        }
        // Bad arguments stay as they are, for the kernel to refuse.
        if !self.tree.ids.is_empty() {
            let _ = self.tree.ids.translate(task, &mut regs);
        }
        if shift != Clocks::default() {
            let _ = shift.unshift(task, &mut regs);
        }
        self.paths.translate(task, &mut regs);
        self.take_notes();
        let recorded =
            file_calls::before(&mut self.journal, task, (regs.call, regs.args()), Sight::Stop);
        let afterwards = self.or_gap(recorded).and_then(Verdict::work).map(Afterwards::File);
        let afterwards = afterwards
            .or_else(|| {
                self.tree.notes.ipc.before(task, &mut regs).map(|is_new| Afterwards::Ipc { is_new })
            })
            .or_else(|| self.other_call(task, &mut regs).then_some(Afterwards::Look));
        let Some(tracee) = self.tree.tracee(task) else { return Ok(()) };
        tracee.afterwards = afterwards;
        tracee.change_call(task, &original, &regs)
    }

    /// Returns whether its outcome matters.
    fn other_call(&mut self, task: Task, regs: &mut Regs) -> bool {
        let ([first, second, third, ..], is_told) =
            (regs.args(), self.tree.ids.is_told_by(regs) || self.paths.is_told_by(regs));
        self.requests.has_other_rights |= DROPS_RIGHTS.contains(&regs.call)
            || CONFINES.contains(&regs.call)
            || (regs.call, first as i32) == (SYS_prctl, PR_CAPBSET_DROP);
        let is_prctl = |option| (regs.call, first as i32) == (SYS_prctl, option);
        if CONFINES.contains(&regs.call) || is_prctl(PR_SET_SECCOMP) {
            // A filter may forbid an agent's own calls, and paths may come to mean other files.
            self.silence_agents(true);
        } else if DROPS_RIGHTS.contains(&regs.call) || is_prctl(PR_SET_DUMPABLE) {
            // The tracer may lose the right to the memory that it needs to take a thread out of one.
            self.silence_agents(false);
        }
        let Some(process) = self.tree.process(task) else { return false };
        match regs.call {
            call if PERSONAL.contains(&call)
                || (call, first as i32) == (SYS_prctl, PR_SET_PDEATHSIG) =>
            {
                process.has_memory_policy |= call == SYS_set_mempolicy;
                process.threads.entry(task).and_modify(|tracee| tracee.facts = None);
            }
            SYS_madvise if third as i32 == INSTALL_GUARD => return true,
            call if call == SYS_madvise || LOCKS.contains(&call) => {
                process.memory.has_advice = true
            }
            SYS_connect => {
                let address = Memory(task).read_bytes(second, (third as u32).min(128) as usize);
                address.iter().for_each(|address| self.tree.notes.sockets.dials(address));
            }
            call if ids::SPAWNS.contains(&call) => self.tree.ids.avoid_collision(),
            SYS_rt_sigtimedwait => {
                // The tracer needs to know the sender, even if the program does not.
                regs.set_arg(1, signal_place(regs));
                return true;
            }
            SYS_read | SYS_wait4 => return true,
            SYS_prctl => {
                return ![PR_SET_PTRACER, PR_SET_DUMPABLE, PR_CAPBSET_DROP]
                    .contains(&(first as i32));
            }
            call => {
                let lists = [&NOTED[..], &CONFINES, &owners::CALLS, &usage::CALLS];
                return is_told || lists.iter().any(|calls| calls.contains(&call));
            }
        }
        false
    }

    /// At the exit from a call.
    pub(super) fn left(&mut self, task: Task) -> io::Result<()> {
        let Some(tracee) = self.tree.tracee(task) else { return Ok(()) };
        let (original, afterwards) = (tracee.original.take(), tracee.afterwards.take());
        if tracee.recall == Recall::Entered {
            tracee.recall = Recall::None;
        }
        let mut regs = task.regs()?;
        let before = regs.rax;
        if let Some(original) = original {
            regs.call = original.call;
            regs.set_args(original.args());
        }
        waits::left(&mut tracee.wait, task, &mut regs)?;
        tracee.is_idle &= waits::goes_on(&regs);
        let mut wanted = Ok(Vec::new());
        match (afterwards, regs.call, regs.args()[0] as i32) {
            (Some(Afterwards::Look), call, _) if owners::CALLS.contains(&call) => {
                drop(owners::correct(task, &mut regs))
            }
            (Some(Afterwards::Look), SYS_prctl, PROTECTION_QUERY) => regs.rax = 0,
            (Some(Afterwards::Look), SYS_prctl, COMMIT_REQUEST) => {
                regs.rax = 0;
                self.commits.askers.push(task);
                self.commits.is_freezing = true;
            }
            (None, ..) => {}
            (Some(Afterwards::Ipc { is_new: true }), ..) if regs.rax < 0 => {
                self.tree.notes.ipc.failed(task, &regs)
            }
            _ if (-4095..0).contains(&regs.rax) => {}
            (Some(Afterwards::Look), ..) => wanted = self.succeeded(task, &mut regs),
            (Some(Afterwards::Ipc { is_new }), ..) => self.used_ipc(task, &mut regs, is_new),
            (Some(Afterwards::File(work)), ..) => {
                wanted = self.finish_file_call(task, work, regs.rax as i32)
            }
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

    fn used_ipc(&mut self, task: Task, regs: &mut Regs, is_new: bool) {
        let Some(process) =
            self.tree.owner(task).and_then(|owner| self.tree.processes.get_mut(&owner))
        else {
            return;
        };
        self.tree.notes.ipc.after(task, regs, is_new, &mut process.adjustments);
    }

    fn succeeded(&mut self, task: Task, regs: &mut Regs) -> Result<Vec<Watch>> {
        let ([first, second, third, fourth, ..], memory) = (regs.args(), Memory(task));
        let Some(process) = self.tree.process(task) else { return Ok(Vec::new()) };
        match regs.call {
            SYS_pkey_alloc => {
                process.memory.protection_keys = process.memory.protection_keys.max(regs.rax)
            }
            SYS_madvise => {
                let pages = first..(first + second).next_multiple_of(storage::PAGE as u64);
                process.memory.guards = crate::ranges::union(&process.memory.guards, &[pages]);
            }
            SYS_signalfd | SYS_signalfd4 => return Ok(vec![Watch::Reads(regs.rax as i32)]),
            SYS_io_uring_setup | SYS_io_setup => {
                process.writes_unseen = true;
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
            SYS_seccomp | SYS_prctl => process.obstacle = Some("a seccomp filter of its own"),
            SYS_chroot | SYS_pivot_root => {
                // From now on its paths mean other files to the tracer.
                const ROOT: &str = "a root directory of its own";
                process.obstacle = Some(ROOT);
                return Err(Error::Unsaveable(ROOT.into()));
            }
            SYS_setns | SYS_unshare => process.obstacle = Some("namespaces of its own"),
            SYS_socketpair => {
                let inode = |fd| proc::fd_path(task, fd).metadata().map(|end| end.ino());
                if let [Ok(first), Ok(second)] = memory.read::<[i32; 2]>(fourth)?.map(inode) {
                    self.tree.notes.sockets.paired([first, second]);
                }
            }
            SYS_inotify_add_watch => {
                self.journal.revoke()?;
                let follow = third as u32 & IN_DONT_FOLLOW == 0;
                // The thread still has the path as it was translated.
                let found = Place::read(task, AT_FDCWD, task.regs()?.args()[1])
                    .and_then(|place| place.find(follow));
                self.tree.notes.watched.extend(found.map(|found| (found.inode(), found.name)));
            }
            // A failure from here on concerns no file.
            _ => drop(self.correct(task, regs)),
        }
        Ok(Vec::new())
    }

    /// Gives a call that has succeeded the outcome that it would have had without the tracer.
    fn correct(&mut self, task: Task, regs: &mut Regs) -> io::Result<()> {
        let ([first, second, _, fourth, ..], memory, tree) =
            (regs.args(), Memory(task), &self.tree);
        match regs.call {
            SYS_rt_sigtimedwait => {
                let (place, info) =
                    (signal_place(regs), memory.read::<SignalInfo>(signal_place(regs))?);
                memory.write(place, &info.renamed(|id| tree.ids.known(id)))?;
                self.taken_by_call(task, info, regs);
            }
            SYS_read => {
                let is_signalfd = |fields: Fields| fields.all("sigmask").next().is_some();
                if regs.rax % 128 == 0
                    && Fields::of_descriptor(task, first as i32).is_ok_and(is_signalfd)
                {
                    let [number, _, code, sender]: [i32; 4] = memory.read(second)?;
                    for record in (second..second + regs.rax as u64).step_by(128) {
                        tree.ids.correct_at(task, record + 12)?;
                    }
                    if regs.rax == 128 {
                        self.taken_by_call(task, SignalInfo::new(number, code, sender), regs);
                    }
                }
            }
            call if usage::CALLS.contains(&call) => {
                let process = &tree.processes[&tree.owner(task).expect("it has been met")];
                let of_thread = |id: Option<i32>| {
                    let is_it = |(other, tracee): &(&Task, &crate::process::tracee::Tracee)| {
                        id.map_or(**other == task, |id| tracee.known_as == Some(id))
                    };
                    process
                        .threads
                        .iter()
                        .find(is_it)
                        .map(|thread| thread.1.used_before)
                        .unwrap_or_default()
                };
                usage::correct(task, regs, process.used_before.0, of_thread)?;
            }
            call => {
                tree.ids.correct(task, regs)?;
                self.paths.correct(task, regs)?;
                if let Some(used) = tree
                    .used_before
                    .get(&(regs.rax as i32))
                    .filter(|_| call == SYS_wait4 && fourth != 0)
                {
                    used.add_to_record(task, fourth)?;
                }
            }
        }
        Ok(())
    }
}

/// Where `rt_sigtimedwait` is to describe the signal. A shortened timeout lies just above.
fn signal_place(regs: &Regs) -> u64 {
    Some(regs.args()[1]).filter(|&given| given != 0).unwrap_or(regs.spare_stack(256))
}
