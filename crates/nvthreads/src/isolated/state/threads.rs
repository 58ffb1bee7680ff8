//! The table of threads, and orders that all of them carry out before their giver goes on.
//!
//! An order arrives by the doorbell, a signal that is never blocked.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};

use super::{Areas, Arrears, Local, world};
use crate::commit::{Debt, Key};
use crate::layout::{self, table};
use crate::os::signal::{Action, send_doorbell, set_action};
use crate::os::{Outcome, stop, sys};
use crate::settings::settings;
use crate::token::Locked;
use crate::wait::Notifier;

/// The most threads that a program can have at once.
pub const MOST_THREADS: usize = 1 << 15;

/// One thread.
#[repr(align(64))]
pub struct Slot {
    /// The id of its process; 0 for a free slot. The kernel writes it, the supervisor clears it.
    pub pid: AtomicI32,
    /// Whether it has ended as a thread. If its process ends otherwise, the program has.
    pub ended: AtomicBool,
    /// The signals that it would take now.
    pub accepts: AtomicU64,
    /// How many of its mutexes other threads have unlocked.
    pub unlocked_by_others: AtomicU32,
    pub debt: Debt,
    /// How many pages it owned when it incurred that.
    pub owned: AtomicU32,
    pub arrears: Arrears,
    /// The number of the last order that it carried out.
    obeyed: AtomicU32,
    /// Another thread waits in [`Threads::summon`] for it.
    summoned: AtomicBool,
}

#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Order {
    /// Stand still until the next order.
    Freeze,
    /// Nothing; a memory barrier in each thread.
    Pass,
    Call(i64, [usize; 6]),
    /// Give the kernel this action for this signal.
    Act(i32, Action),
    /// The thread of this process takes this name.
    Name(i32, [u8; 16]),
    /// Set this resource limit.
    Limit(usize, [u64; 2]),
    /// Acquire, depending on this region.
    Refresh(Key),
}

pub struct Threads {
    slots: [Slot; MOST_THREADS],
    /// Slots from this one on were never used.
    used: AtomicU32,
    /// The process of the thread that runs `main`.
    pub first: AtomicI32,
    order: Locked<Order>,
    orders: AtomicU32,
    /// The process that is giving an order, which it must not take for another's.
    giver: AtomicI32,
    progress: Notifier,
}

table!(pub fn threads() -> Threads = layout::THREADS);

impl Local {
    #[inline]
    pub fn slot(&self) -> Option<&'static Slot> {
        self.slot.get().map(|index| threads().slot(index))
    }
}

impl Threads {
    #[inline]
    pub fn slot(&self, index: u32) -> &Slot {
        &self.slots[index as usize]
    }

    /// The threads whose processes the supervisor has yet to reap.
    pub fn unreaped(&self) -> impl Iterator<Item = (i32, &Slot)> {
        let slots = self.slots[..self.used.load(Acquire) as usize].iter();
        slots.map(|slot| (slot.pid.load(Acquire), slot)).filter(|&(pid, _)| pid != 0)
    }

    pub fn live(&self) -> impl Iterator<Item = (i32, &Slot)> {
        self.unreaped().filter(|(_, slot)| !slot.ended.load(Acquire))
    }

    /// Whether the program has ever started a thread.
    pub fn has_had_company(&self) -> bool {
        self.used.load(Acquire) > 1
    }

    /// Prepares a free slot, which stays free until it has a process id.
    pub fn vacancy(&self, _world: &mut Areas, accepts: u64) -> Option<u32> {
        let index = self.slots.iter().position(|slot| slot.pid.load(Acquire) == 0)?;
        let slot = &self.slots[index];
        slot.ended.store(false, Relaxed);
        slot.accepts.store(accepts, Relaxed);
        slot.unlocked_by_others.store(0, Relaxed);
        slot.obeyed.store(self.orders.load(Relaxed), Relaxed);
        slot.summoned.store(false, Relaxed);
        slot.arrears.end();
        self.used.fetch_max(index as u32 + 1, Release);
        Some(index as u32)
    }

    /// From now on the thread takes neither orders nor signals.
    pub fn retire(&self, slot: &Slot) {
        slot.ended.store(true, Release);
        self.progress.notify();
    }

    /// Has every other thread carry out `order`.
    pub fn command(&self, _world: &mut Areas, local: &Local, order: Order) {
        self.giver.store(local.pid.get(), SeqCst);
        self.order.with(|current| *current = order);
        let number = self.orders.load(Relaxed).wrapping_add(1);
        local.slot().inspect(|slot| slot.obeyed.store(number, Relaxed));
        self.orders.store(number, Release);
        self.progress.notify();
        let behind = || self.live().filter(|(_, slot)| slot.obeyed.load(Acquire) != number);
        behind().for_each(|(pid, _)| send_doorbell(pid));
        self.progress.wait(|| behind().next().is_none());
        self.giver.store(0, SeqCst);
    }

