//! The allocator against a model, on sparse memory that can forget what did not commit.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

/// Bytes as the program sees them, and as a crash would leave them.
#[derive(Default)]
struct Sparse {
    seen: BTreeMap<u64, u8>,
    committed: BTreeMap<u64, u8>,
}

fn store(bytes: &mut BTreeMap<u64, u8>, offset: u64, new: &[u8]) {
    for (at, &byte) in (offset..).zip(new) {
        if byte == 0 {
            bytes.remove(&at)
        } else {
            bytes.insert(at, byte)
        };
    }
}

impl Read for Sparse {
    type Error = Fault;

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), Fault> {
        out.fill(0);
        for (at, &byte) in self.seen.range(offset..offset + out.len() as u64) {
            out[(at - offset) as usize] = byte;
        }
        Ok(())
    }

    fn skip_zeros(&self, offset: u64) -> u64 {
        self.seen.range(offset..).next().map_or(u64::MAX, |(&at, _)| at)
    }
}

impl Write for Sparse {
    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        store(&mut self.seen, offset, bytes);
        Ok(())
    }

    fn write_structure(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        store(&mut self.committed, offset, bytes);
        self.write(offset, bytes)
    }

    fn discard(&mut self, range: Range<u64>) -> Result<(), Fault> {
        self.seen.retain(|at, _| !range.contains(at));
        self.committed.retain(|at, _| !range.contains(at));
        Ok(())
    }
}

struct Heap {
    memory: Sparse,
    allocator: Allocator,
}

impl Heap {
    fn open(memory: Sparse, limit: u64) -> Self {
        Self { allocator: Allocator::new(&Map::load(&memory).unwrap(), limit), memory }
    }

    fn allocate(&mut self, size: u64, align: u64) -> Result<Object, Fault> {
        let shape = Shape::of(size, align);
        let offset = self.allocator.reserve(&mut self.memory, shape, align)?;
        let object = Object { offset, size, shape, tag: size as u16 };
        mark(&mut self.memory, &object).map(|()| object)
    }

    fn name(&mut self, name: &str, object: Object) {
        let slot = self.allocator.reserve(&mut self.memory, Shape::Slot(Class::NAME), 1).unwrap();
        write_name(&mut self.memory, slot, name.as_bytes(), object, 0).unwrap();
    }

    fn point(&mut self, from: u64, to: u64) {
        self.memory.write(from, &(BASE + to).to_le_bytes()).unwrap();
    }

    fn map(&self) -> Map {
        Map::load(&self.memory).unwrap()
    }
}

#[derive(Debug, Clone)]
enum Step {
    Allocate(u64, u64),
    Free(prop::sample::Index),
    Commit,
    Crash,
}

