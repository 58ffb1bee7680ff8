//! Types that can live in place in persistent memory.

#![allow(unsafe_code)]

use std::alloc::Layout;

use pmo::derive::layout;

use super::lock::Anchor;
use super::{Condvar, Mutex, RwLock};

/// A type that can be a root or a part of one: numbers, arrays, the locks of this crate, and
/// `#[repr(C)]` structs of those with `#[derive(Stored)]`.
///
/// References, `Box` and `Vec` would dangle after a restart, atomics do not work in a thread's
/// own copy of memory, and `bool` and enums have invalid bit patterns. None of them is `Stored`:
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
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot live in persistent memory",
    note = "roots hold numbers, arrays, the locks of nvthreads, and structs with `#[derive(Stored)]`"
)]
pub unsafe trait Stored: Send + Sync + Sized + 'static {
    /// A fingerprint of the type. A root that was stored with another is refused.
    const LAYOUT: u64;
}

macro_rules! numbers {
    ($($type:ty)*) => {$(
        // SAFETY: every bit pattern is a number.
        unsafe impl Stored for $type {
            const LAYOUT: u64 = layout(stringify!($type), &[]);
        }
    )*};
}

numbers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64);

// SAFETY: it has no bits.
unsafe impl Stored for () {
    const LAYOUT: u64 = layout("unit", &[]);
}

// SAFETY: it consists of its elements.
unsafe impl<T: Stored, const N: usize> Stored for [T; N] {
    const LAYOUT: u64 = layout("array", &[T::LAYOUT, N as u64]);
}

// SAFETY: it is one unused word.
unsafe impl Stored for Condvar {
    const LAYOUT: u64 = layout("Condvar", &[]);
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
    fn memory(length: usize) -> Option<Layout>;

    #[doc(hidden)]
    fn at(address: *mut u8, length: usize) -> *const Self;
}

// SAFETY: it consists of its elements.
unsafe impl<T: Stored> StoredSlice for [T] {
    const LAYOUT: u64 = layout("slice", &[T::LAYOUT]);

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
        }

        // SAFETY: as above, laid out as in C.
        unsafe impl<T: Stored> StoredSlice for $lock<[T]> {
            const LAYOUT: u64 = layout(stringify!($lock), &[<[T] as StoredSlice>::LAYOUT]);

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
