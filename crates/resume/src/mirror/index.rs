//! Which pack has the newest copy of each block, and how much of each pack is still needed.

use std::collections::BTreeMap;

use storage::checksum;

use super::mark::{Catalog, Listing, Stream};
use super::pack::{self, Block, Label};
use crate::error::Result;
use crate::medium::{Mirror, in_parallel};
use crate::sys::memory::push_range;

/// Packs may take this many times what is needed of them, and so much more.
const GROWTH: u64 = 2;
const SLACK: u64 = 2 * pack::FULL;
/// Small packs are joined once there are this many more than full ones would be.
const SPARE_PACKS: u64 = 256;

#[derive(Clone, Copy)]
pub struct Place {
    pub checksum: u64,
    pub pack: u64,
    len: u32,
}

#[derive(Default)]
pub struct Index {
    pub streams: BTreeMap<u64, BTreeMap<u64, Place>>,
    /// Each with the weight of its blocks that count.
    pub packs: BTreeMap<u64, (Label, u64)>,
}

impl Index {
    /// That of `catalog`, without the packs that are missing or damaged, whose names it also returns.
    pub fn load(
        mirror: &dyn Mirror,
        catalog: &Catalog,
        listing: &Listing,
    ) -> Result<(Self, Vec<String>)> {
        let (mut index, mut bad) = (Self::default(), Vec::new());
        let get = |label: &Label| match listing.packs.get(&label.number) == Some(&label.len) {
            true => label.get_list(mirror),
            false => Ok(None),
        };
        for labels in catalog.packs.chunks(64) {
            for (label, list) in labels.iter().zip(in_parallel(labels.iter().collect(), get)) {
                match list? {
                    Some(blocks) => index.add(*label, &blocks),
                    None => bad.push(pack::name(label.number)),
                }
            }
        }
        for stream in Vec::from_iter(index.streams.keys().copied()) {
            let numbers = catalog.streams.get(&stream).map_or(&[][..], |stream| &stream.numbers);
            index.retain(stream, |number, _| {
                let after = numbers.partition_point(|range| range.end <= number);
                numbers.get(after).is_some_and(|range| range.contains(&number))
            });
        }
        Ok((index, bad))
    }

    pub fn get(&self, stream: u64, number: u64) -> Option<&Place> {
        self.streams.get(&stream)?.get(&number)
    }

    /// Whether the copy of `block` in `pack` is the one that counts.
    pub fn counts(&self, pack: u64, block: &Block) -> bool {
        self.get(block.stream, block.number).is_some_and(|place| place.pack == pack)
    }

    /// Takes note of a pack that is newer than all others.
    pub fn add(&mut self, label: Label, blocks: &[Block]) {
        self.packs.insert(
            label.number,
            (label, blocks.iter().map(|block| Block::weight(block.len)).sum()),
        );
        for &Block { stream, number, checksum, len } in blocks {
            let place = Place { checksum, pack: label.number, len };
            if let Some(old) = self.streams.entry(stream).or_default().insert(number, place) {
                release(&mut self.packs, &old);
            }
        }
    }

    /// Forgets the blocks of `stream` that are not `wanted`, which is asked in rising order.
    pub fn retain(&mut self, stream: u64, mut wanted: impl FnMut(u64, &Place) -> bool) {
        let Some(blocks) = self.streams.get_mut(&stream) else { return };
        blocks.retain(|&number, place| {
            let stays = wanted(number, place);
            if !stays {
                release(&mut self.packs, place);
            }
            stays
        });
        if blocks.is_empty() {
            self.streams.remove(&stream);
        }
    }

    /// Forgets the blocks from `end` on.
    pub fn cut(&mut self, stream: u64, end: u64) {
        let cut = self.streams.get_mut(&stream).map(|blocks| blocks.split_off(&end));
        cut.iter().flatten().for_each(|(_, place)| release(&mut self.packs, place));
    }

    pub fn describe(&self, stream: u64) -> Stream {
        let mut described = Stream { numbers: Vec::new(), digest: 0 };
        for (&number, place) in self.streams.get(&stream).into_iter().flatten() {
            push_range(&mut described.numbers, number..number.saturating_add(1));
            let mixed = checksum::of(
                &(u128::from(number) << 64 | u128::from(place.checksum)).to_le_bytes(),
            );
            described.digest = described.digest.wrapping_add(mixed);
        }
        described
    }

    /// Forgets the packs of which nothing is needed, and returns those that are worth sending again
    /// without what is not: the emptiest while there is too much, and the smallest if there are too many.
    pub fn weed(&mut self) -> Vec<Label> {
        self.packs.retain(|_, pack| pack.1 > 0);
        let mut packs: Vec<_> = self.packs.values().copied().collect();
        let needed: u64 = packs.iter().map(|pack| pack.1).sum();
        let (mut total, mut chosen) =
            (packs.iter().map(|pack| pack.0.len).sum::<u64>(), Vec::new());
        packs.sort_by_key(|(label, needed)| std::cmp::Reverse(needed * 1024 / label.len.max(1)));
        while let Some((label, needed)) = packs.pop_if(|_| total > GROWTH * needed + SLACK) {
            total -= label.len.saturating_sub(needed);
            chosen.push(label);
        }
        if packs.len() as u64 > SPARE_PACKS + 2 * total / pack::FULL {
            packs.sort_by_key(|pack| pack.1);
            chosen.extend(packs.iter().take(SPARE_PACKS as usize / 2).map(|pack| pack.0));
        }
        chosen
    }
}

fn release(packs: &mut BTreeMap<u64, (Label, u64)>, place: &Place) {
    packs.entry(place.pack).and_modify(|pack| pack.1 -= Block::weight(place.len));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mirror::pack::Pack;

    /// Changes 1% of the pages at random in each round, and weeds as the sender does.
    #[test]
    fn room_and_traffic_stay_bounded() {
        const PAGES: u64 = 20_000;
        let (mut index, mut random, mut lists) =
            (Index::default(), fastrand::Rng::with_seed(1), BTreeMap::new());
        let (mut sent, mut changed) = (0, 0);
        for round in 0..600 {
            let mut numbers = match round {
                0 => Vec::from_iter(0..PAGES),
                _ => Vec::from_iter((0..PAGES / 100).map(|_| random.u64(..PAGES))),
            };
            changed += numbers.len();
            for _ in 0..2 {
                numbers.sort_unstable();
                numbers.dedup();
                for part in numbers.chunks(2000) {
                    let mut pack = Pack::default();
                    part.iter().for_each(|&number| pack.push(0, number, 0, &[1; 4096]));
                    let label = pack.encode(lists.len() as u64).0;
                    index.add(label, &pack.blocks);
                    lists.insert(label.number, pack.blocks);
                    sent += part.len();
                }
                let chosen = index.weed();
                let blocks = chosen.iter().flat_map(|label| {
                    lists[&label.number].iter().map(|block| (label.number, block))
                });
                numbers = blocks
                    .filter(|(pack, block)| index.counts(*pack, block))
                    .map(|it| it.1.number)
                    .collect();
            }
            let total: u64 = index.packs.values().map(|pack| pack.0.len).sum();
            assert!(
                total <= GROWTH * PAGES * Block::weight(4096) + SLACK && index.packs.len() < 310
            );
        }
        assert!(sent > changed && sent < changed * 3 / 2, "{sent} for {changed}");
    }
}
