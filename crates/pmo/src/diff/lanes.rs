//! Operations on one 64-byte line, for each instruction set.
//!
//! A value of [`Avx2`] or [`Avx512`] is the proof that the CPU has those instructions.

#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;

use super::record::{bit_per_byte, packed_length, set_bits};
use super::{LINE, LINES, Page, WORD};

pub(super) type Line = [u8; LINE];

/// A page that another thread or process may be writing. What is read from it may be torn.
#[derive(Clone, Copy)]
pub struct Racing(*const Page);

impl Racing {
    /// The page at an address.
    ///
    /// # Safety
    ///
    /// `page` must be aligned to 64 bytes, and stay mapped while the result is in use.
    #[inline(always)]
    pub unsafe fn at(page: *const Page) -> Self {
        Self(page)
    }

    #[inline(always)]
    pub(super) fn line<L: Lanes>(self, _: L, index: usize) -> Line {
        assert!(index < LINES);
        let (from, mut line) = (self.0.cast::<Line>().wrapping_add(index), [0; LINE]);
        let (from, to) = (from.cast::<L::Vector>(), line.as_mut_ptr().cast::<L::Vector>());
        for at in 0..LINE / size_of::<L::Vector>() {
            // SAFETY: both vectors are within their lines, and the first is aligned.
            unsafe { to.add(at).write_unaligned(from.add(at).read_volatile()) };
        }
        line
    }
}

pub(super) trait Lanes: Copy {
    /// What one instruction loads.
    type Vector;

    /// A bit for each byte that differs.
    fn differing(self, a: &Line, b: &Line) -> u64;

    /// Zero if the lines are equal.
    fn summary(self, a: &Line, b: &Line) -> u8;

    /// Copies the bytes that `mask` selects.
    fn blend(self, to: &mut Line, from: &Line, mask: u64);

    /// The bytes that `mask` selects, and zeros for the others.
    #[inline(always)]
    fn select(self, line: &Line, mask: u64) -> Line {
        let mut selected = [0; LINE];
        self.blend(&mut selected, line, mask);
        selected
    }

    /// Writes the words that have a selected byte, the other bytes as zero.
    #[inline(always)]
    fn pack(self, line: &Line, mask: u64, out: &mut Line) {
        let selected = self.select(line, mask);
        let (from, to) = (selected.as_chunks::<WORD>().0, out.as_chunks_mut::<WORD>().0);
        for (to, index) in to.iter_mut().zip(set_bits(bit_per_byte(mask).into())) {
            *to = from[index];
        }
    }

    /// Puts packed words back at their places in a line. The other words may be anything.
    #[inline(always)]
    fn unpack(self, words: &[u8], mask: u64) -> Line {
        let mut line = [0; LINE];
        let (from, to) = (words.as_chunks::<WORD>().0, line.as_chunks_mut::<WORD>().0);
        for (from, index) in from.iter().zip(set_bits(bit_per_byte(mask).into())) {
            to[index] = *from;
        }
        line
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Portable;

#[inline(always)]
fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word))
}

impl Lanes for Portable {
    type Vector = u64;

    #[inline(always)]
    fn differing(self, a: &Line, b: &Line) -> u64 {
        let bits = words(a).zip(words(b)).map(|(a, b)| u64::from(bit_per_byte(a ^ b)));
        bits.enumerate().fold(0, |mask, (index, bits)| mask | bits << (8 * index))
    }

    #[inline(always)]
    fn summary(self, a: &Line, b: &Line) -> u8 {
        (words(a).zip(words(b)).fold(0, |any, (a, b)| any | a ^ b) != 0).into()
    }

    #[inline(always)]
    fn blend(self, to: &mut Line, from: &Line, mask: u64) {
        let pairs = to.as_chunks_mut().0.iter_mut().zip(words(from));
        for ((to, from), bits) in pairs.zip(mask.to_le_bytes()) {
            let spread = (u64::from(bits) * 0x0101_0101_0101_0101) & 0x8040_2010_0804_0201;
            let select = ((spread + 0x7f7f_7f7f_7f7f_7f7f) >> 7 & 0x0101_0101_0101_0101) * 0xff;
            *to = (u64::from_le_bytes(*to) & !select | from & select).to_le_bytes();
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Avx2(());

impl Avx2 {
    #[inline]
    pub fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("popcnt"))
        .then_some(Self(()))
    }
}

#[inline(always)]
fn halves(line: &Line) -> [__m256i; 2] {
    // SAFETY: both types are 64 bytes of plain data.
    unsafe { std::mem::transmute(*line) }
}

/// For each choice among four words: the permutation of their halves that packs them, and its inverse.
static PACKINGS: [[[u32; 8]; 2]; 16] = {
    let (mut table, mut choice) = ([[[0; 8]; 2]; 16], 0);
    while choice < 16 {
        let (mut from, mut to) = (0, 0);
        while from < 8 {
            if choice >> (from / 2) & 1 != 0 {
                (table[choice][0][to], table[choice][1][from]) = (from as u32, to as u32);
                to += 1;
            }
            from += 1;
        }
        choice += 1;
    }
    table
};

/// For each half of a line, a bit for each word that has a selected byte.
#[inline(always)]
fn choices(mask: u64) -> [usize; 2] {
    let words = usize::from(bit_per_byte(mask));
    [words & 15, words >> 4]
}

/// Hides where a mask came from. The compiler would else take it apart bit by bit, at ten times the cost.
#[inline(always)]
fn opaque(mut mask: u64) -> u64 {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {} */", inout(reg) mask, options(pure, nomem, nostack, preserves_flags)) };
    mask
}

impl Lanes for Avx2 {
    type Vector = __m256i;

