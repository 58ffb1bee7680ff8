//! Spreads work that the stopped job waits for over a few threads.

use std::sync::LazyLock;
use std::thread;

const MOST: usize = 8;

pub static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, |count| count.get().min(MOST)));

/// The results of `work` for `items`, in their order. A thread is worth `least` items.
pub fn map<T: Sync, R: Send>(items: &[T], least: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let all = |part: &[T]| part.iter().map(&work).collect::<Vec<_>>();
    if items.len() <= least {
        return all(items);
    }
    let mut parts = items.chunks(items.len().div_ceil(*THREADS).max(least));
    let own = parts.next().expect("there are items");
    thread::scope(|scope| {
        let start = |part| (part, thread::Builder::new().spawn_scoped(scope, move || all(part)));
        let helpers: Vec<_> = parts.map(start).collect();
        let mut results = all(own);
        for (part, helper) in helpers {
            // At its limit of threads, the tracer does the work itself.
            results.extend(helper.map_or_else(|_| all(part), |one| one.join().expect("no panic")));
        }
        results
    })
}
