//! Calls about signals.

#![allow(non_upper_case_globals, reason = "libc's names")]

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};

use libc::*;

use super::call::Call;
use super::gate_table;
use crate::isolated::signal::signal_table;
use crate::isolated::state::{Slot, is_ours, kernel_id, set_action_everywhere, threads};
use crate::isolated::supervisor::{self, Request};
use crate::os::signal::{Action, Info, RESERVED, UNBLOCKABLE, bit};
use crate::os::{Errno, Outcome, input, output, sys};
use crate::settings::settings;

fn signal_at(call: &Call<'_>, index: usize) -> Outcome<i32> {
    Some(call.int(index)).filter(|signal| (0..=64).contains(signal)).ok_or(Errno(EINVAL))
}

pub fn action(call: &mut Call<'_>) -> Outcome {
    let (signal, new) = (signal_at(call, 0)?, call.optional::<Action>(1)?);
    if signal == 0 || call.arguments[3] != 8 || new.is_some() && bit(signal) & UNBLOCKABLE != 0 {
        return Err(Errno(EINVAL));
    }
    let old = call.local.with_actions(|actions| {
        let old = actions.0[signal as usize];
        actions.0[signal as usize] = new.unwrap_or(old);
        old
    });
    if let Some(new) =
        new.filter(|new| new.for_kernel(signal).handler != old.for_kernel(signal).handler)
    {
        set_action_everywhere(call.local, signal, new.for_kernel(signal));
    }
    if let Some(new) = new.filter(|new| new.handler == SIG_IGN) {
        discard(call, signal, new);
    }
    call.write(call.arguments[2], old)
}

/// Ignoring a signal discards it where it is pending. The kernel does that only if it sees the action.
fn discard(call: &Call<'_>, signal: i32, ignore: Action) {
    let is_blocked = |(_, slot): (_, &Slot)| slot.accepts.load(Relaxed) & bit(signal) == 0;
    let may_be_pending = call.local.slot.get().is_some() && threads().live().any(is_blocked);
    if may_be_pending && bit(signal) & RESERVED == 0 {
        signal_table().pending.discard(signal);
        for action in [ignore, ignore.for_kernel(signal)] {
            set_action_everywhere(call.local, signal, action);
        }
    }
}

pub fn mask(call: &mut Call<'_>) -> Outcome {
    if call.arguments[3] != size_of::<u64>() {
        return Err(Errno(EINVAL));
    }
    let old = call.local.signals().mask();
    if let Some(set) = call.optional::<u64>(1)? {
        let new = match call.int(0) {
            SIG_BLOCK => old | set,
            SIG_UNBLOCK => old & !set,
            SIG_SETMASK => set,
            _ => return Err(Errno(EINVAL)),
        };
        call.local.note_mask(new);
        call.context.mask = new & !RESERVED;
    }
    call.write(call.arguments[2], old)
}

pub fn stack(call: &mut Call<'_>) -> Outcome {
    const SS_AUTODISARM: i32 = 1 << 31;
    let old = call.local.signals().stack.get();
    match call.optional::<[usize; 3]>(0)? {
        Some([_, flags, _]) if flags as i32 & !(SS_DISABLE | SS_ONSTACK | SS_AUTODISARM) != 0 => {
            return Err(Errno(EINVAL));
        }
        Some([_, flags, _]) if flags as i32 & SS_DISABLE != 0 => {
            call.local.signals().stack.set([0; 3])
        }
        Some([_, _, size]) if size < MINSIGSTKSZ => return Err(Errno(ENOMEM)),
        Some([base, _, size]) => call.local.signals().stack.set([base, 0, size]),
        None => {}
    }
    call.write(call.arguments[1], if old[2] == 0 { [0, SS_DISABLE as usize, 0] } else { old })
}

pub fn send_to_process(call: &mut Call<'_>) -> Outcome {
    if !is_ours(call.int(0)) {
        return call.forward();
    }
    let info = match (signal_at(call, 1)?, call.number) {
        (0, _) => return Ok(0),
        (SIGKILL, _) => return sys::kill(call.local.pid.get(), SIGKILL),
        (SIGSTOP, _) => return supervisor::ask(Request::Stop).outcome,
        (signal, SYS_kill) => Info::new(signal, SI_USER, settings().pid),
        (signal, _) => call.read::<Info>(call.arguments[2])?.of(signal),
    };
    if !signal_table().pending.post(info, 0) {
        return Err(Errno(EAGAIN));
    }
    // If the sender accepts it, it must have it before the call returns.
    call.local.note_mask(call.local.signals().mask());
    Ok(0)
}

pub fn send_to_thread(call: &mut Call<'_>) -> Outcome {
    if call.number == SYS_tkill {
        let [thread, signal, ..] = call.arguments;
        (call.number, call.arguments) =
            (SYS_tgkill, [settings().pid as usize, thread, signal, 0, 0, 0]);
    }
    if call.int(0) == settings().pid {
        let pid = kernel_id(call.int(1));
        if !threads().live().any(|(live, _)| live == pid) {
            return Err(Errno(ESRCH));
        } else if call.int(2) == SIGSTOP {
            return supervisor::ask(Request::Stop).outcome;
        }
        call.arguments[..2].fill(pid as usize);
    }
    call.forward()
}

