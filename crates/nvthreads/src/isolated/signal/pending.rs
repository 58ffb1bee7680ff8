//! Signals for the whole program that no thread has taken yet.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::isolated::state::{Local, threads};
use crate::os::signal::{Info, bit, send_doorbell};
use crate::token::Locked;

const FIRST_REALTIME: i32 = 32;

struct Queue {
    /// Each signal, and the process of the one thread that may take it, or 0.
    signals: [(Info, i32); 4096],
    length: usize,
}

pub struct Pending {
    queue: Locked<Queue>,
    /// The signals that are in the queue.
    set: AtomicU64,
}

impl Pending {
    pub fn set(&self) -> u64 {
        self.set.load(SeqCst)
    }

    /// Adds a signal for any thread, or for that of process `target`. Fails if too many wait.
    /// The caller follows up with [`Pending::route`].
    pub fn post(&self, info: Info, target: i32) -> bool {
        self.queue.with(|queue| {
            let merges = info.signal < FIRST_REALTIME && self.set() & bit(info.signal) != 0;
            if merges || queue.length == queue.signals.len() {
                return merges;
            }
            queue.signals[queue.length] = (info, target);
            queue.length += 1;
            self.set.fetch_or(bit(info.signal), SeqCst);
            true
        })
    }

    /// Sends the doorbell to a thread that accepts each signal. Like the kernel, it prefers the first.
    pub fn route(&self) {
        self.queue.with(|queue| {
            let mut last = 0;
            for &(info, target) in &queue.signals[..queue.length] {
                let taker = threads().live().find(|&(pid, slot)| {
                    slot.accepts.load(SeqCst) & bit(info.signal) != 0 && [0, pid].contains(&target)
                });
                if let Some((pid, _)) = taker.filter(|&(pid, _)| pid != last) {
                    send_doorbell(pid);
                    last = pid;
                }
            }
        });
    }

    pub fn discard(&self, signal: i32) {
        self.remove(|info, _| info.signal == signal);
    }

    /// Takes the first of each signal in `accepts`, and leaves the rest to other threads.
    pub fn reconsider(&self, local: &Local, mut accepts: u64) {
        if self.set() == 0 {
            return;
        }
        let me = local.pid.get();
        local.critical(|| {
            self.remove(|info, target| {
                let is_mine = accepts & bit(info.signal) != 0 && [0, me].contains(&target);
                if is_mine {
                    accepts &= !bit(info.signal);
                    info.queue_here(me);
                }
                is_mine
            });
            self.route();
        });
    }

    /// Offers each signal, in order, with its target, and removes those that are `taken`.
    fn remove(&self, mut taken: impl FnMut(Info, i32) -> bool) {
        self.queue.with(|queue| {
            let (mut kept, mut set) = (0, 0);
            for index in 0..queue.length {
                let (info, target) = queue.signals[index];
                if !taken(info, target) {
                    queue.signals[kept] = (info, target);
                    (kept, set) = (kept + 1, set | bit(info.signal));
                }
            }
            queue.length = kept;
            self.set.store(set, SeqCst);
        });
    }
}
