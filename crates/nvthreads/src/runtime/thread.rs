//! Threads. Starting one, ending one and joining one are commit points for a thread that holds no lock.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::Result;

use super::{engine, writes};
use crate::isolated::sync::foreign;
use crate::os::native::Thread;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A thread that its handle or its scope joins, whichever comes first.
struct Joinable {
    thread: Mutex<Option<Thread>>,
    id: usize,
    has_unseen_panic: Arc<AtomicBool>,
}

impl Joinable {
    fn join(&self) {
        foreign::before_wait();
        let mut thread = lock(&self.thread);
        thread.take().into_iter().for_each(Thread::join);
        foreign::acquire(self.id);
    }
}

/// The right to wait for a thread's result.
pub struct JoinHandle<'scope, T> {
    thread: Arc<Joinable>,
    result: Arc<Mutex<Option<Result<T>>>>,
    _scope: PhantomData<&'scope ()>,
}

impl<T> JoinHandle<'_, T> {
    /// Waits for the thread. The error is what it panicked with, outside any section.
    pub fn join(self) -> Result<T> {
        self.thread.join();
        self.thread.has_unseen_panic.store(false, Relaxed);
        lock(&self.result).take().expect("a thread that has ended has left its result")
    }
}

/// # Safety
///
/// The thread must be joined before `'scope` ends.
unsafe fn start<'scope, T: Send + 'scope>(
    work: impl FnOnce() -> T + Send + 'scope,
) -> JoinHandle<'scope, T> {
    engine();
    writes::lend();
    let result = Arc::new(Mutex::new(None));
    let has_unseen_panic = Arc::new(AtomicBool::new(false));
    let (theirs, panicked) = (result.clone(), has_unseen_panic.clone());
    let run: Box<dyn FnOnce() + Send + 'scope> = Box::new(move || {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        panicked.store(outcome.is_err(), Relaxed);
        *lock(&theirs) = Some(outcome);
    });
    // SAFETY: only the lifetime changes, which the caller vouches for.
    let run = unsafe {
        std::mem::transmute::<Box<dyn FnOnce() + Send + 'scope>, Box<dyn FnOnce() + Send>>(run)
    };
    let thread = Thread::spawn(run).expect("a thread could be started");
    let thread =
        Arc::new(Joinable { id: thread.id(), thread: Mutex::new(Some(thread)), has_unseen_panic });
    JoinHandle { thread, result, _scope: PhantomData }
}

/// Starts a thread, which is detached if its handle is dropped.
pub fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<'static, T> {
    // SAFETY: `'static` never ends.
    unsafe { start(work) }
}

/// Starts threads that may borrow from outside the [`scope`].
pub struct Scope<'scope, 'env: 'scope> {
    threads: Mutex<Vec<Arc<Joinable>>>,
    _lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl<'scope> Scope<'scope, '_> {
    /// Starts a thread, which ends before the scope does.
    pub fn spawn<T: Send + 'scope>(
        &'scope self,
        work: impl FnOnce() -> T + Send + 'scope,
    ) -> JoinHandle<'scope, T> {
        // SAFETY: `scope` joins every thread in the list before it returns or unwinds.
        let handle = unsafe { start(work) };
        lock(&self.threads).push(handle.thread.clone());
        handle
    }
}

/// Runs `work`, and then joins the threads that it started. Panics if one of those did, unless
/// [`JoinHandle::join`] returned that panic.
pub fn scope<'env, T>(work: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T) -> T {
    let scope = Scope { threads: Mutex::default(), _lifetimes: PhantomData };
    let outcome = catch_unwind(AssertUnwindSafe(|| work(&scope)));
    // A thread may add others until it ends, and may join others.
    let (next, mut joined) = (|| lock(&scope.threads).pop(), Vec::new());
    while let Some(thread) = next() {
        thread.join();
        joined.push(thread);
    }
    let unseen_panic = joined.iter().any(|thread| thread.has_unseen_panic.load(Relaxed));
    let result = outcome.unwrap_or_else(|panic| resume_unwind(panic));
    assert!(!unseen_panic, "a scoped thread panicked");
    result
}
