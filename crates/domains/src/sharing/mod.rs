//! Sharing a few keys among any number of domains. loom runs this code as it is.
//!
//! A domain has a key of its own, or none and inaccessible pages. A thread's register allows a key
//! only while the thread *holds* it, and only as far as its rights on the key's *owner* go. A key
//! passes to another domain once nobody holds it.
//!
//! | A domain's `admission` | The key's `owner` | Meaning |
//! |---|---|---|
//! | the key | the domain | Threads start to hold the key, without the lock. |
//! | 0 | the domain | An evictor is looking whether anyone holds it. Holders keep it. |
//! | 0 | nobody | Holders let go as soon as they look, and the evictor makes them look. |
//!
//! Each step down is a store, a fence and a look at the holders, against a holder's store, fence and
//! look at the same word: so at least one of the two sees the other.

#[cfg(all(loom, test))]
mod loom_tests;

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
#[cfg(not(all(loom, test)))]
pub use std::sync::atomic::{AtomicU32, fence};

#[cfg(all(loom, test))]
pub use loom::sync::atomic::{AtomicU32, fence};

use crate::Rights;

/// A CPU's keys. Key 0 is that of all other memory.
pub const KEYS: usize = 16;
/// The value of a key register that denies everything.
pub const DENIED: u32 = 0x5555_5555;

/// One thread's part.
#[derive(Default)]
pub struct Holder {
    /// A bit for each key that it holds.
    keys: AtomicU32,
    /// Changes whenever it settles, so that it notices a signal handler that did so meanwhile.
    settlings: std::sync::atomic::AtomicU32,
}

impl Holder {
    /// For a thread that no longer exists.
    pub fn forget(&self) {
        self.keys.store(0, Release);
    }

    pub(super) fn holds(&self, key: usize) -> bool {
        self.keys.load(Acquire) & 1 << key != 0
    }
}

/// The machine, as one thread sees it.
pub trait Caller {
    /// The calling thread's part.
    fn holder(&self) -> &Holder;
    /// Every thread's, always in the same order.
    fn holders(&self) -> impl Iterator<Item = &Holder>;
    fn rights(&self, domain: usize) -> Rights;
    fn admission(&self, domain: usize) -> &AtomicU32;
    /// Puts the bits for our keys into the register with which the thread will go on.
    fn load(&self, register: u32);
    /// Makes the domain's pages accessible by `key`, or with none, inaccessible.
    fn protect(&self, domain: usize, key: Option<usize>) -> io::Result<()>;
    /// A key that nobody in the process has, if one is left.
    fn allocate(&self) -> Option<usize>;
    /// Has the thread with this index settle soon, and says whether that is under way.
    fn ring(&self, thread: usize) -> bool;
    /// Lets others run, for the `round`th time in a row.
    fn pause(&self, round: u32);
}

#[derive(Default)]
pub struct Keys {
    lock: AtomicU32,
    /// By key, its domain plus one, or 0.
    owners: [AtomicU32; KEYS],
    advice: Advice,
}

/// What only guides the choice of a key, or changes under the lock.
#[derive(Default)]
struct Advice {
    /// A bit for each key that is ours.
    allocated: std::sync::atomic::AtomicU32,
    /// Counts the times that a domain got a key.
    clock: std::sync::atomic::AtomicU64,
    /// By key, the clock when it was last opened, and when its owner got it.
    times: [[std::sync::atomic::AtomicU64; 2]; KEYS],
}

/// The right to move keys. Signal handlers take it too, so its thread must have all signals blocked.
pub struct Locked<'a>(&'a Keys);

fn each(keys: u32) -> impl Iterator<Item = usize> {
    let rest = |keys: &u32| Some(keys & keys.wrapping_sub(1));
    let remaining = std::iter::successors(Some(keys), rest).take_while(|&keys| keys != 0);
    remaining.map(|keys| keys.trailing_zeros() as usize)
}

impl Keys {
    pub fn add(&self, key: usize) {
        self.advice.allocated.fetch_or(1 << key, Relaxed);
    }

    /// Makes the caller's register match its rights, and lets go of the keys that it cannot use.
    #[inline]
    pub fn settle(&self, caller: &impl Caller) {
        let holder = caller.holder();
        loop {
            let settling = holder.settlings.load(Relaxed).wrapping_add(1);
            holder.settlings.store(settling, Relaxed);
            std::sync::atomic::compiler_fence(SeqCst);
            let (mut register, mut useless) = (DENIED, 0);
            for key in each(holder.keys.load(Relaxed)) {
                let owner = self.owners[key].load(Acquire).checked_sub(1);
                match owner.map_or(Rights::None, |domain| caller.rights(domain as usize)) {
                    Rights::None => useless |= 1 << key,
                    Rights::Read => register ^= 0b11 << (2 * key),
                    Rights::Write => register ^= 0b01 << (2 * key),
                }
            }
            caller.load(register);
            if useless != 0 {
                holder.keys.fetch_and(!useless, Release);
            }
            // A handler that came before the load may have let go of a key that the load allowed.
            std::sync::atomic::compiler_fence(SeqCst);
            if holder.settlings.load(Relaxed) == settling {
                return;
            }
        }
    }

