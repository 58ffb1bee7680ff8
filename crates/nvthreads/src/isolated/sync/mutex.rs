//! Mutexes of every type. Results are those of the pthread functions.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU16, AtomicU32, AtomicUsize};
use std::time::Duration;

use libc::{EAGAIN, EBUSY, EDEADLK, EINVAL, ENOTRECOVERABLE, EOWNERDEAD, EPERM};

use super::{Wait, table};
use crate::commit::{NO_NOTE, NONE, Pledge, Trail};
use crate::isolated::state::{Local, current, ring, threads};
use crate::os::sys;
use crate::token::Lock;
use crate::wait::Park;
use crate::wait::futex::{self, Deadline};

/// The health of a robust mutex.
const SOUND: u16 = 0;
const OWNER_DIED: u16 = 1;
const IN_REPAIR: u16 = 2;
const BEYOND_REPAIR: u16 = 3;

/// For how long a thread gives way to a debtor.
const LONGEST_TURN: Duration = Duration::from_millis(20);

const SEVERAL: i32 = -1;

#[derive(Clone, Copy, Default)]
pub struct Type {
    pub recursive: bool,
    pub checked: bool,
    pub robust: bool,
}

/// But for the lock, the fields belong to the holder.
pub struct Mutex {
    lock: Lock,
    /// How many more times than once it is held.
    depth: AtomicU32,
    /// The holder's thread pointer, or 0.
    owner: AtomicUsize,
    /// The last holder's slot, and its process, since the slot may be another thread's by now. The
    /// process is 0 if there was none, and `SEVERAL` if another thread has unlocked for it.
    slot: AtomicU32,
    pid: AtomicI32,
    health: AtomicU16,
    /// Counts its lazy unlocks.
    turns: AtomicU16,
    pledge: Pledge,
    trail: Trail,
    /// The address of the next robust mutex that the holder has.
    next_robust: AtomicUsize,
}

/// The address of the robust mutex that a thread took last, or 0.
#[derive(Default)]
pub struct Robust(Cell<usize>);

#[inline(always)]
fn token(address: usize) -> &'static Mutex {
    table::token(address)
}

#[inline]
pub fn lock(address: usize, kind: Type, wait: &Wait) -> i32 {
    let (mutex, me) = (token(address), sys::thread_pointer());
    if (kind.recursive || kind.checked) && mutex.owner.load(Relaxed) == me {
        return match kind.recursive {
            true => mutex
                .depth
                .fetch_update(Relaxed, Relaxed, |n| n.checked_add(1))
                .map_or(EAGAIN, |_| 0),
            false if wait.is_impatient() => EBUSY,
            false => EDEADLK,
        };
    }
    if let Err(why) = mutex.lock.acquire(wait) {
        return why.errno();
    }
    if mutex.pledge.note() != NO_NOTE && wait.is_endless() && !kind.robust {
        current().inspect(|local| mutex.give_way(local));
    }
    if kind.robust && mutex.health.load(Relaxed) == BEYOND_REPAIR {
        mutex.lock.release();
        return ENOTRECOVERABLE;
    }
    mutex.owner.store(me, Relaxed);
    let Some(local) = current() else { return 0 };
    let last = mutex.pid.load(Relaxed);
    mutex.slot.store(local.slot.get().unwrap_or_default(), Relaxed);
    mutex.pid.store(local.pid.get(), Relaxed);
    let is_handed_over = last != local.pid.get() && last != 0;
    if local.has_debt() && !is_handed_over {
        local.count_lock();
    } else {
        mutex.acquire(local, is_handed_over);
    }
    if kind.robust { mutex.take_robust(local, address) } else { 0 }
}

/// `None` if the token is not held. The caller settles.
#[inline]
pub fn unlock(address: usize, kind: Type) -> Option<i32> {
    let mutex = token(address);
    let owner = mutex.owner.load(Relaxed);
    let mine = owner == sys::thread_pointer();
    if owner == 0 {
        return None;
    } else if !mine && (kind.recursive || kind.checked || kind.robust) {
        return Some(EPERM);
    } else if kind.recursive && mutex.depth.load(Relaxed) > 0 {
        mutex.depth.fetch_sub(1, Relaxed);
        return Some(0);
    }
    let Some(local) = current() else {
        mutex.let_go();
        return Some(0);
    };
    if kind.robust {
        mutex.drop_robust(local, address);
    }
    if mine && local.unlocks_lazily(&mutex.pledge) {
        mutex.turns.store(mutex.turns.load(Relaxed).wrapping_add(1), Relaxed);
        mutex.let_go();
    } else {
        mutex.release(local, mine);
    }
    Some(0)
}

