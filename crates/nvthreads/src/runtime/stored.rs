//! Types that can live in place in persistent memory.

#![allow(unsafe_code)]

use std::alloc::Layout;
use std::sync::atomic;

use pmo::derive::layout;

use super::lock::Anchor;
use super::{Condvar, Mutex, RwLock};

/// The ways in which a type may change. A struct has those of all its fields.
pub(super) const UNDER_OWN_LOCKS: u8 = 0;
const AS_ITS_AUTHOR_KNOWS: u8 = 1;
pub(super) const ATOMICALLY: u8 = 2;

/// A type that can be a root or a part of one: numbers, arrays, the locks of this crate, and
/// `#[repr(C)]` structs of those with `#[derive(Stored)]`. Atomic integers are `Stored` too, but a
/// root that has one needs [shared threads](crate::Threads::Shared).
///
/// References, `Box` and `Vec` would dangle after a restart, and `bool` and enums have invalid bit
/// patterns. None of them is `Stored`:
///
/// ```compile_fail,E0277
/// #[derive(nvthreads::Stored)]
/// #[repr(C)]
/// struct Queue { items: Vec<u64> }
/// ```
///
/// # Safety
///
/// Every bit pattern must be a valid value, and it must change only under this crate's locks.
///
/// A root that contains a type with an `unsafe impl` of its own lies in each isolated thread's copy of
/// memory. A reference into it must reach another thread only through this crate's threads and locks.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot live in persistent memory",
    note = "roots hold numbers, arrays, the locks of nvthreads, and structs with `#[derive(Stored)]`"
)]
pub unsafe trait Stored: Send + Sync + Sized + 'static {
    /// A fingerprint of the type. A root that was stored with another is refused.
    const LAYOUT: u64;

    #[doc(hidden)]
    const CHANGES: u8 = AS_ITS_AUTHOR_KNOWS;
}

macro_rules! numbers {
    ($($type:ty)*) => {$(
        // SAFETY: every bit pattern is a number.
        unsafe impl Stored for $type {
            const LAYOUT: u64 = layout(stringify!($type), &[]);
            const CHANGES: u8 = UNDER_OWN_LOCKS;
        }
    )*};
}

numbers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64);

macro_rules! atomics {
    ($($type:ident)*) => {$(
        // SAFETY: every bit pattern is a number, and isolated threads refuse a root that has one.
        unsafe impl Stored for atomic::$type {
            const LAYOUT: u64 = layout(stringify!($type), &[]);
            const CHANGES: u8 = ATOMICALLY;
        }
    )*};
}

atomics!(AtomicU8 AtomicU16 AtomicU32 AtomicU64 AtomicUsize);
atomics!(AtomicI8 AtomicI16 AtomicI32 AtomicI64 AtomicIsize);

// SAFETY: it has no bits.
unsafe impl Stored for () {
    const LAYOUT: u64 = layout("unit", &[]);
    const CHANGES: u8 = UNDER_OWN_LOCKS;
}

// SAFETY: it consists of its elements.
unsafe impl<T: Stored, const N: usize> Stored for [T; N] {
    const LAYOUT: u64 = layout("array", &[T::LAYOUT, N as u64]);
    const CHANGES: u8 = T::CHANGES;
}

// SAFETY: it is one unused word.
unsafe impl Stored for Condvar {
    const LAYOUT: u64 = layout("Condvar", &[]);
    const CHANGES: u8 = UNDER_OWN_LOCKS;
}

/// A root whose length is chosen at run time: `[T]`, `Mutex<[T]>` or `RwLock<[T]>`.
///
/// # Safety
///
/// As for [`Stored`], and the two functions must describe the type truly.
pub unsafe trait StoredSlice: Sync + 'static {
    /// As for [`Stored`].
    const LAYOUT: u64;

    #[doc(hidden)]
    const CHANGES: u8 = AS_ITS_AUTHOR_KNOWS;

    #[doc(hidden)]
    fn memory(length: usize) -> Option<Layout>;

    #[doc(hidden)]
    fn at(address: *mut u8, length: usize) -> *const Self;
}

// SAFETY: it consists of its elements.
unsafe impl<T: Stored> StoredSlice for [T] {
    const LAYOUT: u64 = layout("slice", &[T::LAYOUT]);
    const CHANGES: u8 = T::CHANGES;

    fn memory(length: usize) -> Option<Layout> {
        Layout::array::<T>(length).ok()
    }

    fn at(address: *mut u8, length: usize) -> *const Self {
        std::ptr::slice_from_raw_parts(address.cast(), length)
    }
}

macro_rules! locks {
    ($($lock:ident)*) => {$(
        // SAFETY: it is an unused word followed by the value.
        unsafe impl<T: Stored> Stored for $lock<T> {
            const LAYOUT: u64 = layout(stringify!($lock), &[T::LAYOUT]);
            const CHANGES: u8 = T::CHANGES;
        }

        // SAFETY: as above, laid out as in C.
        unsafe impl<T: Stored> StoredSlice for $lock<[T]> {
            const LAYOUT: u64 = layout(stringify!($lock), &[<[T] as StoredSlice>::LAYOUT]);
            const CHANGES: u8 = T::CHANGES;

            fn memory(length: usize) -> Option<Layout> {
                Some(Layout::new::<Anchor>().extend(<[T]>::memory(length)?).ok()?.0.pad_to_align())
            }

            fn at(address: *mut u8, length: usize) -> *const Self {
                <[T]>::at(address, length) as *const Self
            }
        }
    )*};
}

locks!(Mutex RwLock);
