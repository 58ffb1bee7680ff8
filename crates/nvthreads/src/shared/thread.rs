//! What the engine knows of each thread, and the door that they all pass.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};
use std::sync::{Mutex, MutexGuard};

use crate::heap::Cache;
use crate::token::{Door, Pass};

/// A thread's record. The next thread takes it over, with the free space that it holds.
#[derive(Default)]
#[repr(align(128))]
pub struct Thread {
    pass: Pass,
    /// The kernel's id of the thread, which glibc notes in a mutex; 0 once it has ended.
    id: AtomicI32,
    /// How many locks it has let go.
    sections: AtomicU64,
    /// The program asked for a checkpoint inside the current section.
    pub(super) wants_checkpoint: Cell<bool>,
    pub(super) cache: RefCell<Option<Box<Cache>>>,
    pub(super) allocator_calls: Cell<u64>,
}

// SAFETY: other threads use only the atomics.
unsafe impl Sync for Thread {}

// SAFETY: all zeros is an open door.
pub(super) static DOOR: Door = unsafe { std::mem::zeroed() };

/// Whether the engine runs in this process, which it does not in a forked child.
static IS_ON: AtomicBool = AtomicBool::new(false);
static ALL: Mutex<Vec<&'static Thread>> = Mutex::new(Vec::new());
/// The key whose destructor tells of a thread's end.
static KEY: AtomicU32 = AtomicU32::new(0);
static HAS_PASSED_COMMIT_POINT: AtomicBool = AtomicBool::new(false);

thread_local! {
    static OWN: Cell<Option<&'static Thread>> = const { Cell::new(None) };
}

fn all() -> MutexGuard<'static, Vec<&'static Thread>> {
    ALL.lock().expect("nothing panics with the list of threads")
}

pub(super) fn turn_on() -> std::io::Result<()> {
    extern "C" fn end_thread(_: *mut c_void) {
        OWN.take().inspect(|thread| thread.id.store(0, Release));
        note_commit_point();
    }
    extern "C" fn detach_child() {
        IS_ON.store(false, Relaxed);
    }
    let mut key = 0;
    // SAFETY: both functions may run at any time.
    let failure = unsafe {
        libc::pthread_key_create(&mut key, Some(end_thread)).max(libc::pthread_atfork(
            None,
            None,
            Some(detach_child),
        ))
    };
    KEY.store(key, Relaxed);
    IS_ON.store(failure == 0, Release);
    if failure == 0 { Ok(()) } else { Err(std::io::Error::from_raw_os_error(failure)) }
}

/// The calling thread, if this engine runs it.
#[inline(always)]
pub fn current() -> Option<&'static Thread> {
    IS_ON.load(Relaxed).then(|| OWN.get().unwrap_or_else(enrol))
}

#[cold]
fn enrol() -> &'static Thread {
    let mut all = all();
    let free = all.iter().copied().find(|it| it.id.load(Acquire) == 0 && it.pass.is_out());
    let thread = free.unwrap_or_else(|| {
        let new = &*Box::leak(Box::<Thread>::default());
        all.push(new);
        new
    });
    thread.id.store(nix::unistd::gettid().as_raw(), Relaxed);
    OWN.set(Some(thread));
    // SAFETY: the value only has to be other than null.
    unsafe { libc::pthread_setspecific(KEY.load(Relaxed), std::ptr::from_ref(thread).cast()) };
    thread
}

/// A thread has synchronized in another way than by a lock, so the next commit is worth its cost.
#[inline]
pub fn note_commit_point() {
    if IS_ON.load(Relaxed) && !HAS_PASSED_COMMIT_POINT.load(Relaxed) {
        HAS_PASSED_COMMIT_POINT.store(true, Relaxed);
    }
}

pub(super) fn take_commit_point() -> bool {
    HAS_PASSED_COMMIT_POINT.swap(false, Relaxed)
}

/// How many locks all threads have let go.
pub(super) fn sections() -> u64 {
    all().iter().map(|thread| thread.sections.load(Relaxed)).sum()
}

/// With the door closed: whether no thread is inside.
pub(super) fn are_all_out() -> bool {
    all().iter().all(|thread| thread.pass.is_out())
}

impl Thread {
    /// Call before taking a lock. It waits while a commit copies, unless the thread holds another.
    #[inline(always)]
    pub fn enter(&self) {
        DOOR.enter(&self.pass);
    }

    /// Call if the lock was not had after all.
    #[inline(always)]
    pub fn turn_back(&self) {
        self.pass.leave();
    }

    /// Call after letting a lock go. One that was taken before the engine started does not count.
    #[inline(always)]
    pub fn leave(&self) {
        if self.holds_locks() {
            self.sections.store(self.sections.load(Relaxed) + 1, Relaxed);
            self.pass.leave();
        }
    }

    /// Like [`Thread::leave`], for a mutex that the thread `owner` had locked.
    #[inline(always)]
    pub fn leave_for(&self, owner: i32) {
        if owner == self.id.load(Relaxed) { self.leave() } else { release_from(owner) }
    }

    /// The thread has got a robust mutex whose owner had ended, and so takes over its section.
    pub fn inherit(&self) {
        release_from(0);
    }

    /// Runs `work`, during which no commit copies.
    #[inline(always)]
    pub fn inside<R>(&self, work: impl FnOnce() -> R) -> R {
        self.enter();
        let result = work();
        self.turn_back();
        result
    }

    #[inline(always)]
    pub fn holds_locks(&self) -> bool {
        self.pass.is_inside()
    }
}

/// Takes one lock off the count of the thread `id`, or else of one that has ended with a lock held.
#[cold]
fn release_from(id: i32) {
    let all = all();
    let holder = |id| all.iter().find(|it| it.id.load(Acquire) == id && !it.pass.is_out());
    holder(id).or_else(|| holder(0)).inspect(|thread| thread.pass.leave_for());
    note_commit_point();
}
