//! Keys of ordered maps, stored as bytes that sort as the keys do.

use crate::derive::layout;

/// What a [`POrderedMap`](super::POrderedMap) can be keyed by: integers, floats in their total
/// order, `bool`, `char`, `str`, `String`, `[u8]`, `Vec<u8>`, `[u8; N]`, and tuples of these.
pub trait OrderedKey {
    /// A key read back from a pool.
    type Owned;
    /// As [`Persistent::LAYOUT`](super::Persistent::LAYOUT).
    const KEY_LAYOUT: u64;
    /// The length of every stored form, if all have the same.
    const WIDTH: Option<usize>;
    /// Appends bytes that compare as the keys do. Unless they are the `last` part of a key, those
    /// of no key may begin with those of another.
    fn encode(&self, last: bool, out: &mut Vec<u8>);
    /// Takes a key off `bytes`; `None` if they begin with none.
    fn decode(bytes: &mut &[u8], last: bool) -> Option<Self::Owned>;
}

/// What the keys of type `K` can begin with: text or bytes, or the first parts of a tuple.
pub trait KeyPrefix<K: ?Sized> {
    /// Appends the bytes that the stored forms of just those keys begin with.
    fn encode_prefix(&self, out: &mut Vec<u8>);
}

/// Each type with the unsigned one of its width, and the ways there and back.
macro_rules! fixed {
    ($($type:ty as $bits:ty: $to:expr, $from:expr;)*) => {$(
        impl OrderedKey for $type {
            type Owned = Self;
            const KEY_LAYOUT: u64 = layout(stringify!($type), &[]);
            const WIDTH: Option<usize> = Some(size_of::<$bits>());

            #[inline]
            fn encode(&self, _: bool, out: &mut Vec<u8>) {
                out.extend_from_slice(&<$bits>::to_be_bytes($to(*self)));
            }

            #[inline]
            fn decode(bytes: &mut &[u8], _: bool) -> Option<Self> {
                $from(<$bits>::from_be_bytes(bytes.split_off(..size_of::<$bits>())?.try_into().ok()?))
            }
        }
    )*};
}

macro_rules! integers {
    ($($unsigned:ty, $signed:ty;)*) => {$(fixed! {
        $unsigned as $unsigned: std::convert::identity, Some;
        $signed as $unsigned: |it: $signed| (it ^ <$signed>::MIN).cast_unsigned(),
            |bits: $unsigned| Some(bits.cast_signed() ^ <$signed>::MIN);
    })*};
}

macro_rules! floats {
    ($($float:ty, $bits:ty;)*) => {$(fixed! {
        $float as $bits:
            |it: $float| if it.is_sign_negative() { !it.to_bits() } else { (-it).to_bits() },
            |bits: $bits| Some(match bits.leading_zeros() { 0 => -<$float>::from_bits(bits), _ => <$float>::from_bits(!bits) });
    })*};
}

integers!(u8, i8; u16, i16; u32, i32; u64, i64; u128, i128; usize, isize;);
floats!(f32, u32; f64, u64;);
fixed! {
    bool as u8: u8::from, |bits| (bits < 2).then_some(bits == 1);
    char as u32: u32::from, char::from_u32;
}

impl<const N: usize> OrderedKey for [u8; N] {
    type Owned = Self;
    const KEY_LAYOUT: u64 = layout("bytes", &[N as u64]);
    const WIDTH: Option<usize> = Some(N);

    fn encode(&self, _: bool, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }

    fn decode(bytes: &mut &[u8], _: bool) -> Option<Self> {
        bytes.split_off(..N)?.try_into().ok()
    }
}

impl<const N: usize> KeyPrefix<[u8; N]> for [u8] {
    fn encode_prefix(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }
}

/// Before another part, a zero is followed by a one, and two zeros end the string.
fn encode_string(bytes: &[u8], last: bool, out: &mut Vec<u8>) {
    if last {
        return out.extend_from_slice(bytes);
    }
    for &byte in bytes {
        out.extend([byte].into_iter().chain((byte == 0).then_some(1)));
    }
    out.extend([0, 0]);
}

fn decode_string(bytes: &mut &[u8], last: bool) -> Option<Vec<u8>> {
    if last {
        return Some(std::mem::take(bytes).into());
    }
    let mut string = Vec::new();
    loop {
        match *bytes.split_off_first()? {
            0 if *bytes.split_off_first()? == 0 => return Some(string),
            byte => string.push(byte),
        }
    }
}

macro_rules! strings {
    ($($type:ty, $borrowed:ty, $owned:ty: $from:expr;)*) => {$(
        impl OrderedKey for $type {
            type Owned = $owned;
            const KEY_LAYOUT: u64 = layout(stringify!($borrowed), &[]);
            const WIDTH: Option<usize> = None;

            fn encode(&self, last: bool, out: &mut Vec<u8>) {
                encode_string(self.as_ref(), last, out);
            }

            fn decode(bytes: &mut &[u8], last: bool) -> Option<$owned> {
                decode_string(bytes, last).and_then($from)
            }
        }

        impl KeyPrefix<$type> for $borrowed {
            fn encode_prefix(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(self.as_ref());
            }
        }
    )*};
}

strings! {
    str, str, String: |bytes| String::from_utf8(bytes).ok();
    String, str, String: |bytes| String::from_utf8(bytes).ok();
    [u8], [u8], Vec<u8>: Some;
    Vec<u8>, [u8], Vec<u8>: Some;
}

const fn total(widths: &[Option<usize>]) -> Option<usize> {
    match widths {
        [] => Some(0),
        [Some(first), rest @ ..] => match total(rest) {
            Some(rest) => Some(*first + rest),
            None => None,
        },
        _ => None,
    }
}

macro_rules! tuples {
    ($(($($part:ident $index:tt),*; $last:ident $end:tt))*) => {$(
        impl<$($part: OrderedKey,)* $last: OrderedKey> OrderedKey for ($($part,)* $last) {
            type Owned = ($($part::Owned,)* $last::Owned);
            const KEY_LAYOUT: u64 = layout("tuple", &[$($part::KEY_LAYOUT,)* $last::KEY_LAYOUT]);
            const WIDTH: Option<usize> = total(&[$($part::WIDTH,)* $last::WIDTH]);

            fn encode(&self, last: bool, out: &mut Vec<u8>) {
                $(self.$index.encode(false, out);)*
                self.$end.encode(last, out);
            }

            fn decode(bytes: &mut &[u8], last: bool) -> Option<Self::Owned> {
                Some(($($part::decode(bytes, false)?,)* $last::decode(bytes, last)?))
            }
        }
    )*};
}

tuples!((A 0; B 1) (A 0, B 1; C 2) (A 0, B 1, C 2; D 3));

macro_rules! prefixes {
    ($(($($part:ident $index:tt),*; $($rest:ident),*))*) => {$(
        impl<$($part: OrderedKey,)* $($rest),*> KeyPrefix<($($part,)* $($rest),*)> for ($($part,)*) {
            fn encode_prefix(&self, out: &mut Vec<u8>) {
                $(self.$index.encode(false, out);)*
            }
        }
    )*};
}

prefixes!((A 0; B) (A 0; B, C) (A 0; B, C, D) (A 0, B 1; C) (A 0, B 1; C, D) (A 0, B 1, C 2; D));
