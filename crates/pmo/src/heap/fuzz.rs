//! Heaps whose allocator's records are forged.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use super::table::{self, DIRECTORY_END};
use super::{
    Allocator, BASE, BLOCK, CAPACITY, Class, Fault, Map, OWNER_HEADER, Object, Read, Shape, Write,
    collect, mark, object_at, record_volatile, volatile_pointers, write_name,
};
use crate::fuzz::patches;
use crate::storage::{Access, File, Simulator, Storage};

const SIZES: [u64; 7] = [8, 24, 24, 3000, 30_000, 100_000, 300 << 20];
/// Patches land in the first bytes from a site on.
const SITE: usize = 48;

struct Sparse(Arc<dyn File>);

impl Read for Sparse {
    type Error = Fault;

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), Fault> {
        self.0.read_at(offset, out).expect("a read stays within the heap");
        Ok(())
    }

    fn skip_zeros(&self, offset: u64) -> u64 {
        self.0.next_data(offset).unwrap().map_or(u64::MAX, |data| data.start)
    }
}

impl Write for Sparse {
    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        assert!(offset + bytes.len() as u64 <= CAPACITY);
        self.0.write_at(offset, bytes).unwrap();
        Ok(())
    }

    fn write_structure(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.write(offset, bytes)
    }

    fn discard(&mut self, range: Range<u64>) -> Result<(), Fault> {
        self.0.punch_hole(range).unwrap();
        Ok(())
    }
}

fn allocate(memory: &mut Sparse, allocator: &mut Allocator, size: u64) -> Result<Object, Fault> {
    let shape = Shape::of(size, 16);
    let object = Object { offset: allocator.reserve(memory, shape, 16)?, size, shape, tag: 0 };
    mark(memory, &object).map(|()| object)
}

/// A heap in two zones, with a chain of objects and some names, and where its records are.
static SAMPLE: LazyLock<(Simulator, Vec<u64>)> = LazyLock::new(|| {
    let disk = Simulator::new();
    let mut memory = Sparse(disk.create("heap").unwrap());
    memory.0.set_len(CAPACITY).unwrap();
    let mut make = || {
        let mut allocator = Allocator::new(&Map::load(&memory)?, CAPACITY);
        let (mut sites, mut previous) = (vec![OWNER_HEADER.end, DIRECTORY_END], 0);
        for (number, size) in (0..).zip(SIZES.into_iter().chain([70_000])) {
            let object = allocate(&mut memory, &mut allocator, size)?;
            memory.write(object.offset, &u64::to_le_bytes(previous))?;
            previous = BASE + object.offset;
            sites.extend([object.offset, table::place_of_reserved(&memory, object.offset)?]);
            sites.push((object.offset + 1).next_multiple_of(BLOCK) - SITE as u64);
            if number % 2 == 1 {
                let slot = allocator.reserve(&mut memory, Shape::Slot(Class::NAME), 16)?;
                write_name(&mut memory, slot, &[b'0' + number], object, 0)?;
                sites.extend([slot, (slot + 1).next_multiple_of(BLOCK) - SITE as u64]);
            }
        }
        record_volatile(&mut memory, &[1 << 20..1 << 30, 1 << 46..1 << 47]).map(|()| sites)
    };
    let sites = make().unwrap();
    memory.0.sync().unwrap();
    (disk, sites)
});

/// What `check` and the start of a run do to a heap. One that passes has no overlapping objects,
/// also after further allocations.
pub fn allocator(input: &[u8]) -> bool {
    let (disk, sites) = &*SAMPLE;
    let mut memory = Sparse(disk.fork().open("heap", Access::Write).unwrap());
    for patch in patches(input) {
        let site = sites[patch.place(sites.len())];
        let mut bytes = memory.array::<SITE>(site).unwrap();
        patch.apply(&mut bytes);
        memory.write(site, &bytes).unwrap();
    }
    sites.iter().for_each(|&site| _ = object_at(&memory, site));
    let Ok(map) = check(&memory) else { return false };
    volatile_pointers(&map, &memory, true, |_| {}).unwrap();
    record_volatile(&mut memory, &[1..2, 3..4]).unwrap();
    collect(&map, &mut memory).unwrap();
    let mut allocator = Allocator::new(&check(&memory).unwrap(), CAPACITY);
    for size in SIZES {
        match allocate(&mut memory, &mut allocator, size) {
            Ok(object) => assert_eq!(object_at(&memory, object.offset), Ok(object)),
            Err(fault) => assert!(matches!(fault, Fault::Full(_)), "{fault}"),
        }
    }
    check(&memory).unwrap();
    true
}

fn check(memory: &Sparse) -> Result<Map, Fault> {
    let (map, mut end) = (Map::load(memory)?, BLOCK);
    for object in map.objects(memory) {
        let object = object?;
        assert!(object.offset >= end && object.size <= object.shape.size());
        end = object.offset + object.shape.size();
    }
    map.names(memory).map(|_| map)
}

#[test]
fn forged_records_are_refused_or_make_a_heap_that_works() {
    crate::fuzz::feed(500, allocator);
}
