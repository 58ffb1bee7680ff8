//! What the processor offers, and its extended registers in a form that another can load.

#![allow(unsafe_code)]

use std::arch::x86_64::__cpuid_count;
use std::ops::Range;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

/// The x87 and SSE registers, which are in the same place on every processor.
const LEGACY: usize = 416;
/// The bits of the components that the kernel has enabled, and of those in use.
const ENABLED: usize = 464;
const IN_USE: usize = 512;

macro_rules! detected {
    ($($feature:tt)*) => { [$(($feature, is_x86_feature_detected!($feature))),*] };
}

/// The instruction set extensions that a program may have come to rely on.
pub fn features() -> Vec<String> {
    let all = detected!(
        "sse3" "ssse3" "sse4.1" "sse4.2" "popcnt" "cmpxchg16b" "movbe" "lzcnt" "bmi1" "bmi2" "adx"
        "aes" "pclmulqdq" "sha" "rdrand" "rdseed" "rtm" "xsave" "xsaveopt" "xsavec" "f16c" "fma"
        "avx" "avx2" "gfni" "vaes" "vpclmulqdq" "avxvnni" "avxifma" "sha512" "avx512f" "avx512cd"
        "avx512bw" "avx512dq" "avx512vl" "avx512ifma" "avx512vbmi" "avx512vbmi2" "avx512vnni"
        "avx512bitalg" "avx512vpopcntdq" "avx512bf16" "avx512fp16"
    );
    all.into_iter().filter(|feature| feature.1).map(|feature| feature.0.into()).collect()
}

/// Where each component of an `xsave` area lies. Vendors differ in this.
static LAYOUT: LazyLock<Vec<Range<usize>>> = LazyLock::new(|| {
    let place = |component| {
        #[allow(unused_unsafe, reason = "newer compilers know that it is safe")]
        // SAFETY: every x86-64 processor has `cpuid`.
        let leaf = unsafe { __cpuid_count(0xd, component) };
        leaf.ebx as usize..(leaf.ebx + leaf.eax) as usize
    };
    (0..32).map(place).collect()
});

/// The component that holds the tiles of AMX, for which a process needs a permission.
pub const TILES: u64 = 18;

pub fn has_tiles() -> bool {
    !LAYOUT[TILES as usize].is_empty()
}

/// The bytes that `xsave` writes when glibc saves the registers around the binding of a symbol.
pub fn binding_area() -> usize {
    [2, 3, 5, 6, 7, 19].map(|component| LAYOUT[component].end).into_iter().fold(576, usize::max)
}

/// The vector and floating-point registers of a thread.
#[derive(Clone, Serialize, Deserialize)]
pub struct Extended {
    legacy: Vec<u8>,
    components: Vec<(usize, Vec<u8>)>,
}

impl Extended {
    pub fn from_xsave(area: &[u8]) -> Self {
        let used = (2..LAYOUT.len()).filter(|index| word(area, IN_USE) >> index & 1 == 1);
        Self {
            legacy: area[..LEGACY].into(),
            components: used.map(|index| (index, area[LAYOUT[index].clone()].into())).collect(),
        }
    }

    /// A new thread has no room for them until it has used them itself.
    pub fn has_tiles(&self) -> bool {
        self.components.iter().any(|component| component.0 as u64 == TILES)
    }

    pub fn is_sound(&self) -> bool {
        let is_known = |component: &(usize, _)| (2..LAYOUT.len()).contains(&component.0);
        self.legacy.len() == LEGACY && self.components.iter().all(is_known)
    }

    /// Puts the registers into an `area` of this machine. Those that it lacks are left out: the
    /// comparison of features has let through only such as the protection keys' register.
    pub fn into_xsave(self, mut area: Vec<u8>) -> Vec<u8> {
        area[..LEGACY].copy_from_slice(&self.legacy);
        let mut in_use = 0b11u64;
        for (index, bytes) in self.components {
            if word(&area, ENABLED) >> index & 1 == 1 && LAYOUT[index].len() == bytes.len() {
                area[LAYOUT[index].clone()].copy_from_slice(&bytes);
                in_use |= 1 << index;
            }
        }
        area[IN_USE..IN_USE + 8].copy_from_slice(&in_use.to_le_bytes());
        area
    }
}

fn word(area: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(area[offset..offset + 8].try_into().expect("eight bytes"))
}
