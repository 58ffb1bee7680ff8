//! Each thread's rights, and what becomes of them when it ends or forks.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU64};
use std::sync::{MutexGuard, OnceLock};

use crate::registry::{self, Registry};
use crate::segments::Segments;
use crate::{Backend, Rights, keys, pages};

static THREADS: Segments<Thread> = Segments::new();

thread_local! {
    // Neither has a destructor, so they work in signal handlers and while the thread ends.
    static CURRENT: Cell<Option<&'static Thread>> = const { Cell::new(None) };
    static FORKING: Cell<Option<&'static mut Forking>> = const { Cell::new(None) };
}

/// The locks that a thread has while it forks, so that the child finds no change half made.
type Forking = (keys::Paused, MutexGuard<'static, Registry>);

/// The record of one thread at a time. Only that thread changes it.
#[derive(Default)]
pub struct Thread {
    /// The kernel's id of the thread, or 0 while the record is free.
    id: AtomicI32,
    pub holder: keys::Holder,
    /// By domain, a [`Claim`].
    claims: Segments<AtomicU64>,
}

/// What one thread has asked of one domain.
#[derive(Clone, Copy)]
pub struct Claim {
    generation: u32,
    /// The rights that it has set.
    pub standing: Rights,
    /// How many guards it has for reading, and for writing.
    pub guards: [u16; 2],
}

impl Claim {
    pub const MOST_GUARDS: u16 = (1 << 15) - 1;

    #[inline]
    pub fn rights(self) -> Rights {
        match self.guards {
            [0, 0] => self.standing,
            [_, 0] => self.standing.max(Rights::Read),
            _ => Rights::Write,
        }
    }
}

pub fn all() -> impl Iterator<Item = &'static Thread> {
    THREADS.iter().map(|(_, thread)| thread)
}

/// The one at this place in [`all`].
pub fn at(index: usize) -> &'static Thread {
    THREADS.get(index).expect("the index is a thread's")
}

/// The calling thread, if it has ever asked for rights.
#[inline]
pub fn known() -> Option<&'static Thread> {
    CURRENT.get()
}

#[inline]
pub fn current() -> &'static Thread {
    known().unwrap_or_else(enrol)
}

pub fn kernel_id() -> i32 {
    // SAFETY: the call takes no memory.
    unsafe { libc::syscall(libc::SYS_gettid) as i32 }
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
    pub fn id(&self) -> i32 {
        self.id.load(Acquire)
    }

    #[inline]
    pub fn claim(&self, domain: usize) -> Claim {
        let generation = registry::slot(domain).generation();
        let word = self.claims.get(domain).map_or(0, |word| word.load(Relaxed));
        let word = if (word >> 32) as u32 == generation { word as u32 } else { 0 };
        let standing = [Rights::None, Rights::Read, Rights::Write][word as usize >> 30];
        let guards = [word, word >> 15].map(|count| count as u16 & Claim::MOST_GUARDS);
        Claim { generation, standing, guards }
    }

    #[inline]
    pub fn set_claim(&self, domain: usize, Claim { generation, standing, guards }: Claim) {
        let word = u64::from(generation) << 32
            | (standing as u64) << 30
            | u64::from(guards[1]) << 15
            | u64::from(guards[0]);
        self.claims.make(domain).store(word, Relaxed);
    }

    /// Gives up all rights, except in the key register.
    fn withdraw(&self, registry: &mut Registry) {
        for (domain, word) in self.claims.iter().filter(|(_, word)| word.load(Relaxed) != 0) {
            let (slot, rights) = (registry::slot(domain), self.claim(domain).rights());
            word.store(0, Relaxed);
            if slot.backend() == Backend::PageTables {
                pages::change(registry, slot, rights, Rights::None)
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
