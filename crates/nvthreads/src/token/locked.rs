//! Data in shared memory behind a token, and a mailbox built on it.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::Lock;
use crate::wait::{Notifier, Park};

/// A thread must be in a critical stretch while it holds one, or a signal handler could wait for it.
pub struct Locked<T> {
    lock: Lock,
    value: UnsafeCell<T>,
}

// SAFETY: the lock lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for Locked<T> {}

impl<T> Locked<T> {
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the lock is held.
        self.lock.with(|| work(unsafe { &mut *self.value.get() }))
    }

    /// The value, whether or not the lock is held.
    ///
    /// # Safety
    ///
    /// No thread may be left that could change it.
    pub unsafe fn abandoned(&self) -> &T {
        // SAFETY: the caller vouches for that.
        unsafe { &*self.value.get() }
    }
}

/// One question at a time from any thread, for one server to answer.
pub struct Mailbox<Q, A> {
    turn: Lock,
    asked: AtomicBool,
    question: UnsafeCell<MaybeUninit<Q>>,
    answer: UnsafeCell<MaybeUninit<A>>,
    changed: Notifier,
}

// SAFETY: the cells belong to the server while `asked` is set, and else to the holder of `turn`.
unsafe impl<Q: Send, A: Send> Sync for Mailbox<Q, A> {}

impl<Q: Copy, A: Copy> Mailbox<Q, A> {
    /// `alert` is for a server that does not sleep in [`Mailbox::await_question`].
    pub fn ask(&self, question: Q, alert: impl FnOnce()) -> A {
        self.turn.with(|| {
            // SAFETY: it is this thread's turn, and nothing is asked.
            unsafe { (*self.question.get()).write(question) };
            self.asked.store(true, Release);
            self.changed.notify();
            alert();
            self.changed.wait(|| !self.asked.load(Acquire));
            // SAFETY: the server wrote the answer before it cleared `asked`.
            unsafe { (*self.answer.get()).assume_init() }
        })
    }

    /// Says whether there is a question, when `park` gives up at the latest.
    pub fn await_question(&self, park: &impl Park) -> bool {
        self.changed.until(park, || self.asked.load(Acquire)).is_ok()
    }

    /// Answers the question, if there is one.
    pub fn serve(&self, serve: impl FnOnce(Q) -> A) {
        // SAFETY: the asker wrote the question before it set `asked`.
        let question =
            self.asked.load(Acquire).then(|| unsafe { (*self.question.get()).assume_init() });
        if let Some(answer) = question.map(serve) {
            // SAFETY: the asker waits until `asked` is clear.
            unsafe { (*self.answer.get()).write(answer) };
            self.asked.store(false, Release);
            self.changed.notify();
        }
    }
}
