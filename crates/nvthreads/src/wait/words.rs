//! Copying to and from atomic words that, for the moment, only the caller uses.
//!
//! Under loom each word is accessed as an atomic, so the model checks that this is so.

#![allow(unsafe_code)]

use super::AtomicU64;

/// Stores `bytes`, of which there are eight for each word.
#[inline(always)]
pub fn store_words(words: &[AtomicU64], bytes: &[u8]) {
    assert_eq!(8 * words.len(), bytes.len());
    #[cfg(loom)]
    for (word, &bytes) in words.iter().zip(bytes.as_chunks().0) {
        word.store(u64::from_le_bytes(bytes), super::Relaxed);
    }
    #[cfg(not(loom))]
    // SAFETY: atomics may be written through a shared reference, and the lengths agree.
    unsafe {
        words.as_ptr().cast_mut().cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
    };
}

/// Appends the words to `out`, and zeroes them.
#[inline(always)]
pub fn take_words(words: &[AtomicU64], out: &mut Vec<u64>) {
    #[cfg(loom)]
    out.extend(words.iter().map(|word| word.swap(0, super::Relaxed)));
    #[cfg(not(loom))]
    {
        // SAFETY: as above, and nobody else uses the words meanwhile.
        let plain = unsafe {
            std::slice::from_raw_parts_mut(words.as_ptr().cast_mut().cast(), words.len())
        };
        out.extend_from_slice(plain);
        plain.fill(0);
    }
}
