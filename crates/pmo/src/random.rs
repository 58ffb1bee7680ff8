//! Numbers that must differ from process to process, also after a fork or a resume.

use ring::rand::{SystemRandom, generate};

pub(crate) fn bytes<const N: usize>() -> [u8; N] {
    generate(&SystemRandom::new()).expect("the kernel has random bytes").expose()
}

/// Never zero.
pub(crate) fn unique() -> u64 {
    u64::from_le_bytes(bytes()).max(1)
}