pub fn pending(call: &mut Call<'_>) -> Outcome {
    let (target, mut own) = (call.arguments[0], 0_u64);
    call.arguments[0] = output(&mut own);
    call.make()?;
    call.write(target, (own | signal_table().pending.set()) & call.local.signals().mask())
}

/// Runs `work` while the thread also accepts `signals`.
fn accepting(
    call: &mut Call<'_>,
    signals: u64,
    work: impl FnOnce(&mut Call<'_>) -> Outcome,
) -> Outcome {
    call.local.accept(signals | call.local.signals().watched.get());
    let outcome = work(call);
    call.local.note_mask(call.local.signals().mask());
    outcome
}

pub fn wait(call: &mut Call<'_>) -> Outcome {
    let (set, target) = (call.read::<u64>(call.arguments[0])? & !RESERVED, call.arguments[1]);
    let mut info = Info::default();
    call.arguments[..2].copy_from_slice(&[input(&set), output(&mut info)]);
    let signal = accepting(call, set | !call.local.signals().mask(), |call| {
        loop {
            let signal = call.forward()?;
            if !call.read::<Info>(call.arguments[1])?.is_copy(call.local.pid.get()) {
                return Ok(signal);
            }
        }
    })?;
    info.present(call.local);
    call.write(target, info).and(Ok(signal))
}

/// A call that sleeps under another mask.
pub fn with_mask(call: &mut Call<'_>) -> Outcome {
    let index = match call.number {
        SYS_rt_sigsuspend => 0,
        SYS_ppoll => 3,
        SYS_pselect6 => 5,
        _ => 4,
    };
    // `pselect6` has no room for the mask and its size, so it takes a pointer to both.
    let address = match call.number {
        SYS_pselect6 => call.optional::<usize>(index)?.unwrap_or(0),
        _ => call.arguments[index],
    };
    if address == 0 {
        return call.forward();
    }
    let mask = call.read::<u64>(address)? & !RESERVED;
    let pair = [input(&mask), size_of_val(&mask)];
    call.arguments[index] = if call.number == SYS_pselect6 { input(&pair) } else { pair[0] };
    accepting(call, !mask, |call| call.forward())
}

/// The program's `signalfd` descriptors. Such a descriptor shows the signals of the process that
/// looks at it, so a thread that reads or polls one accepts its signals from then on.
pub struct SignalFiles {
    any: AtomicBool,
    /// A descriptor and its signals; none for a free place.
    files: [(AtomicI32, AtomicU64); 16],
}

impl SignalFiles {
    pub fn forget(&self, closed: RangeInclusive<u32>) {
        if self.any.load(Relaxed) {
            self.files
                .iter()
                .filter(|file| closed.contains(&(file.0.load(Relaxed) as u32)))
                .for_each(|file| file.1.store(0, Relaxed));
        }
    }

    fn signals_of(&self, is_used: impl Fn(i32) -> bool) -> u64 {
        let files =
            self.files.iter().map(|(fd, signals)| (fd.load(Relaxed), signals.load(Relaxed)));
        files
            .filter(|&(fd, signals)| signals != 0 && is_used(fd))
            .fold(0, |all, (_, signals)| all | signals)
    }
}

pub fn file(call: &mut Call<'_>) -> Outcome {
    let (signals, table) =
        (call.read::<u64>(call.arguments[1])? & !RESERVED, &gate_table().signal_files);
    call.arguments[1] = input(&signals);
    table.forget(call.int(0) as u32..=call.int(0) as u32);
    let take = |file: &&(AtomicI32, AtomicU64)| {
        file.1.compare_exchange(0, signals, Relaxed, Relaxed).is_ok()
    };
    let (fd, taken) = table.files.iter().find(take).ok_or(Errno(EMFILE))?;
    table.any.store(true, Relaxed);
    call.make()
        .inspect(|&new| fd.store(new as i32, Relaxed))
        .inspect_err(|_| taken.store(0, Relaxed))
}

impl Call<'_> {
    pub fn watch_signal_files(&self) {
        if !gate_table().signal_files.any.load(Relaxed) {
            return;
        }
        let [first, second, ..] = self.arguments;
        let signals = gate_table().signal_files.signals_of(|fd| match self.number {
            SYS_read | SYS_readv => self.int(0) == fd,
            SYS_epoll_ctl => self.int(2) == fd,
            SYS_poll | SYS_ppoll => (0..self.int(1) as usize)
                .any(|at| self.read(first + at * size_of::<pollfd>()) == Ok(fd)),
            SYS_select | SYS_pselect6 => {
                fd < self.int(0)
                    && self
                        .read::<u8>(second + fd as usize / 8)
                        .is_ok_and(|bits| bits >> (fd % 8) & 1 != 0)
            }
            _ => false,
        });
        if let Some(slot) = self.local.slot().filter(|_| signals != 0) {
            self.local.signals().watched.set(self.local.signals().watched.get() | signals);
            self.local.accept(slot.accepts.load(Relaxed) | signals);
        }
    }
}