fn step() -> impl Strategy<Value = Step> {
    let size = prop_oneof![0..64_u64, 9_000..40_000_u64, 0..300_000_u64, Just(300 << 20)];
    let align = prop_oneof![4 => Just(4), 1 => 0..20_u32];
    prop_oneof![
        8 => (size, align).prop_map(|(size, align)| Step::Allocate(size, 1 << align)),
        6 => any::<prop::sample::Index>().prop_map(Step::Free),
        2 => Just(Step::Commit),
        1 => Just(Step::Crash),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn objects_never_overlap_and_a_crash_keeps_exactly_the_committed(steps in vec(step(), 1..150)) {
        let mut heap = Heap::open(Sparse::default(), CAPACITY);
        let (mut live, mut committed, mut freed) = (Vec::new(), Vec::new(), Vec::<Object>::new());
        for step in steps {
            match step {
                Step::Allocate(size, align) => {
                    let new = heap.allocate(size, align).unwrap();
                    prop_assert_eq!(new.offset % align, 0);
                    for old in live.iter().chain(&freed) {
                        let Object { offset, shape, .. } = *old;
                        prop_assert!(offset + shape.size() <= new.offset || new.offset + size <= offset);
                    }
                    // What an object leaves behind must never pass for metadata.
                    let tail = size.min(40);
                    heap.memory.write(new.offset + size - tail, &vec![1; tail as usize]).unwrap();
                    live.push(new);
                }
                Step::Free(index) if !live.is_empty() => {
                    let object = live.swap_remove(index.index(live.len()));
                    prop_assert_eq!(object_at(&heap.memory, object.offset), Ok(object));
                    if let Shape::Slot(class) = object.shape {
                        heap.allocator.adopt(&heap.memory, class, object.offset).unwrap();
                    }
                    unmark(&mut heap.memory, &object).unwrap();
                    let again = object_at(&heap.memory, object.offset);
                    prop_assert_eq!(again, Err(Fault::NotLive(object.offset)));
                    freed.push(object);
                }
                Step::Free(_) | Step::Commit => {
                    (heap.memory.committed, committed) = (heap.memory.seen.clone(), live.clone());
                    for object in freed.drain(..) {
                        heap.allocator.give_back(&mut heap.memory, object.shape, object.offset).unwrap();
                    }
                }
                Step::Crash => {
                    (heap.memory.seen, live) = (heap.memory.committed.clone(), committed.clone());
                    freed.clear();
                    heap = Heap::open(heap.memory, CAPACITY);
                }
            }
        }
        live.sort_by_key(|object| object.offset);
        prop_assert_eq!(heap.map().objects(&heap.memory).collect::<Result<Vec<_>, _>>(), Ok(live));
    }

    #[test]
    fn damaged_metadata_never_panics(damage in vec((0..3_usize, 0..64_u64, any::<u8>()), 1..6)) {
        let mut heap = Heap::open(Sparse::default(), CAPACITY);
        let objects = [20, 20, 100_000].map(|size| heap.allocate(size, 16).unwrap());
        heap.name("root", objects[0]);
        for (area, at, byte) in damage {
            let start = [OWNER_HEADER.end, BLOCK + 16, objects[0].offset + BLOCK - 64][area];
            heap.memory.write(start + at, &[byte]).unwrap();
        }
        if let Ok(map) = Map::load(&heap.memory) {
            let _ = collect(&map, &mut heap.memory);
            for object in map.objects(&heap.memory).flatten() {
                prop_assert!(object.size <= object.shape.size() && object.offset >= BLOCK);
            }
        }
    }
}

#[test]
fn a_full_heap_refuses_and_recovers_its_space() {
    let mut heap = Heap::open(Sparse::default(), 6 * BLOCK);
    let object = heap.allocate(4 * BLOCK, 16).unwrap();
    assert_eq!(heap.allocate(1, 16), Err(Fault::Full(BLOCK)));
    assert!(matches!(heap.allocate(u64::MAX, 16), Err(Fault::Full(_))));
    unmark(&mut heap.memory, &object).unwrap();
    heap.allocator.give_back(&mut heap.memory, object.shape, object.offset).unwrap();
    assert!(heap.allocate(1, 16).is_ok());
}

#[test]
fn collection_follows_interior_unaligned_and_distant_pointers() {
    let mut heap = Heap::open(Sparse::default(), CAPACITY);
    let [root, inner, huge, far, lost, cycle] =
        [64, 64, 1 << 40, 8, 64, 64].map(|size| heap.allocate(size, 16).unwrap());
    heap.name("root", root);
    for size in [500, 100_000] {
        heap.allocate(size, 16).unwrap();
    }
    heap.point(root.offset + 3, inner.offset + 40);
    heap.point(inner.offset, huge.offset + (1 << 39));
    heap.point(huge.offset + (1 << 38) - 3, far.offset);
    heap.point(lost.offset, cycle.offset);
    heap.point(cycle.offset, lost.offset);
    let map = heap.map();
    collect(&map, &mut heap.memory).unwrap();
    let mut kept = vec![root, inner, huge, far];
    kept.sort_by_key(|object| object.offset);
    assert_eq!(heap.map().objects(&heap.memory).collect::<Result<Vec<_>, _>>(), Ok(kept));
}

#[test]
fn only_words_within_noted_ranges_are_volatile_pointers() {
    let mut heap = Heap::open(Sparse::default(), CAPACITY);
    let object = heap.allocate(24, 16).unwrap();
    record_volatile(&mut heap.memory, &[0x7000..0x9000, 0x7100..0x7200]).unwrap();
    let words = [0x6fff_u64, 0x8000, 0x9000].map(u64::to_le_bytes);
    heap.memory.write(object.offset, words.as_flattened()).unwrap();
    for (collected, expected) in [(false, vec![(object.offset + 8, 0x8000)]), (true, vec![])] {
        let mut found = Vec::new();
        let note = |word: VolatilePointer| found.push((word.offset, word.value));
        volatile_pointers(&heap.map(), &heap.memory, collected, note).unwrap();
        assert_eq!(found, expected);
    }
}
