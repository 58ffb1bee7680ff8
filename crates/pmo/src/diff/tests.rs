//! Every path against the others, and against byte-by-byte definitions.

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

/// Runs of bytes to change: start, length, and what to add by exclusive or.
type Edits = Vec<(usize, usize, u8)>;

fn edits() -> impl Strategy<Value = Edits> {
    let length = prop_oneof![8 => 1..10_usize, 2 => 1..200_usize, 1 => 1..PAGE];
    vec((0..PAGE, length, any::<u8>()), 0..12)
}

fn edited(page: &Page, edits: &Edits) -> Page {
    let mut page = *page;
    for &(start, length, flip) in edits {
        page.iter_mut().skip(start).take(length).for_each(|byte| *byte ^= flip);
    }
    page
}

fn noise() -> impl Strategy<Value = Page> {
    any::<u64>().prop_map(|seed| {
        std::array::from_fn(|at| (seed.wrapping_mul(at as u64 + 1).rotate_left(17) % 251) as u8)
    })
}

/// `onto` with the bytes in which `new` differs from `old`.
fn overlaid(onto: &Page, old: &Page, new: &Page) -> Page {
    std::array::from_fn(|at| if old[at] == new[at] { onto[at] } else { new[at] })
}

proptest! {
    #[test]
    fn paths_encode_alike_and_apply_only_changed_bytes(
        old in noise(), other in noise(), mut edits in edits(), at_both_ends in any::<bool>(),
    ) {
        edits.extend([(3, 1, 1), (PAGE - 1, 1, 1)].into_iter().filter(|_| at_both_ends));
        let new = edited(&old, &edits);
        let mut expected = Vec::new();
        prop_assert_eq!(encode(7, &old, &new, &mut expected), old != new);
        for path in Path::available() {
            let (mut buffer, mut target) = ([0xaa; MAX_RECORD], other);
            let record = path.encode(7, &old, &new, &mut buffer);
            prop_assert_eq!(record.map_or(&[][..], |record| record.bytes()), &expected[..]);
            for record in records(&expected) {
                path.apply(&record.unwrap(), &mut target);
            }
            prop_assert_eq!(target, overlaid(&other, &old, &new));
        }
    }

    #[test]
    fn merge_and_refresh_keep_both_writers_or_name_the_conflict(
        base in noise(), ours in edits(), theirs in edits(),
    ) {
        let (mine, shared) = (edited(&base, &ours), edited(&base, &theirs));
        let clash = (0..PAGE).find(|&at| mine[at] != base[at] && shared[at] != base[at]);
        let both = overlaid(&shared, &base, &mine);
        let expect = |pages| clash.map_or(Ok(pages), |offset| Err(Conflict { offset }));
        for path in Path::available() {
            for suspects in [path.changed_lines(&base, &shared), u64::MAX] {
                let (mut page, mut twin) = (mine, base);
                let refreshed = path.refresh(&mut page, &mut twin, &shared, suspects);
                prop_assert_eq!(refreshed.map(|()| (page, twin)), expect((both, shared)));
            }

            let changed = Changed { page: 5, bytes: &mine, lines: path.changed_lines(&base, &mine) };
            let (mut diff, mut buffer) = (Vec::new(), [0; MAX_RECORD]);
            encode(5, &base, &mine, &mut diff);
            let (mut page, mut twin) = (shared, base);
            let merged = path.merge(changed, Some(&mut twin), &mut page, &mut buffer);
            prop_assert_eq!(merged.map(|_| (page, twin)), expect((both, mine)));
            prop_assert!(merged.is_err() || merged.is_ok_and(|length| buffer[..length] == diff));

            let (mut page, mut copy) = (base, base);
            let length = path.merge(changed, None, &mut page, &mut buffer).unwrap();
            path.copy_lines(changed, &mut copy);
            prop_assert_eq!((page, copy, &buffer[..length]), (mine, mine, &diff[..]));
        }
    }

    #[test]
    fn gathered_changes_equal_the_diffs_in_turn(
        base in noise(), other in noise(), steps in vec(edits(), 1..5),
    ) {
        let (mut page, mut expected, mut log) = (base, other, Vec::new());
        for step in &steps {
            let next = edited(&page, step);
            encode(3, &page, &next, &mut log);
            (expected, page) = (overlaid(&expected, &page, &next), next);
        }
        for path in Path::available() {
            let (mut changes, mut buffer, mut target) = (Changes::default(), [0; MAX_RECORD], other);
            records(&log).for_each(|record| path.gather(&record.unwrap(), &mut changes));
            let length = path.encode_changes(3, &changes, &mut buffer);
            records(&buffer[..length]).for_each(|record| record.unwrap().apply(&mut target));
            prop_assert_eq!(target, expected);
        }
    }

    #[test]
    fn bytes_land_at_their_offset(offset in 0..2 * PAGE, bytes in vec(any::<u8>(), 0..2 * PAGE)) {
        let (mut memory, mut log) = ([[9; PAGE]; 4], Vec::new());
        let mut expected = memory.concat();
        expected[offset..][..bytes.len()].copy_from_slice(&bytes);
        encode_bytes(offset as u64, &bytes, &mut log);
        for record in records(&log).map(Result::unwrap) {
            record.apply(&mut memory[record.page() as usize]);
        }
        prop_assert_eq!(memory.concat(), expected);
    }

    #[test]
    fn bytes_in_a_word_are_encoded_like_any(offset in 0..1_u64 << 40, bytes in any::<[u8; 8]>(), count in 1..=8_usize) {
        let (bytes, mut log) = (&bytes[..count.min(8 - offset as usize % 8)], Vec::new());
        encode_bytes(offset, bytes, &mut log);
        prop_assert_eq!(encode_in_word(offset, bytes, &mut [0; MAX_RECORD]).bytes().to_vec(), log);
    }

    #[test]
    fn a_diff_cut_short_is_malformed(old in noise(), new in noise(), cut in any::<prop::sample::Index>()) {
        let mut log = Vec::new();
        prop_assume!(encode(0, &old, &new, &mut log));
        let found: Vec<_> = records(&log[..1 + cut.index(log.len() - 1)]).map(Result::err).collect();
        prop_assert_eq!(found, [Some(Malformed)]);
    }
}

#[test]
fn the_widest_instructions_of_this_processor_are_chosen() {
    let flags = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    let has = |flag| flags.split_whitespace().any(|word| word == flag);
    let vector =
        [("avx512bw", "AVX-512"), ("avx2", "AVX2")].into_iter().find(|(flag, _)| has(*flag));
    assert_eq!(Path::best().name(), vector.map_or("portable", |(_, name)| name));
}
