//! A futex for loom. It never wakes a sleeper unasked, so a lost wake-up shows as a deadlock.

use loom::sync::{Condvar, Mutex};

use super::{AtomicU32, Relaxed};

#[derive(Default)]
struct Queue {
    tickets: u64,
    /// The address of the word, and the sleeper's ticket.
    sleepers: Vec<(usize, u64)>,
}

loom::lazy_static! {
    static ref FUTEX: (Mutex<Queue>, Condvar) = Default::default();
}

/// Against each other, the two have the effect of full fences.
pub fn light_fence() {
    super::fence(super::SeqCst);
}

pub use light_fence as heavy_fence;

pub fn sleep(word: &AtomicU32, expected: u32) {
    let mut queue = FUTEX.0.lock().unwrap();
    if word.load(Relaxed) != expected {
        return;
    }
    queue.tickets += 1;
    let me = (std::ptr::from_ref(word).addr(), queue.tickets);
    queue.sleepers.push(me);
    while queue.sleepers.contains(&me) {
        queue = FUTEX.1.wait(queue).unwrap();
    }
}

pub fn wake(word: &AtomicU32, count: u32) {
    wake_after(|| {}, word, count);
}

pub fn add_and_wake(word: &AtomicU32, count: u32) {
    wake_after(|| _ = word.fetch_add(1, Relaxed), word, count);
}

fn wake_after(change: impl FnOnce(), word: &AtomicU32, mut count: u32) {
    let mut queue = FUTEX.0.lock().unwrap();
    change();
    queue.sleepers.retain(|&(address, _)| {
        let woken = count > 0 && address == std::ptr::from_ref(word).addr();
        count -= u32::from(woken);
        !woken
    });
    drop(queue);
    FUTEX.1.notify_all();
}
