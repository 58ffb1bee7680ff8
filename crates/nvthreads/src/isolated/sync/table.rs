//! Finds the token of an address, without a lock and without allocating.
//!
//! Tokens are never removed: many locks are freed without being destroyed, and the next lock at that
//! address simply takes the token over.

#![allow(unsafe_code)]

use std::ptr::with_exposed_provenance as pointer;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use crate::layout::TOKENS;
use crate::os::stop;

const BUCKETS: usize = 1 << 22;
const MOST_TOKENS: u32 = 1 << 31;

/// A kind of token.
///
/// # Safety
///
/// It must be valid as all zeros and change only through atomics, and `KIND` must be its own.
pub unsafe trait Token: Sync + 'static {
    const KIND: usize;
}

macro_rules! tokens {
    ($($kind:literal => $token:ty),*) => {
        // SAFETY: each consists of atomic integers, and the kinds differ.
        $(unsafe impl Token for $token { const KIND: usize = $kind; })*
    };
}

tokens!(
    1 => super::mutex::Mutex,
    2 => super::condvar::Condvar,
    3 => super::rwlock::RwLock,
    4 => super::semaphore::Semaphore,
    5 => super::barrier::Barrier,
    6 => super::once::Once,
    7 => crate::commit::Trail,
    8 => crate::commit::Pledge
);

#[repr(C, align(64))]
struct Node {
    key: AtomicUsize,
    next: AtomicU32,
    token: [AtomicUsize; 6],
}

#[repr(C)]
struct Table {
    buckets: [AtomicU32; BUCKETS],
    count: AtomicU32,
    /// Node 0 stands for none.
    nodes: [Node; MOST_TOKENS as usize],
}

#[inline(always)]
fn table() -> &'static Table {
    const { assert!(size_of::<Table>() <= TOKENS.end - TOKENS.start) };
    // SAFETY: the range is mapped for good, and the table consists of atomics.
    unsafe { &*pointer(TOKENS.start) }
}

#[inline(always)]
pub fn token<T: Token>(address: usize) -> &'static T {
    const { assert!(size_of::<T>() <= size_of::<[usize; 6]>() && align_of::<T>() <= 8) };
    let key = address | T::KIND << 56;
    // Neighbours get neighbouring buckets, so an array of locks touches few pages of them.
    let hash = (address >> 3) ^ ((key >> 25).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40);
    let bucket = &table().buckets[hash % BUCKETS];
    let node = find(bucket.load(Acquire), key).unwrap_or_else(|| insert(bucket, key));
    // SAFETY: the key says that these words are a `T`, which fits in them.
    unsafe { &*node.token.as_ptr().cast() }
}

#[inline(always)]
fn find(mut index: u32, key: usize) -> Option<&'static Node> {
    while index != 0 {
        let node = &table().nodes[index as usize];
        if node.key.load(Relaxed) == key {
            return Some(node);
        }
        index = node.next.load(Relaxed);
    }
    None
}

#[cold]
fn insert(bucket: &AtomicU32, key: usize) -> &'static Node {
    let index = table().count.fetch_add(1, Relaxed) + 1;
    let Some(node) = table().nodes.get(index as usize) else {
        stop(format_args!("the program has used locks at more than {MOST_TOKENS} addresses"));
    };
    node.key.store(key, Relaxed);
    loop {
        let head = bucket.load(Acquire);
        if let Some(rival) = find(head, key) {
            return rival;
        }
        node.next.store(head, Relaxed);
        if bucket.compare_exchange(head, index, Release, Relaxed).is_ok() {
            return node;
        }
    }
}
