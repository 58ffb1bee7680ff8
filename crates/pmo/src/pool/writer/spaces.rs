//! What only spaces do: they have named objects in place of a root, and an ownership in their header.

use super::Locked;
use super::memory::Structure;
use crate::Result;
use crate::heap::{self, BLOCK, Class, Name, Object, Shape, Write};
use crate::store::{Contents, Progress};

/// Arrays that lie a large power of two apart clash in the CPU's caches, which slowed a loop over
/// three of them by a third. So one whose size is a multiple of this gets a free block before it.
const STAGGERED: u64 = 1 << 20;

impl Locked<'_> {
    /// A zeroed object that shares its pages with no other.
    pub fn alloc_blocks(&mut self, size: u64) -> Result<Object> {
        let shape = Shape::of(size, BLOCK);
        let gap = if shape.size().is_multiple_of(STAGGERED) { BLOCK } else { 0 };
        let offset = self.change(None, |heap, memory| {
            let start = heap.allocator.reserve(memory, Shape::Blocks(gap + shape.size()), BLOCK)?;
            if gap > 0 {
                heap.allocator.give_back(memory, Shape::Blocks(gap), start)?;
            }
            Ok(start + gap)
        })?;
        self.make_live(None, Object { offset, size, shape, tag: 0 })
    }

    /// Names `object`, which was just allocated, or else frees it. `word` is kept with the name.
    pub fn name(&mut self, object: Object, name: &[u8], word: u64) -> Result<Name> {
        let named = self.change(None, |heap, memory| {
            let slot = heap.allocator.reserve(memory, Shape::Slot(Class::NAME), 16)?;
            heap::write_name(memory, slot, name, object, word)
        });
        let name = named.inspect_err(|_| drop(self.free(None, object.offset)))?;
        self.writer.unsaved.insert(name.record.offset, name.record);
        Ok(name)
    }

    /// Commits the contents of `from` in place of its own. The mapping is then only fit for detaching.
    pub fn restore(&mut self, from: &Contents) -> Result<()> {
        self.writer.store.restore(from, &Progress::default())?;
        self.writer.structure = Structure::default();
        Ok(())
    }

    /// Stores bytes of the header in a commit of their own, which takes no plain store along.
    pub fn commit_header(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let mut old = vec![0; bytes.len()];
        self.pool.mapping.get(offset, &mut old);
        let write = |locked: &mut Self, bytes: &[u8]| {
            locked.change(None, |_, memory| memory.write_structure(offset, bytes))
        };
        write(self, bytes)?;
        self.writer.commit_structure().inspect_err(|_| drop(write(self, &old)))
    }
}
