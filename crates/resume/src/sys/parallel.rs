//! Spreads work that the stopped job waits for over a few threads.

use std::sync::{LazyLock, mpsc};
use std::{iter, thread};

use parking_lot::Mutex;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

const MOST: usize = 8;
/// How many parts there are for each thread.
const PARTS: usize = 8;

pub static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, |count| count.get().min(MOST)));

/// The results of `work` for `items`, in their order. A thread is worth `least` items.
pub fn map<T: Sync, R: Send>(items: &[T], least: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let all = |part: &[T]| part.iter().map(&work).collect::<Vec<_>>();
    let threads = items.len().div_ceil(least).min(*THREADS);
    if threads <= 1 {
        return all(items);
    }
    // Each takes the next part when it is free, since one may start late or be interrupted.
    let parts = Mutex::new(items.chunks(items.len().div_ceil(PARTS * threads)).enumerate());
    let next = || parts.lock().next();
    let some = || Vec::from_iter(iter::from_fn(next).map(|(index, part)| (index, all(part))));
    let (here, (started, start)) = (sched_getcpu(), mpsc::channel::<()>());
    let mut done = thread::scope(|scope| {
        let help = |started| {
            thread::Builder::new().spawn_scoped(scope, move || {
                avoid(here);
                drop(started);
                some()
            })
        };
        // At its limit of threads, the tracer does the work itself.
        let helpers = Vec::from_iter(iter::repeat_n(started, threads - 1).flat_map(help));
        let _ = start.recv();
        let mut done = some();
        done.extend(helpers.into_iter().flat_map(|helper| helper.join().expect("no panic")));
        done
    });
    done.sort_unstable_by_key(|part| part.0);
    let mut results = Vec::with_capacity(items.len());
    done.into_iter().for_each(|part| results.extend(part.1));
    results
}

/// The kernel often starts a thread on its parent's processor, and moves it only milliseconds later.
fn avoid(processor: usize) {
    if let (Ok(mut allowed), true) = (sched_getaffinity(None), processor < CpuSet::MAX_CPU) {
        allowed.unset(processor);
        let _ = sched_setaffinity(None, &allowed);
    }
}

#[test]
fn results_keep_the_order_of_their_items() {
    for count in [0, 1, 3, 17, 1000] {
        let items = Vec::from_iter(0..count);
        assert_eq!(map(&items, 2, |item| item + 1), Vec::from_iter(1..=count));
    }
}