    /// Lets the caller use its rights on `domain`, if that has a key. It makes no system call.
    #[inline]
    pub fn join(&self, caller: &impl Caller, domain: usize) -> bool {
        let key = caller.admission(domain).load(Acquire);
        if key == 0 {
            return false;
        }
        caller.holder().keys.fetch_or(1 << key, Relaxed);
        fence(SeqCst);
        let admitted = caller.admission(domain).load(Acquire) == key;
        self.settle(caller);
        let (now, opened) = (self.advice.clock.load(Relaxed), &self.advice.times[key as usize][0]);
        if opened.load(Relaxed) != now {
            opened.store(now, Relaxed);
        }
        admitted
    }

    /// Whoever has the lock may be waiting for the caller, which cannot be rung now. So it settles.
    pub fn lock(&self, caller: &impl Caller) -> Locked<'_> {
        let mut round = 0;
        while self.lock.compare_exchange(0, 1, Acquire, Relaxed).is_err() {
            self.settle(caller);
            caller.pause(round);
            round = round.saturating_add(1);
        }
        Locked(self)
    }
}

impl Locked<'_> {
    /// Gives `domain` a key unless it has one, and joins.
    pub fn admit(&self, caller: &impl Caller, domain: usize) -> io::Result<()> {
        if caller.admission(domain).load(Relaxed) == 0 {
            let (key, advice) = (self.vacate(caller)?, &self.0.advice);
            self.0.owners[key].store(domain as u32 + 1, Release);
            // After a failure some of its pages may have the key, so it stays the owner.
            caller.protect(domain, Some(key))?;
            let now = advice.clock.fetch_add(1, Relaxed) + 1;
            advice.times[key][1].store(now, Relaxed);
            caller.admission(domain).store(key as u32, Release);
        }
        self.0.join(caller, domain);
        Ok(())
    }

    /// Takes its key from a domain that is ending. Threads that hold it let go when it is next needed.
    pub fn release(&self, caller: &impl Caller, domain: usize) -> io::Result<()> {
        caller.admission(domain).store(0, Relaxed);
        let owned = |&key: &usize| self.owner(key) == Some(domain);
        self.keys().filter(owned).try_for_each(|key| self.disown(caller, key))
    }

    fn keys(&self) -> impl Iterator<Item = usize> {
        each(self.0.advice.allocated.load(Relaxed))
    }

    fn owner(&self, key: usize) -> Option<usize> {
        (self.0.owners[key].load(Relaxed) as usize).checked_sub(1)
    }

    fn disown(&self, caller: &impl Caller, key: usize) -> io::Result<()> {
        self.owner(key).map_or(Ok(()), |domain| caller.protect(domain, None))?;
        self.0.owners[key].store(0, Relaxed);
        Ok(())
    }

    /// A key that no page has and no thread holds. One that is open in some thread is taken only if
    /// all are, since system calls on its domain will then fail.
    fn vacate(&self, caller: &impl Caller) -> io::Result<usize> {
        loop {
            let held = caller.holders().fold(0, |held, holder| held | holder.keys.load(Relaxed));
            let cost = |&key: &usize| {
                let (owned, times) = (self.owner(key).is_some(), &self.0.advice.times[key]);
                (owned, held & 1 << key != 0, times.each_ref().map(|time| time.load(Relaxed)))
            };
            let key = self.keys().min_by_key(cost).expect("the back end starts with keys");
            if let Some(domain) = self.owner(key) {
                if let Some(new) = caller.allocate() {
                    self.0.add(new);
                    return Ok(new);
                }
                let admission = caller.admission(domain);
                let before = admission.swap(0, Relaxed);
                fence(SeqCst);
                if held & 1 << key == 0 && caller.holders().any(|holder| holder.holds(key)) {
                    admission.store(before, Release);
                    caller.pause(0);
                    continue;
                }
                self.disown(caller, key)?;
            }
            self.recall(caller, key);
            return Ok(key);
        }
    }

    /// Returns once no thread's register allows `key`, which has no owner.
    fn recall(&self, caller: &impl Caller, key: usize) {
        fence(SeqCst);
        self.0.settle(caller);
        for (thread, holder) in caller.holders().enumerate() {
            let (mut rung, mut round) = (false, 0_u32);
            while holder.holds(key) {
                rung = rung || caller.ring(thread);
                caller.pause(round);
                round = round.saturating_add(1);
            }
        }
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.0.lock.store(0, Release);
    }
}
