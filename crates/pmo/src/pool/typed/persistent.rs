//! Values that can be stored, and their fingerprints.

use self::derive::layout;
use super::Owned;
use super::form::{Form, Stored};
use crate::pool::Fields;

/// A value with a fixed-size stored form that means the same in every process. Derive it.
///
/// ```
/// #[derive(pmo::Persistent)]
/// struct Node { weight: f64, label: pmo::PString, next: Option<pmo::PBox<Node>> }
/// ```
///
/// A type may change after it was stored. [`Pool::root`](crate::Pool::root) then migrates the pool.
/// Variants can simply be appended. A new field says so, and gets its default or what a function
/// makes; it stands after all fields that were added before it. For any other change, see
/// [`Migrate`](crate::Migrate).
///
/// ```
/// #[derive(pmo::Persistent)]
/// struct Job {
///     id: u64,
///     #[pmo(added)]
///     attempts: u32,
///     #[pmo(added = pmo::PVec::new)]
///     errors: pmo::PVec<pmo::PString>,
/// }
/// ```
///
/// References, pointers and the types that hold them are not `Persistent`:
///
/// ```compile_fail,E0277
/// #[derive(pmo::Persistent)]
/// struct Node { label: String }
/// ```
/// ```compile_fail,E0277
/// #[derive(pmo::Persistent)]
/// struct Node { next: *const Node }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored in a pool",
    note = "derive `Persistent` for your own types; for pointers and collections use `Oid`, `PBox`, `PString`, `PBytes`, `PVec`, `PDeque`, `PMap` and `POrderedMap`"
)]
pub trait Persistent: Sized {
    /// The length of the stored form.
    const SIZE: usize;
    /// A fingerprint of the stored form: the names, order and types of all fields and variants.
    /// An object is only ever read with the fingerprint that it was made with.
    const LAYOUT: u64;
    /// Writes the stored form to `bytes`, which are `SIZE` zeros.
    fn store(&self, bytes: &mut [u8]);
    /// Reads `SIZE` bytes; `None` if they are the stored form of no value.
    fn load(bytes: &[u8]) -> Option<Self>;
    /// Lists the objects that are to be freed with this value.
    fn owned(&self, _owned: &mut Owned) {}
    /// Says where a stored form that starts at byte `at` has ObjectIDs, so that compaction can
    /// patch them. One that is left out pins its object. Equal `LAYOUT`s must say the same.
    fn fields(_at: usize, _fields: &mut Fields) {}
    /// How the stored form is made up, for migrations.
    #[doc(hidden)]
    fn form() -> Form {
        Form::Fixed(Stored { layout: Self::LAYOUT, size: Self::SIZE })
    }
}

/// What the derive macro's code calls.
#[doc(hidden)]
pub mod derive {
    use std::marker::PhantomData;

    pub use super::super::form::{Field, Form};
    pub use super::super::migrate::Target;
    use super::Persistent;
    pub use crate::pool::layout::fingerprint as layout;

    /// With `(&Probe::<T>(PhantomData)).target()`, finds out whether `T` is `Persistent`.
    pub struct Probe<T>(pub PhantomData<T>);

    pub trait Aim {
        fn target(&self) -> Option<fn() -> Target>;
    }

    impl<T: Persistent> Aim for Probe<T> {
        fn target(&self) -> Option<fn() -> Target> {
            Some(Target::one::<T>)
        }
    }

    impl<T> Aim for &Probe<T> {
        fn target(&self) -> Option<fn() -> Target> {
            None
        }
    }

    pub fn load<T: Persistent>(bytes: &[u8]) -> crate::Result<T> {
        let invalid = || format!("the pool holds an invalid `{}`", std::any::type_name::<T>());
        T::load(bytes).ok_or_else(|| crate::Error::refused(libc::EBADMSG, invalid()))
    }

    pub const fn largest(sizes: &[usize]) -> usize {
        let (mut largest, mut index) = (0, 0);
        while index < sizes.len() {
            largest = if sizes[index] > largest { sizes[index] } else { largest };
            index += 1;
        }
        largest
    }

    #[inline]
    pub fn next<'a>(bytes: &mut &'a [u8], size: usize) -> &'a [u8] {
        bytes.split_off(..size).expect("a stored form has `SIZE` bytes")
    }

    #[inline]
    pub fn next_mut<'a>(bytes: &mut &'a mut [u8], size: usize) -> &'a mut [u8] {
        bytes.split_off_mut(..size).expect("a stored form has `SIZE` bytes")
    }
}

