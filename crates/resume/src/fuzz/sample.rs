//! The records of a small process, spelled out: postcard encodes a struct as the tuple of its
//! fields, and a variant as its number followed by them.

use crate::store::encode;
use crate::store::pages::Space;

const NO: u8 = 0;
const YES: u8 = 1;
/// A file with no name and an output: the space and length of each.
const UNLINKED: (u32, u64) = (3, 5000);
const OUTPUT: (u32, u64) = (4, 10);

pub fn command() -> impl serde::Serialize {
    ("/job", "/bin/job", vec!["job", "input"], NO, [NO; 3], NO, NO, [0u64; 2], NO, NO)
}

/// The pages of the files that [`image`] has in the store.
pub fn kept() -> impl Iterator<Item = (u64, u8)> {
    [UNLINKED, OUTPUT]
        .into_iter()
        .flat_map(|(space, len)| Space(space).keys(0..len))
        .map(|key| (key, 7))
}

pub fn image() -> Vec<u8> {
    let old = postcard::from_bytes(&first_image()).expect("it is an image of version 1");
    encode(&crate::tree::from_version_1(old).expect("it makes sense"))
}

fn first_image() -> Vec<u8> {
    let machine = (vec!["sse3"], "boot", [5i64; 2], [0i64; 2]);
    let limits = vec![(7u32, [99u64, 200])];
    let process = (100i32, "/bin/job", "/job", 0o22u32, NO, limits, [1u64; 11], NO, NO, NO);
    let (facts, wait) = ((100i32, 0u64, [0u64; 3]), (YES, 35i64, [1u64; 3], (2u64, 0u32)));
    let extended = (vec![0u8; 416], vec![(2usize, "upper halves")]);
    let thread = (facts, [0u64; 27], wait, extended, 0u64, NO, [0u64; 5], "job", NO);
    let timers = (vec![[0u64; 4]; 3], NO);
    let anonymous = ([0x1000u64, 0x5000], 3i32, NO, 0u32, 0u64, NO, 1u32);
    let of_unlinked = ([0x8000u64, 0x9000], 3i32, YES, (3u32, UNLINKED.0), 0u64, NO, 0u32);
    let vdso = (vec![[0xa000u64, 0xb000], [0xb000, 0xb004]], 0xb000u64, "code", NO);
    let descriptors = (
        4u8,
        (1i32, 1i32, 0u64, (1u32, 1i32), NO, NO),
        (3i32, 1i32, 4u64, (2u32, 1i32), NO, NO),
        (4i32, 2i32, 9u64, (4u32, UNLINKED.0), NO, NO),
        (5i32, 0i32, 0u64, (5u32, 0usize, 1usize), NO, NO),
    );
    let table =
        (descriptors, vec![(0u32, 65536usize, "waiting")], vec![("/gone", UNLINKED, 0o600u32)]);
    let streams = vec![(1i32, 4u32, "/job/out", [0u64; 2], Some(OUTPUT), 10u64)];
    let mappings = (2u8, anonymous, of_unlinked);
    encode(&(machine, process, vec![thread], timers, mappings, vdso, 0i64, table, streams))
}
