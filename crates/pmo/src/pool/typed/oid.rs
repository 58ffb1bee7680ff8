//! Typed ObjectIDs: one that refers to an object, and one that owns it.

use std::fmt;
use std::marker::PhantomData;

use super::form::Form;
use super::migrate::Target;
use super::{Persistent, Reader, Transaction};
use crate::Result;
use crate::pool::memory::Reuse;

/// An ObjectID in a variable.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub oid: u64,
    /// When it was made or read from a pool. If its place was reused since, it is stale.
    pub seen: u64,
}

impl From<u64> for Link {
    #[inline]
    fn from(oid: u64) -> Self {
        Self { oid, seen: Reuse::now() }
    }
}

/// Objects that are still to be freed. It is a list, so that a long chain cannot overflow the stack.
#[derive(Default)]
pub struct Owned(pub(super) Vec<(Link, Free)>);

/// Frees one object, and lists what it owned.
pub(super) type Free = fn(&mut Transaction<'_>, Link, &mut Owned) -> Result<()>;

/// Makes `$name`, whose first field is a [`Link`], a value that is copied, compared and stored.
macro_rules! handle {
    ($name:ident, [$($bounds:tt)*], [$($parameters:tt)*], $free:expr, $form:expr) => {
        impl<$($bounds)*> $crate::Persistent for $name<$($parameters)*> {
            const SIZE: usize = 8;
            // What it points to has a fingerprint of its own, so types may be recursive.
            const LAYOUT: u64 = $crate::derive::layout(stringify!($name), &[]);

            fn store(&self, bytes: &mut [u8]) {
                self.0.oid.store(bytes);
            }

            fn load(bytes: &[u8]) -> Option<Self> {
                u64::load(bytes).map(|oid| Self(oid.into(), std::marker::PhantomData))
            }

            fn owned(&self, owned: &mut $crate::Owned) {
                let free: Option<$crate::pool::typed::oid::Free> = $free;
                owned.0.extend(free.map(|free| (self.0, free)));
            }

            fn fields(at: usize, fields: &mut $crate::pool::Fields) {
                fields.oid(at);
            }

            fn form() -> $crate::derive::Form {
                $form
            }
        }

        impl<$($bounds)*> From<$name<$($parameters)*>> for u64 {
            /// The ObjectID.
            fn from(handle: $name<$($parameters)*>) -> Self {
                handle.0.oid
            }
        }

        impl<$($bounds)*> Clone for $name<$($parameters)*> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<$($bounds)*> Copy for $name<$($parameters)*> {}

        impl<$($bounds)*> PartialEq for $name<$($parameters)*> {
            fn eq(&self, other: &Self) -> bool {
                self.0.oid == other.0.oid
            }
        }

        impl<$($bounds)*> Eq for $name<$($parameters)*> {}

        impl<$($bounds)*> std::hash::Hash for $name<$($parameters)*> {
            fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
                self.0.oid.hash(hasher);
            }
        }

        impl<$($bounds)*> std::fmt::Debug for $name<$($parameters)*> {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(out, "{}({:#x})", stringify!($name), self.0.oid)
            }
        }
    };
}
pub(super) use handle;

/// Refers to a `T` in any pool, in any process. Freeing what holds it leaves the `T` alone.
pub struct Oid<T>(pub(super) Link, PhantomData<fn() -> T>);
handle!(Oid, [T], [T], None, Form::Link(Self::LAYOUT, None));

impl<T> Oid<T> {
    /// The ObjectID with these bits. Each use checks that it names a live `T`.
    pub fn from_bits(bits: u64) -> Self {
        Self(bits.into(), PhantomData)
    }

    /// The pool's id in the upper half and the offset in the lower, as in C.
    pub fn to_bits(self) -> u64 {
        self.0.oid
    }
}

impl<T> fmt::Display for Oid<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:#x}", self.0.oid)
    }
}

/// Owns a `T` in a pool: freeing what holds the box frees the `T` too.
pub struct PBox<T>(Link, PhantomData<fn() -> T>);
handle!(PBox, [T: Persistent], [T], Some(Self::free), Form::Link(Self::LAYOUT, Some(Target::one::<T>)));

impl<T: Persistent> PBox<T> {
    /// Stores `value` in a new object.
    pub fn new(tx: &mut Transaction<'_>, value: &T) -> Result<Self> {
        tx.alloc(value).map(Self::from)
    }

    /// A reference to the value.
    pub fn oid(self) -> Oid<T> {
        Oid(self.0, PhantomData)
    }

    /// A copy of the value.
    pub fn get(self, reader: &Reader<'_>) -> Result<T> {
        reader.get(self.oid())
    }

    /// Overwrites the value.
    pub fn set(self, tx: &mut Transaction<'_>, value: &T) -> Result<()> {
        tx.set(self.oid(), value)
    }

    fn free(tx: &mut Transaction<'_>, oid: Link, owned: &mut Owned) -> Result<()> {
        let object = tx.linked::<T>(oid, T::LAYOUT)?;
        object.get::<T>(0)?.owned(owned);
        tx.free_object(&object)
    }
}

impl<T> From<Oid<T>> for PBox<T> {
    fn from(oid: Oid<T>) -> Self {
        Self(oid.0, PhantomData)
    }
}