macro_rules! numbers {
    ($($number:ty)*) => {$(
        impl Persistent for $number {
            const SIZE: usize = size_of::<Self>();
            const LAYOUT: u64 = layout(stringify!($number), &[]);

            #[inline]
            fn store(&self, bytes: &mut [u8]) {
                bytes.copy_from_slice(&self.to_le_bytes());
            }

            #[inline]
            fn load(bytes: &[u8]) -> Option<Self> {
                bytes.try_into().ok().map(Self::from_le_bytes)
            }
        }
    )*};
}

numbers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64);

impl Persistent for bool {
    const SIZE: usize = 1;
    const LAYOUT: u64 = layout("bool", &[]);

    fn store(&self, bytes: &mut [u8]) {
        u8::from(*self).store(bytes);
    }

    fn load(bytes: &[u8]) -> Option<Self> {
        u8::load(bytes).filter(|&byte| byte < 2).map(|byte| byte == 1)
    }
}

impl Persistent for char {
    const SIZE: usize = 4;
    const LAYOUT: u64 = layout("char", &[]);

    fn store(&self, bytes: &mut [u8]) {
        u32::from(*self).store(bytes);
    }

    fn load(bytes: &[u8]) -> Option<Self> {
        Self::from_u32(u32::load(bytes)?)
    }
}

impl<T: Persistent> Persistent for Option<T> {
    const SIZE: usize = 1 + T::SIZE;
    const LAYOUT: u64 = layout("Option", &[T::LAYOUT]);

    fn store(&self, bytes: &mut [u8]) {
        self.is_some().store(&mut bytes[..1]);
        self.iter().for_each(|value| value.store(&mut bytes[1..]));
    }

    fn load(bytes: &[u8]) -> Option<Self> {
        if bool::load(&bytes[..1])? { T::load(&bytes[1..]).map(Some) } else { Some(None) }
    }

    fn owned(&self, owned: &mut Owned) {
        self.iter().for_each(|value| value.owned(owned));
    }

    /// `None` is all zeros.
    fn fields(at: usize, fields: &mut Fields) {
        T::fields(at + 1, fields);
    }

    fn form() -> Form {
        Form::Option(T::form().into())
    }
}

impl<T: Persistent, const N: usize> Persistent for [T; N] {
    const SIZE: usize = N * T::SIZE;
    const LAYOUT: u64 = layout("array", &[T::LAYOUT, N as u64]);

    fn store(&self, mut bytes: &mut [u8]) {
        self.iter().for_each(|value| value.store(derive::next_mut(&mut bytes, T::SIZE)));
    }

    fn load(mut bytes: &[u8]) -> Option<Self> {
        let values = (0..N).map(|_| T::load(derive::next(&mut bytes, T::SIZE)));
        values.collect::<Option<Vec<T>>>()?.try_into().ok()
    }

    fn owned(&self, owned: &mut Owned) {
        self.iter().for_each(|value| value.owned(owned));
    }

    fn fields(at: usize, fields: &mut Fields) {
        fields.repeat(at, N, T::SIZE, |element| T::fields(0, element));
    }

    fn form() -> Form {
        Form::Array(T::form().into(), N)
    }
}

macro_rules! tuples {
    ($(($($field:ident $index:tt),*))*) => {$(
        #[allow(unused, reason = "the empty tuple")]
        impl<$($field: Persistent),*> Persistent for ($($field,)*) {
            const SIZE: usize = 0 $(+ $field::SIZE)*;
            const LAYOUT: u64 = layout("tuple", &[$($field::LAYOUT),*]);

            fn store(&self, mut bytes: &mut [u8]) {
                $(self.$index.store(derive::next_mut(&mut bytes, $field::SIZE));)*
            }

            fn load(mut bytes: &[u8]) -> Option<Self> {
                Some(($($field::load(derive::next(&mut bytes, $field::SIZE))?,)*))
            }

            fn owned(&self, owned: &mut Owned) {
                $(self.$index.owned(owned);)*
            }

            fn fields(mut at: usize, fields: &mut Fields) {
                $($field::fields(at, fields); at += $field::SIZE;)*
            }

            fn form() -> Form {
                Form::Tuple(vec![$($field::form()),*])
            }
        }
    )*};
}

tuples!(() (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