    #[inline(always)]
    fn differing(self, a: &Line, b: &Line) -> u64 {
        let (a, b) = (halves(a), halves(b));
        // SAFETY: `self` proves AVX2.
        unsafe {
            let low = _mm256_movemask_epi8(_mm256_cmpeq_epi8(a[0], b[0])) as u32;
            let high = _mm256_movemask_epi8(_mm256_cmpeq_epi8(a[1], b[1])) as u32;
            opaque(!(u64::from(low) | u64::from(high) << 32))
        }
    }

    #[inline(always)]
    fn summary(self, a: &Line, b: &Line) -> u8 {
        let (a, b) = (halves(a), halves(b));
        // SAFETY: `self` proves AVX2.
        unsafe {
            let same =
                _mm256_and_si256(_mm256_cmpeq_epi32(a[0], b[0]), _mm256_cmpeq_epi32(a[1], b[1]));
            !(_mm256_movemask_ps(_mm256_castsi256_ps(same)) as u8)
        }
    }

    #[inline(always)]
    fn blend(self, to: &mut Line, from: &Line, mask: u64) {
        const EACH: i64 = 0x0101_0101_0101_0101;
        let (mut result, from) = (halves(to), halves(from));
        // SAFETY: `self` proves AVX2, and both types are 64 bytes of plain data.
        unsafe {
            let byte_of_mask = _mm256_set_epi64x(3 * EACH, 2 * EACH, EACH, 0);
            let bit = _mm256_set1_epi64x(0x8040_2010_0804_0201_u64 as i64);
            for half in 0..2 {
                let bits = _mm256_set1_epi32((mask >> (32 * half)) as i32);
                let spread = _mm256_and_si256(_mm256_shuffle_epi8(bits, byte_of_mask), bit);
                let select = _mm256_cmpeq_epi8(spread, bit);
                result[half] = _mm256_blendv_epi8(result[half], from[half], select);
            }
            *to = std::mem::transmute::<[__m256i; 2], Line>(result);
        }
    }

    #[inline(always)]
    fn pack(self, line: &Line, mask: u64, out: &mut Line) {
        let (selected, mut at) = (self.select(line, mask), 0);
        for (half, choice) in halves(&selected).into_iter().zip(choices(mask)) {
            // SAFETY: `self` proves AVX2, and `at` is at most half a line.
            unsafe {
                let order = _mm256_loadu_si256(PACKINGS[choice][0].as_ptr().cast());
                let packed = _mm256_permutevar8x32_epi32(half, order);
                _mm256_storeu_si256(out.as_mut_ptr().add(at).cast(), packed);
            }
            at += choice.count_ones() as usize * WORD;
        }
    }

    #[inline(always)]
    fn unpack(self, mut words: &[u8], mask: u64) -> Line {
        let mut line = [0; LINE];
        for (half, choice) in line.as_chunks_mut::<32>().0.iter_mut().zip(choices(mask)) {
            let count = choice.count_ones();
            let these;
            (these, words) = words.split_at(count as usize * WORD);
            // SAFETY: `self` proves AVX2, and the masked load reads only `these`.
            unsafe {
                let present = _mm256_cmpgt_epi64(
                    _mm256_set1_epi64x(count.into()),
                    _mm256_set_epi64x(3, 2, 1, 0),
                );
                let packed = _mm256_maskload_epi64(these.as_ptr().cast(), present);
                let order = _mm256_loadu_si256(PACKINGS[choice][1].as_ptr().cast());
                _mm256_storeu_si256(
                    half.as_mut_ptr().cast(),
                    _mm256_permutevar8x32_epi32(packed, order),
                );
            }
        }
        line
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Avx512(());

impl Avx512 {
    #[inline]
    pub fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && Avx2::detect().is_some())
        .then_some(Self(()))
    }
}

#[inline(always)]
fn whole(line: &Line) -> __m512i {
    // SAFETY: both types are 64 bytes of plain data.
    unsafe { std::mem::transmute(*line) }
}

#[inline(always)]
fn bytes(vector: __m512i) -> Line {
    // SAFETY: both types are 64 bytes of plain data.
    unsafe { std::mem::transmute(vector) }
}

impl Lanes for Avx512 {
    type Vector = __m512i;

    #[inline(always)]
    fn differing(self, a: &Line, b: &Line) -> u64 {
        // SAFETY: `self` proves AVX-512BW.
        unsafe { _mm512_cmpneq_epi8_mask(whole(a), whole(b)) }
    }

    #[inline(always)]
    fn summary(self, a: &Line, b: &Line) -> u8 {
        // SAFETY: `self` proves AVX-512.
        unsafe { _mm512_cmpneq_epi64_mask(whole(a), whole(b)) }
    }

    #[inline(always)]
    fn blend(self, to: &mut Line, from: &Line, mask: u64) {
        // SAFETY: `self` proves AVX-512BW.
        *to = bytes(unsafe { _mm512_mask_blend_epi8(mask, whole(to), whole(from)) });
    }

    #[inline(always)]
    fn pack(self, line: &Line, mask: u64, out: &mut Line) {
        // SAFETY: `self` proves AVX-512BW.
        *out = bytes(unsafe {
            _mm512_maskz_compress_epi64(
                bit_per_byte(mask),
                _mm512_maskz_mov_epi8(mask, whole(line)),
            )
        });
    }

    #[inline(always)]
    fn unpack(self, words: &[u8], mask: u64) -> Line {
        let words = &words[..packed_length(mask)];
        let present = ((1_u32 << (words.len() / WORD)) - 1) as u8;
        // SAFETY: `self` proves AVX-512BW, and the masked load reads only `words`.
        bytes(unsafe {
            let packed = _mm512_maskz_loadu_epi64(present, words.as_ptr().cast());
            _mm512_maskz_expand_epi64(bit_per_byte(mask), packed)
        })
    }
}
