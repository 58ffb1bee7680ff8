//! Each thread's rights.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicI32, AtomicU64};

use crate::segments::Segments;
use crate::{Rights, registry, sharing};

pub static THREADS: Segments<Thread> = Segments::new();

thread_local! {
    // It has no destructor, so it works in signal handlers and while the thread ends.
    pub static CURRENT: Cell<Option<&'static Thread>> = const { Cell::new(None) };
}

/// The record of one thread at a time. Only that thread changes it.
#[derive(Default)]
pub struct Thread {
    /// The kernel's id of the thread, or 0 while the record is free.
    pub id: AtomicI32,
    pub holder: sharing::Holder,
    /// By domain, a [`Request`].
    pub requests: Segments<AtomicU64>,
}

/// What one thread has asked of one domain.
#[derive(Clone, Copy)]
pub struct Request {
    generation: u32,
    /// The rights that it has set.
    pub standing: Rights,
    /// How many guards it has for reading, and for writing.
    pub guards: [u16; 2],
}

impl Request {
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

pub fn kernel_id() -> i32 {
    // SAFETY: the call takes no memory.
    unsafe { libc::syscall(libc::SYS_gettid) as i32 }
}

impl Thread {
    pub fn id(&self) -> i32 {
        self.id.load(Acquire)
    }

    #[inline]
    pub fn request(&self, domain: usize) -> Request {
        let generation = registry::slot(domain).generation();
        let word = self.requests.get(domain).map_or(0, |word| word.load(Relaxed));
        let word = if (word >> 32) as u32 == generation { word as u32 } else { 0 };
        let standing = [Rights::None, Rights::Read, Rights::Write][word as usize >> 30];
        let guards = [word, word >> 15].map(|count| count as u16 & Request::MOST_GUARDS);
        Request { generation, standing, guards }
    }

    #[inline]
    pub fn set_request(&self, domain: usize, Request { generation, standing, guards }: Request) {
        let word = u64::from(generation) << 32
            | (standing as u64) << 30
            | u64::from(guards[1]) << 15
            | u64::from(guards[0]);
        self.requests.make(domain).store(word, Relaxed);
    }
}