/// How many times the caller holds it.
pub fn depth(address: usize) -> usize {
    token(address).depth.load(Relaxed) as usize + 1
}

pub fn is_held(address: usize) -> bool {
    token(address).owner.load(Relaxed) != 0
}

/// Makes the token that of a new mutex.
pub fn reset(address: usize) {
    let mutex = token(address);
    mutex.depth.store(0, Relaxed);
    if unlock(address, Type::default()).is_none() && current().is_none() {
        // A thread of a forked child's parent may have been just taking or leaving it.
        mutex.lock.release();
    }
    if let (OWNER_DIED, Some(local)) = (mutex.health.swap(SOUND, Relaxed), current()) {
        mutex.inherit(local);
    }
}

pub fn make_consistent(address: usize) -> i32 {
    token(address).health.compare_exchange(IN_REPAIR, SOUND, Relaxed, Relaxed).map_or(EINVAL, |_| 0)
}

/// Passes on the robust mutexes of a thread that ends, and says whether it left work half done under
/// them. Its region then stays unfinished, to be kept together with that of the thread that repairs it.
pub fn bequeath(local: &Local) -> bool {
    let mut address = local.holdings().robust.0.take();
    let half_done = address != 0
        && (local.holdings().region.borrow().is_open() || local.tracker().has_changes());
    while address != 0 {
        let mutex = token(address);
        address = mutex.next_robust.load(Relaxed);
        mutex.trail.set(if half_done { local.show() } else { local.finish_alone() });
        // A note of its own would be added to the trail, which must name that very region.
        mutex.pledge.redeem(mutex.pledge.note(), NONE, &ring(), &mutex.trail);
        mutex.health.store(OWNER_DIED, Relaxed);
        mutex.depth.store(0, Relaxed);
        mutex.let_go();
    }
    half_done
}

impl Mutex {
    #[inline]
    fn let_go(&self) {
        self.owner.store(0, Relaxed);
        self.lock.release();
    }

    /// With the token just taken: leaves it to its debtor for a while, if that comes back for it sooner
    /// than it could pay. Two threads then take turns, each of which is worth its publication.
    #[inline]
    fn give_way(&self, local: &Local) {
        let note = self.pledge.note();
        let Some(payment) = local.dear_payment(note) else { return };
        let (mut turns, turn) =
            (self.turns.load(Relaxed), Deadline::after(LONGEST_TURN.min(40 * payment)));
        self.lock.release();
        loop {
            futex::nap(&AtomicU32::new(0), 0, payment.min(LONGEST_TURN / 40));
            let is_in_use = std::mem::replace(&mut turns, self.turns.load(Relaxed)) != turns;
            if !is_in_use || turn.remaining().is_zero() {
                break;
            }
        }
        let _ = self.lock.acquire(&Wait::FOREVER);
    }

    #[inline(never)]
    fn acquire(&self, local: &Local, is_handed_over: bool) {
        if is_handed_over {
            local.note_handover();
        }
        local.redeem(&self.pledge, &self.trail);
        local.locked(self.trail.get());
    }

    #[inline(never)]
    fn release(&self, local: &Local, is_holder: bool) {
        local.latching(|| {
            if is_holder {
                self.trail.set(local.release());
            } else {
                // A plain mutex used as a semaphore: it no longer keeps its locker in a section.
                let slot = threads().slot(self.slot.load(Relaxed));
                if slot.pid.load(Relaxed) == self.pid.swap(SEVERAL, Relaxed) {
                    slot.unlocked_by_others.fetch_add(1, Relaxed);
                }
                local.release_to(&self.trail);
            }
            self.let_go();
        });
    }

    fn take_robust(&self, local: &Local, address: usize) -> i32 {
        self.next_robust.store(local.holdings().robust.0.replace(address), Relaxed);
        if self.health.compare_exchange(OWNER_DIED, IN_REPAIR, Relaxed, Relaxed).is_err() {
            return 0;
        }
        self.inherit(local);
        EOWNERDEAD
    }

    fn inherit(&self, local: &Local) {
        let orphan = self.trail.get();
        if !ring().is_kept(orphan) {
            local.critical(|| local.holdings().region.borrow_mut().inherit(&ring(), orphan));
        }
    }

    fn drop_robust(&self, local: &Local, address: usize) {
        let _ = self.health.compare_exchange(IN_REPAIR, BEYOND_REPAIR, Relaxed, Relaxed);
        let (first, next) = (&local.holdings().robust.0, self.next_robust.load(Relaxed));
        if first.get() == address {
            return first.set(next);
        }
        let mut before = first.get();
        while before != 0 {
            let link = &token(before).next_robust;
            before = link.compare_exchange(address, next, Relaxed, Relaxed).err().unwrap_or(0);
        }
    }
}
