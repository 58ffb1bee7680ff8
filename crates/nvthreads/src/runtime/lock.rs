//! Locks. They work in volatile memory as in a root, where they are free after a restart.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use super::child::end_in_panic;
use super::engine;
use super::writes::Written;
use crate::engine::{locking, unlocked};
use crate::isolated::sync::Wait;
use crate::isolated::sync::mutex::{self, Type};
use crate::isolated::sync::rwlock::{self, Want};

/// Gives a lock an address of its own, by which its token is found.
#[derive(Default)]
#[repr(transparent)]
pub(super) struct Anchor(UnsafeCell<u64>);

// SAFETY: the word is never used. The cell keeps two constants from being merged.
unsafe impl Sync for Anchor {}

impl Anchor {
    pub const fn new() -> Self {
        Self(UnsafeCell::new(0))
    }

    #[inline]
    #[track_caller]
    pub fn address(&self) -> usize {
        engine();
        self.0.get().addr()
    }
}

/// A section must end on the thread that began it, and must not be ended by a panic that began in it.
struct Section {
    was_panicking: bool,
    written: Written,
    _not_send: PhantomData<*const ()>,
}

// SAFETY: a shared reference to it gives nothing.
unsafe impl Sync for Section {}

impl Section {
    #[inline]
    fn begin() -> Self {
        Self {
            was_panicking: std::thread::panicking(),
            written: Written::default(),
            _not_send: PhantomData,
        }
    }

    #[inline]
    fn end(&mut self, unlock: impl FnOnce()) {
        if std::thread::panicking() && !self.was_panicking {
            end_in_panic();
        }
        self.written.end();
        unlock();
        unlocked();
    }
}

macro_rules! lock {
    ($(#[$doc:meta])* $name:ident: $($sync:tt)+) => {
        $(#[$doc])*
        ///
        /// There is no poisoning: a panic within a section ends the run, and the section is not kept.
        #[derive(Default)]
        #[repr(C)]
        pub struct $name<T: ?Sized> {
            anchor: Anchor,
            value: UnsafeCell<T>,
        }

        // SAFETY: the token lends the value as the lock of this name in `std` does.
        unsafe impl<T: ?Sized + $($sync)+> Sync for $name<T> {}

        impl<T> $name<T> {
            /// A lock in volatile memory.
            pub const fn new(value: T) -> Self {
                Self { anchor: Anchor::new(), value: UnsafeCell::new(value) }
            }

            /// The value.
            pub fn into_inner(self) -> T {
                self.value.into_inner()
            }
        }

        impl<T: ?Sized> $name<T> {
            /// The value, to which nobody else has access.
            pub fn get_mut(&mut self) -> &mut T {
                self.value.get_mut()
            }
        }

        impl<T: ?Sized> fmt::Debug for $name<T> {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

macro_rules! guard {
    ($(#[$doc:meta])* $name:ident of $lock:ident, |$address:ident| $unlock:expr $(, $mutable:ident)?) => {
        $(#[$doc])*
        #[must_use = "the section ends when the guard is dropped"]
        pub struct $name<'a, T: ?Sized> {
            lock: &'a $lock<T>,
            section: Section,
            /// Sharing the guard shares the value.
            _value: PhantomData<&'a T>,
        }

        impl<'a, T: ?Sized> $name<'a, T> {
            /// Given the result of a pthread-style attempt on `lock`.
            #[inline]
            fn new(lock: &'a $lock<T>, result: i32) -> Option<Self> {
                (result == 0).then(|| Self { lock, section: Section::begin(), _value: PhantomData })
            }
        }

        impl<T: ?Sized> Deref for $name<'_, T> {
            type Target = T;

            fn deref(&self) -> &T {
                // SAFETY: the token is held.
                unsafe { &*self.lock.value.get() }
            }
        }

        $(impl<T: ?Sized> $mutable for $name<'_, T> {
            fn deref_mut(&mut self) -> &mut T {
                // SAFETY: the token is held by this thread alone.
                let value = unsafe { &mut *self.lock.value.get() };
                self.section.written.begin(value);
                value
            }
        })?

        impl<T: ?Sized> Drop for $name<'_, T> {
            #[inline]
            fn drop(&mut self) {
                let $address = self.lock.anchor.address();
                self.section.end(|| _ = $unlock);
            }
        }

        impl<T: ?Sized + fmt::Debug> fmt::Debug for $name<'_, T> {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                (**self).fmt(out)
            }
        }
    };
}

lock! {
    /// Mutual exclusion. Dropping a thread's last guard commits all that the thread has stored.
    Mutex: Send
}

lock! {
    /// Many readers or one writer. Waiting writers go first, so a thread must not read twice.
    RwLock: Send + Sync
}

guard! {
    /// A section under a [`Mutex`].
    MutexGuard of Mutex, |address| mutex::unlock(address, CHECKED), DerefMut
}

guard! {
    /// A reading section under a [`RwLock`].
    RwLockReadGuard of RwLock, |address| rwlock::unlock(address)
}

guard! {
    /// A writing section under a [`RwLock`].
    RwLockWriteGuard of RwLock, |address| rwlock::unlock(address), DerefMut
}

pub(super) const CHECKED: Type = Type { recursive: false, checked: true, robust: false };
const DEADLOCK: &str = "the thread already holds this lock";

#[inline]
pub(super) fn take(address: usize, wait: Wait) -> i32 {
    locking(|| mutex::lock(address, CHECKED, &wait))
}

impl<T: ?Sized> Mutex<T> {
    /// Waits for the lock. Panics if this thread holds it.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard::new(self, take(self.anchor.address(), Wait::FOREVER)).expect(DEADLOCK)
    }

    /// Takes the lock if it is free.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        MutexGuard::new(self, take(self.anchor.address(), Wait::NEVER))
    }
}

impl<T: ?Sized> MutexGuard<'_, T> {
    /// Returns the address of the lock, which is about to be released for a while.
    pub(super) fn before_wait(guard: &mut Self) -> usize {
        guard.section.written.end();
        guard.lock.anchor.address()
    }
}

impl<T: ?Sized> RwLock<T> {
    /// Waits until it may read. Panics if this thread is the writer.
    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        RwLockReadGuard::new(self, self.take(Want::ReadYielding, Wait::FOREVER)).expect(DEADLOCK)
    }

    /// Waits until it may write. Panics if this thread is the writer.
    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        RwLockWriteGuard::new(self, self.take(Want::Write, Wait::FOREVER)).expect(DEADLOCK)
    }

    /// Reads if there is no writer.
    pub fn try_read(&self) -> Option<RwLockReadGuard<'_, T>> {
        RwLockReadGuard::new(self, self.take(Want::Read, Wait::NEVER))
    }

    /// Writes if the lock is free.
    pub fn try_write(&self) -> Option<RwLockWriteGuard<'_, T>> {
        RwLockWriteGuard::new(self, self.take(Want::Write, Wait::NEVER))
    }

    fn take(&self, want: Want, wait: Wait) -> i32 {
        let address = self.anchor.address();
        locking(|| rwlock::lock(address, want, &wait))
    }
}