    /// Sends the doorbell to each other thread whose slot is `chosen`, and waits for its answer.
    pub fn summon(&self, _world: &mut Areas, local: &Local, chosen: impl Fn(usize) -> bool) {
        let index = |slot| (sys::input(slot) - sys::input(&self.slots)) / size_of::<Slot>();
        for (pid, slot) in self.live().filter(|it| it.0 != local.pid.get() && chosen(index(it.1))) {
            slot.summoned.store(true, Release);
            send_doorbell(pid);
        }
        self.progress.wait(|| self.live().all(|(_, slot)| !slot.summoned.load(Acquire)));
    }

    /// Does `work` if this thread is summoned. Called from the doorbell's handler.
    pub fn answer(&self, slot: &Slot, work: impl FnOnce()) {
        if slot.summoned.load(Acquire) {
            work();
            slot.summoned.store(false, Release);
            self.progress.notify();
        }
    }

    /// Carries out the current order, if this thread has not. Called from the doorbell's handler.
    pub fn obey(&self, local: &Local, slot: &Slot, refresh: impl FnOnce(Key)) {
        let number = self.orders.load(Acquire);
        if slot.obeyed.load(Relaxed) == number || self.giver.load(Relaxed) == local.pid.get() {
            return;
        }
        let order = self.order.with(|order| *order);
        match order {
            Order::Call(number, arguments) => {
                // SAFETY: the thread that gave the order made the same change to its address space.
                if let Err(errno) = unsafe { sys::call(number, arguments) } {
                    stop(format_args!(
                        "a thread could not follow another's system call {number}: errno {}",
                        errno.0
                    ));
                }
            }
            // SAFETY: the action is the engine's own.
            Order::Act(number, action) => _ = unsafe { set_action(number, Some(&action)) },
            Order::Limit(resource, limit) => {
                // SAFETY: the kernel only reads the limit.
                let _ = unsafe { sys::call(libc::SYS_setrlimit, [resource, sys::input(&limit)]) };
            }
            Order::Refresh(key) => refresh(key),
            Order::Name(pid, name) if pid == local.pid.get() => {
                // SAFETY: the kernel reads at most the name's 16 bytes.
                let _ = unsafe {
                    sys::call(libc::SYS_prctl, [libc::PR_SET_NAME as usize, sys::input(&name)])
                };
            }
            Order::Freeze | Order::Pass | Order::Name(..) => {}
        }
        slot.obeyed.store(number, Release);
        self.progress.notify();
        if let Order::Freeze = order {
            self.progress.wait(|| self.orders.load(Acquire) != number);
        }
    }
}

/// The process behind a thread's id. The first thread goes by the supervisor's.
pub fn kernel_id(thread: i32) -> i32 {
    if thread == settings().pid { threads().first.load(Relaxed) } else { thread }
}

/// Whether `id` is the program's, or one of its threads', which the kernel takes for the same.
pub fn is_ours(id: i32) -> bool {
    id == settings().pid || threads().live().any(|(pid, _)| pid == id)
}

/// Whether the caller is the thread that runs `main`, and has no company.
pub fn is_first_and_only(local: &Local) -> bool {
    local.pid.get() == threads().first.load(Relaxed) && threads().live().nth(1).is_none()
}

/// The id by which the program knows the thread of a process.
pub fn program_id(pid: i32) -> i32 {
    if pid == threads().first.load(Relaxed) { settings().pid } else { pid }
}

/// Has every other thread carry out `order`. The caller must not hold the world.
pub fn order(local: &Local, order: Order) {
    local.critical(|| world().with(|world| threads().command(world, local, order)));
}

/// Makes a system call here and, if it succeeds, in every other thread.
///
/// # Safety
///
/// As for the call, which must have the same effect in each process.
pub unsafe fn everywhere(
    world: &mut Areas,
    local: &Local,
    number: i64,
    arguments: [usize; 6],
) -> Outcome {
    // SAFETY: the caller vouches for the call.
    let result = unsafe { sys::call(number, arguments) }?;
    threads().command(world, local, Order::Call(number, arguments));
    Ok(result)
}

/// Gives the kernel an action from [`Action::for_kernel`] in every thread.
pub fn set_action_everywhere(local: &Local, number: i32, action: Action) {
    // SAFETY: the action is the engine's own.
    unsafe { set_action(number, Some(&action)) };
    if local.slot.get().is_some() {
        order(local, Order::Act(number, action));
    }
}
