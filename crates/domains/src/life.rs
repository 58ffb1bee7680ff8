//! What becomes of a thread's rights when it ends or forks.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{MutexGuard, OnceLock};

use crate::registry::{self, Registry};
use crate::thread::{CURRENT, THREADS, Thread, all, kernel_id, known};
use crate::{Backend, Rights, keys};

thread_local! {
    // It has no destructor, so it works while the thread ends.
    static FORKING: Cell<Option<&'static mut Forking>> = const { Cell::new(None) };
}

/// The locks that a thread has while it forks, so that the child finds no change half made.
type Forking = (keys::Paused, MutexGuard<'static, Registry>);

#[inline]
pub fn current() -> &'static Thread {
    known().unwrap_or_else(enrol)
}

/// Prepares for threads that end and fork, and returns the key whose destructor sees them end.
/// Unlike one of Rust's, that runs again if a later destructor opens a domain, and not at `exit`.
pub fn watch() -> Option<libc::pthread_key_t> {
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    *KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: the handlers may run in any thread at any fork or end.
        let watching = unsafe {
            libc::pthread_key_create(&mut key, Some(on_end)) == 0
                && libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_child)) == 0
        };
        watching.then_some(key)
    })
}

#[cold]
fn enrol() -> &'static Thread {
    let (id, _registry) = (kernel_id(), registry::lock());
    let free = all().find(|thread| thread.id.load(Acquire) == 0);
    let thread = free.unwrap_or_else(|| THREADS.make(all().count()));
    thread.id.store(id, Release);
    CURRENT.set(Some(thread));
    let key = watch().expect("no domain is made unless threads are watched");
    // SAFETY: the key exists, and its value only has to be other than null.
    unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
    thread
}

impl Thread {
    /// Gives up all rights, except in the key register.
    fn withdraw(&self, registry: &mut Registry) {
        for (domain, word) in self.requests.iter().filter(|(_, word)| word.load(Relaxed) != 0) {
            let (slot, rights) = (registry::slot(domain), self.request(domain).rights());
            word.store(0, Relaxed);
            if slot.backend() == Backend::PageTables {
                registry
                    .change(domain, rights, Rights::None)
                    .unwrap_or_else(|cause| crate::violation::stuck_open(domain, &cause));
            }
        }
    }
}

extern "C" fn on_end(_: *mut c_void) {
    let Some(thread) = known() else { return };
    thread.withdraw(&mut registry::lock());
    keys::refresh();
    CURRENT.set(None);
    thread.id.store(0, Release);
}

extern "C" fn before_fork() {
    let registry = registry::lock();
    FORKING.set(Some(Box::leak(Box::new((keys::pause(), registry)))));
}

fn end_fork(then: impl FnOnce(&mut Registry)) {
    // SAFETY: `before_fork` leaked this box, and nothing else has it.
    if let Some(mut locks) = FORKING.take().map(|locks| unsafe { Box::from_raw(locks) }) {
        then(&mut locks.1);
    }
}

extern "C" fn after_fork() {
    end_fork(|_| {});
}

/// The other threads are gone, and their rights with them.
extern "C" fn in_child() {
    end_fork(|registry| {
        for thread in all().filter(|thread| thread.id() != 0) {
            if known().is_some_and(|own| std::ptr::eq(own, thread)) {
                thread.id.store(kernel_id(), Release);
            } else {
                thread.withdraw(registry);
                thread.holder.forget();
                thread.id.store(0, Release);
            }
        }
    });
}
