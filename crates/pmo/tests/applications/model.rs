//! Random changes to one of each collection, and to std's beside them.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Bound;

use fastrand::Rng;
use pmo::{PBytes, PDeque, POrderedMap, PVec, Persistent, Pool, Reader, Result, Transaction};

#[derive(Persistent)]
pub struct Root {
    /// Of the model, so that a reader can tell a whole commit.
    digest: u64,
    numbers: POrderedMap<i16, [u64; 20]>,
    words: POrderedMap<(String, u8), PBytes>,
    queue: PDeque<u32>,
    list: PVec<u32>,
}

#[derive(Clone, Default, Debug, PartialEq, Hash)]
pub struct Model {
    numbers: BTreeMap<i16, [u64; 20]>,
    words: BTreeMap<(String, u8), Vec<u8>>,
    queue: VecDeque<u32>,
    list: Vec<u32>,
}

impl Root {
    pub fn new(tx: &mut Transaction<'_>) -> Result<Self> {
        let (numbers, words) = (POrderedMap::new(tx)?, POrderedMap::new(tx)?);
        let digest = Model::default().digest();
        Ok(Self { digest, numbers, words, queue: PDeque::new(tx)?, list: PVec::new(tx)? })
    }
}

/// Around the length at which keys leave their nodes, with zeros and shared beginnings.
fn word(random: &mut Rng) -> String {
    let len = [random.usize(..4), random.usize(17..26), 300][random.usize(..5) / 2];
    (0..len)
        .map(|at| if at + 3 < len { 'a' } else { ['\0', 'a', 'é'][random.usize(..3)] })
        .collect()
}

impl Model {
    fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish()
    }

    /// What `reader` sees, which must be a whole commit.
    pub fn read(reader: &Reader<'_>) -> Result<Self> {
        let Some(root) = reader.root::<Root>()? else { return Ok(Self::default()) };
        let root = reader.get(root)?;
        let word = |entry: Result<(_, PBytes)>| {
            entry.and_then(|(key, bytes)| Ok((key, bytes.as_bytes(reader)?.into_owned())))
        };
        let model = Self {
            numbers: root.numbers.iter(reader)?.collect::<Result<_>>()?,
            words: root.words.iter(reader)?.rev().map(word).collect::<Result<_>>()?,
            queue: root.queue.iter(reader)?.collect::<Result<_>>()?,
            list: root.list.to_vec(reader)?,
        };
        assert_eq!(model.digest(), root.digest, "this is no commit");
        assert_eq!(root.words.len(reader)?, model.words.len());
        Ok(model)
    }

    /// One transaction of `steps`, of which `adding` in ten add. It changes `self` even if it fails.
    pub fn change(
        &mut self,
        pool: &Pool,
        steps: usize,
        adding: u8,
        random: &mut Rng,
    ) -> Result<()> {
        let root = pool.root(Root::new)?;
        pool.transaction(|tx| {
            tx.update(root, |tx, root| {
                for _ in 0..steps {
                    match random.u8(..10) < adding {
                        true => self.add(tx, root, random)?,
                        false => self.remove(tx, root, random)?,
                    }
                }
                root.digest = self.digest();
                self.compare_ranges(tx, root, random)
            })
        })
    }

    fn add(&mut self, tx: &mut Transaction<'_>, root: &Root, random: &mut Rng) -> Result<()> {
        let (number, value) = (random.i16(-2000..2000), random.u32(..));
        let wide = [value.into(); 20];
        assert_eq!(root.numbers.insert(tx, &number, &wide)?, self.numbers.insert(number, wide));
        let (key, bytes) =
            ((word(random), random.u8(250..)), vec![value as u8; random.usize(..90)]);
        let stored = PBytes::new(tx, &bytes)?;
        let old = root.words.insert(tx, &key, &stored)?;
        assert_eq!(old.map(|old| old.get(tx)).transpose()?, self.words.insert(key, bytes));
        tx.dispose(old)?;
        match random.bool() {
            true => root.queue.push_back(tx, &value).map(|()| self.queue.push_back(value))?,
            false => root.queue.push_front(tx, &value).map(|()| self.queue.push_front(value))?,
        }
        let index = random.usize(..self.queue.len());
        assert_eq!(root.queue.set(tx, index, &7)?, std::mem::replace(&mut self.queue[index], 7));
        let index = random.usize(..=self.list.len());
        root.list.insert(tx, index, &value).map(|()| self.list.insert(index, value))
    }

    fn remove(&mut self, tx: &mut Transaction<'_>, root: &Root, random: &mut Rng) -> Result<()> {
        let near = random.i16(-2000..2000);
        let number = self.numbers.range(near..).next().map_or(near, |(&number, _)| number);
        assert_eq!(root.numbers.get(tx, &near)?, self.numbers.get(&near).copied());
        assert_eq!(root.numbers.remove(tx, &number)?, self.numbers.remove(&number));
        let (old, expected) = match random.u8(..4) {
            0 => (root.words.pop_first(tx)?, self.words.pop_first()),
            1 => (root.words.pop_last(tx)?, self.words.pop_last()),
            _ => {
                let near = (word(random), 0);
                let key = self.words.range(&near..).next().map_or(near, |(key, _)| key.clone());
                (
                    root.words.remove(tx, &key)?.map(|old| (key.clone(), old)),
                    self.words.remove_entry(&key),
                )
            }
        };
        assert_eq!(old.clone().map(|(key, old)| (key, old.get(tx).unwrap())), expected);
        tx.dispose(old.map(|(_, old)| old))?;
        match random.bool() {
            true => assert_eq!(root.queue.pop_back(tx)?, self.queue.pop_back()),
            false => assert_eq!(root.queue.pop_front(tx)?, self.queue.pop_front()),
        }
        let index = random.usize(..=self.list.len());
        let expected = (index < self.list.len()).then(|| self.list.remove(index));
        assert_eq!(root.list.remove(tx, index).ok(), expected);
        Ok(())
    }

    fn compare_ranges(&self, reader: &Reader<'_>, root: &Root, random: &mut Rng) -> Result<()> {
        let low = random.i16(-2100..2000);
        let [low, high] = [low, low + random.i16(1..900)].map(|end| {
            [Bound::Included(end), Bound::Excluded(end), Bound::Unbounded][random.usize(..5) / 2]
        });
        let (mut ours, mut theirs) =
            (root.numbers.range(reader, (low, high))?, self.numbers.range((low, high)));
        loop {
            let (got, expected) = match random.bool() {
                true => (ours.next(), theirs.next()),
                false => (ours.next_back(), theirs.next_back()),
            };
            assert_eq!(got.transpose()?, expected.map(|(&key, &value)| (key, value)));
            if expected.is_none() {
                break;
            }
        }
        let first = (word(random),);
        let keys: Vec<_> = root.words.prefix(reader, &first)?.map(|it| it.unwrap().0).collect();
        assert!(keys.iter().eq(self.words.keys().filter(|key| key.0 == first.0)));
        assert_eq!(
            (root.queue.front(reader)?, root.queue.back(reader)?),
            (self.queue.front().copied(), self.queue.back().copied())
        );
        Ok(())
    }
}
