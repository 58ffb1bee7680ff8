//! The keeper's side of dependence tracking: which regions may be kept, and in which order.
//!
//! A key is passed on only after its region's first entry is in the ring. So a key that is not held
//! here belongs to a region that is already kept.

use std::collections::{BTreeMap, HashMap};

use super::{Entry, Key, Kind, NONE};

struct Held<P> {
    /// Payloads, with their positions in the ring.
    parts: Vec<(u64, P)>,
    saw: Vec<Key>,
    finished: bool,
    /// For a finished region, an unfinished one that it transitively saw; `NONE` while in doubt.
    blocker: Key,
    /// For an unfinished region, those whose blocker it is.
    blocked: Vec<Key>,
}

/// Regions that may be kept now, all or none.
pub struct Kept<P> {
    /// Their payloads, in the order of publication.
    pub parts: Vec<(u64, P)>,
    /// How many of them had a payload.
    pub regions: u64,
}

impl<P> Default for Kept<P> {
    fn default() -> Self {
        Self { parts: Vec::new(), regions: 0 }
    }
}

impl<P> Kept<P> {
    fn add(&mut self, mut region: Held<P>) {
        self.regions += u64::from(!region.parts.is_empty());
        self.parts.append(&mut region.parts);
    }
}

/// The regions that are held back.
pub struct Dependence<P> {
    held: BTreeMap<Key, Held<P>>,
    /// Finished regions that [`Dependence::settle`] has to look at.
    in_doubt: Vec<Key>,
}

impl<P> Default for Dependence<P> {
    fn default() -> Self {
        Self { held: BTreeMap::new(), in_doubt: Vec::new() }
    }
}

impl<P> Dependence<P> {
    /// Whether `entry` is a whole region that may be kept at once, without [`Dependence::add`].
    #[inline]
    pub fn passes(&self, entry: &Entry<'_>) -> bool {
        entry.kind == Kind::Last
            && entry.key == entry.position + 1
            && !entry.saw.iter().any(|&key| self.holds(key))
    }

    /// Notes an entry. What it returns must be kept before the next entry is looked at, since a
    /// region that saw nothing leaves no trail.
    pub fn add(&mut self, entry: &Entry<'_>, payload: Option<P>) -> Kept<P> {
        let (key, mut kept) = (entry.key, Kept::default());
        let mut region = match self.held.remove(&key) {
            Some(region) => region,
            None => {
                Held { parts: vec![], saw: vec![], finished: false, blocker: NONE, blocked: vec![] }
            }
        };
        region.parts.extend(payload.map(|payload| (entry.position, payload)));
        region.saw.extend(entry.saw.iter().filter(|&&seen| self.holds(seen)));
        if entry.kind == Kind::Last && !region.finished {
            region.finished = true;
            region.saw.retain(|&seen| self.holds(seen));
            self.in_doubt.append(&mut region.blocked);
            if region.saw.is_empty() {
                kept.add(region);
                return kept;
            }
            self.in_doubt.push(key);
        }
        self.held.insert(key, region);
        kept
    }

    /// Takes out every region that transitively saw only finished ones. Cycles come out together.
    pub fn settle(&mut self) -> Kept<P> {
        if self.in_doubt.is_empty() {
            return Kept::default();
        }
        let in_doubt = std::mem::take(&mut self.in_doubt);
        for &key in &in_doubt {
            self.region(key).blocker = NONE;
        }
        let (mut seen_by, mut blocked) = (HashMap::<Key, Vec<Key>>::new(), Vec::new());
        for &key in &in_doubt {
            for seen in &self.held[&key].saw {
                match self.held.get(seen) {
                    None => {}
                    Some(Held { finished: false, .. }) => blocked.push((key, *seen)),
                    Some(Held { blocker: NONE, .. }) => seen_by.entry(*seen).or_default().push(key),
                    Some(Held { blocker, .. }) => blocked.push((key, *blocker)),
                }
            }
        }
        while let Some((key, blocker)) = blocked.pop() {
            if self.region(key).blocker == NONE {
                self.region(key).blocker = blocker;
                self.region(blocker).blocked.push(key);
                blocked.extend(seen_by.remove(&key).into_iter().flatten().map(|by| (by, blocker)));
            }
        }
        let mut kept = Kept::default();
        for key in in_doubt {
            if self.region(key).blocker == NONE {
                self.held.remove(&key).into_iter().for_each(|region| kept.add(region));
            }
        }
        kept.parts.sort_unstable_by_key(|&(position, _)| position);
        kept
    }

    #[inline]
    pub fn holds(&self, key: Key) -> bool {
        self.held.contains_key(&key)
    }

    /// The oldest region that is held back.
    pub fn oldest(&self) -> Option<Key> {
        self.held.keys().next().copied()
    }

    /// Whether the region is held back only by what it saw.
    pub fn is_blocked(&self, key: Key) -> bool {
        self.held.get(&key).is_some_and(|region| region.finished)
    }

    /// How many regions are held back.
    pub fn count(&self) -> usize {
        self.held.len()
    }

    fn region(&mut self, key: Key) -> &mut Held<P> {
        self.held.get_mut(&key).expect("regions in doubt and their blockers are held")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    /// The definition: finished, and all that it transitively saw too.
    fn keepable(saw: &BTreeMap<Key, Vec<Key>>, open: &[Key]) -> BTreeSet<Key> {
        let mut keys: BTreeSet<_> = saw.keys().copied().filter(|key| !open.contains(key)).collect();
        while let Some(&key) = keys.iter().find(|key| saw[key].iter().any(|s| !keys.contains(s))) {
            keys.remove(&key);
        }
        keys
    }

    proptest! {
        #[test]
        fn exactly_the_keepable_regions_are_kept(
            steps in vec((0..4_usize, any::<bool>(), vec(any::<Index>(), 0..3), any::<bool>()), 1..60),
        ) {
            let (mut dependence, mut open) = (Dependence::default(), [NONE; 4]);
            let (mut graph, mut kept) = (BTreeMap::<Key, Vec<Key>>::new(), BTreeSet::new());
            for (position, (thread, last, picks, settle)) in (0..).zip(steps) {
                let known: Vec<_> = graph.keys().copied().collect();
                let saw = picks.iter().filter(|_| !known.is_empty()).map(|pick| *pick.get(&known));
                let saw: Vec<_> = saw.collect();
                let key = if open[thread] == NONE { position + 1 } else { open[thread] };
                open[thread] = if last { NONE } else { key };
                graph.entry(key).or_default().extend(&saw);
                let kind = if last { Kind::Last } else { Kind::Part };
                let entry = Entry { kind, position, key, saw: &saw, payload: &[] };
                if dependence.passes(&entry) {
                    kept.insert(key);
                } else {
                    kept.extend(dependence.add(&entry, Some(key)).parts.iter().map(|part| part.1));
                }
                if settle {
                    let parts = dependence.settle().parts;
                    prop_assert!(parts.is_sorted());
                    kept.extend(parts.iter().map(|part| part.1));
                    prop_assert_eq!(&kept, &keepable(&graph, &open));
                }
                prop_assert!(kept.is_subset(&keepable(&graph, &open)));
            }
        }
    }
}
