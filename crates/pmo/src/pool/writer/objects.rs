//! Allocating, freeing and resizing objects, in a transaction or outside one.

use std::ops::Range;

use super::memory::Memory;
use super::{Heap, Locked, Part, TxId};
use crate::Result;
use crate::heap::{self, Allocator, BLOCK, Fault, Map, Object, Read, Shape, Write};
use crate::pool::header::Header;

const ALIGN: u64 = 16;
/// With more undo than this, a change of at least `WIDE_RANGE` bytes saves all of a small object.
const HEAVY_UNDO: usize = 1 << 20;
const WIDE_RANGE: u64 = 256;
/// Without commits, changes of structure pile up only this far.
const HEAVY_STRUCTURE: usize = 16 << 20;
/// Among more fresh objects than this, hashing finds one faster than searching.
const MANY_FRESH: usize = 64;

impl Locked<'_> {
    /// Gives a new pool its size.
    pub fn start_with(&mut self, size: u64) -> Result<()> {
        self.change(None, |_, memory| memory.grow(size))?;
        self.writer.commit_structure()
    }

    /// A zeroed object, whose type has `tag`.
    pub fn alloc(&mut self, tx: Option<TxId>, size: u64, tag: u16) -> Result<Object> {
        if size > self.pool.label.limit {
            return Err(self.pool.fault(Fault::Full(size)));
        }
        if self.writer.structure.weight > HEAVY_STRUCTURE {
            self.writer.commit_structure()?;
        }
        let shape = Shape::of(size, ALIGN);
        self.reclaim();
        let offset = match self.pool.mapping.history.writing() {
            0 => self.change(None, |heap, memory| heap.allocator.reserve(memory, shape, ALIGN))?,
            _ => self.reserve_unsuspected(shape)?,
        };
        self.make_live(tx, Object { offset, size, shape, tag })
    }

    /// Zeroes and marks an object whose space is reserved.
    pub(super) fn make_live(&mut self, tx: Option<TxId>, object: Object) -> Result<Object> {
        let Object { offset, size, shape, .. } = object;
        self.change(tx, |heap, memory| {
            Header::within(object, memory.pool.mapping.size())?;
            if let Shape::Slot(_) = shape {
                memory.pool.mapping.keep(offset..offset + size)?;
            }
            heap::mark(memory, &object)?;
            if let Shape::Blocks(bytes) = shape {
                heap.large.insert(offset);
                memory.pool.mapping.drop_pages(offset..offset + bytes);
            } else {
                memory.pool.mapping.fill_zero(offset..offset + size);
            }
            Ok(())
        })?;
        let writer = &mut *self.writer;
        if writer.quarantine.clear(offset) {
            self.pool.reuse.note([offset as u32]);
        }
        let list =
            tx.map_or(&mut writer.unsaved, |tx| &mut writer.parts.entry(tx).or_default().fresh);
        list.insert(object.offset, object);
        Ok(object)
    }

    pub fn free(&mut self, tx: Option<TxId>, offset: u64) -> Result<()> {
        let object = self.changeable(tx, offset)?;
        self.release(tx, object)
    }

    pub(super) fn release(&mut self, tx: Option<TxId>, object: Object) -> Result<()> {
        self.change(tx, |heap, memory| {
            match object.shape {
                Shape::Slot(class) => heap.allocator.adopt(memory, class, object.offset)?,
                Shape::Blocks(_) => memory.pool.bounds.forget(&object),
            }
            heap::unmark(memory, &object)
        })?;
        match tx {
            Some(tx) => self.writer.parts.entry(tx).or_default().freed.push(object),
            None if self.writer.unsaved.remove(&object.offset).is_some() => self.give_back(object),
            None => self.writer.freed.push(object),
        }
        Ok(())
    }

    /// Makes space reusable that no commit shows as live.
    pub(super) fn give_back(&mut self, object: Object) {
        if self.pool.mapping.history.is_used() {
            self.writer.quarantine.suspect(&object);
        }
        self.give_back_space(object.shape, object.offset);
    }

    pub(super) fn give_back_space(&mut self, shape: Shape, offset: u64) {
        let object = Object { offset, size: 0, shape, tag: 0 };
        // With damaged records the space stays unused, which is the safe outcome.
        let _ = self.change(None, |heap, memory| {
            heap.allocator.give_back(memory, object.shape, object.offset)?;
            let block = object.offset - object.offset % BLOCK;
            if heap.allocator.is_free(block) {
                memory.pool.bounds.forget(&object);
            }
            if let Shape::Blocks(bytes) = object.shape {
                heap.large.remove(&block);
                memory.pool.mapping.drop_pages(block..block + bytes);
            } else if heap.allocator.is_free(block) {
                memory.discard(block..block + BLOCK)?;
            } else {
                memory.clear_pages_within(object.offset..object.offset + object.shape.size());
            }
            Ok(())
        });
    }

    /// Resizes in place if the object's space suits, and else moves it. New bytes are zero.
    pub fn realloc(&mut self, tx: Option<TxId>, offset: u64, size: u64) -> Result<Object> {
        let old = self.changeable(tx, offset)?;
        if Shape::of(size, ALIGN) != old.shape {
            let new = self.alloc(tx, size, old.tag)?;
            let kept = self.pool.mapping.keep(new.offset..new.offset + size.min(old.size));
            kept.map_err(|fault| self.pool.fault(fault))?;
            self.pool.mapping.copy(offset, new.offset, size.min(old.size));
            return self.release(tx, old).map(|()| new);
        }
        let new = Object { size, ..old };
        self.pool.bounds.forget(&old);
        self.change(tx, |_, memory| {
            memory.write_zeros(offset + old.size.min(size)..offset + size)?;
            heap::mark(memory, &new)
        })?;
        if let Some(tx) = tx {
            let part = self.writer.parts.entry(tx).or_default();
            part.resized.insert(offset);
            part.saved.remove(&offset);
            part.fresh.entry(offset).and_modify(|fresh| fresh.size = size.max(fresh.size));
        }
        Ok(new)
    }

    /// Makes `range`, which must lie within one live object, a part of a transaction.
    pub fn add(&mut self, tx: TxId, range: Range<u64>) -> Result<()> {
        let object = self.pool.enclose(self.containing(range.start)?, range.clone())?;
        self.add_within(tx, &object, range)
    }

    /// The live object whose space holds `offset`.
    pub fn containing(&mut self, offset: u64) -> Result<Option<Object>> {
        self.change(None, |heap, memory| {
            let found = match heap::object_within(memory, offset - offset % BLOCK, offset)? {
                None => match heap.large.range(..=offset).next_back() {
                    Some(&start) => heap::object_within(memory, start, offset)?,
                    None => None,
                },
                found => found,
            };
            found.map(|object| Header::within(object, memory.pool.mapping.size())).transpose()
        })
    }

    pub fn add_within(&mut self, tx: TxId, object: &Object, range: Range<u64>) -> Result<()> {
        let (part, mapping) = (self.writer.part(tx), &self.pool.mapping);
        let mut save = || {
            mapping.keep(range.clone())?;
            if part.saved.contains(&object.offset) {
                return Ok(());
            } else if part.fresh.contains_key(&object.offset) {
                part.saved.extend((part.fresh.len() > MANY_FRESH).then_some(object.offset));
                return Ok(());
            }
            // A long transaction comes back to the same objects. Only one that makes a version
            // has all of an object to itself.
            let wide = range.end - range.start >= WIDE_RANGE && object.size <= crate::PAGE as u64;
            if wide && part.undo.weight() > HEAVY_UNDO && mapping.history.writing() != 0 {
                part.undo.save(mapping, object.offset..object.offset + object.size)?;
                part.saved.insert(object.offset);
                return Ok(());
            }
            part.undo.save(mapping, range.clone())
        };
        save().map_err(|fault| self.pool.fault(fault))
    }

    pub fn set_root(&mut self, tx: TxId, offset: u64) -> Result<()> {
        self.change(Some(tx), |_, memory| memory.write(Header::ROOT, &offset.to_le_bytes()))
    }

    /// Makes a root for C, or moves it to a larger object, in a commit of its own.
    pub fn grow_root(&mut self, old: Option<Object>, size: u64) -> Result<Object> {
        let kept = old.map_or(0..0, |old| old.offset..old.offset + old.size);
        let touches = |range: &Range<u64>| {
            range.start == Header::ROOT || (range.start < kept.end && kept.start < range.end)
        };
        let changes = |part: &Part| {
            part.resized.contains(&kept.start) || part.undo.ranges().iter().any(touches)
        };
        if self.writer.parts.values().any(changes) {
            return Err(self
                .pool
                .refuse(libc::EBUSY, "its root cannot grow while a transaction changes it"));
        }
        // Stores that no `psync` has taken yet must move along, and must not be committed.
        let buffer = || self.pool.buffer(kept.end - kept.start);
        let (mut committed, mut current) = (buffer()?, buffer()?);
        self.writer.store.read_bytes(kept.start, &mut committed)?;
        self.pool.mapping.get(kept.start, &mut current);
        let tx = super::new_id();
        let mut replace = || {
            let new = self.alloc(Some(tx), size, old.map_or(0, |old| old.tag))?;
            self.pool.mapping.put(new.offset, &committed);
            self.set_root(tx, new.offset)?;
            old.map_or(Ok(()), |old| self.release(Some(tx), old))?;
            self.commit(tx).map(|()| new)
        };
        let new = replace().inspect_err(|_| self.abort(tx))?;
        self.pool.mapping.put(new.offset, &current);
        Ok(new)
    }

    /// The live object at `offset`, unless it is the root or another transaction's.
    fn changeable(&mut self, tx: Option<TxId>, offset: u64) -> Result<Object> {
        let root = self.change(None, |_, memory| memory.array(Header::ROOT))?;
        if u64::from_le_bytes(root) == offset {
            return Err(self.pool.refuse(libc::EINVAL, "its root cannot be freed or reallocated"));
        }
        self.available(tx, offset)
    }

    /// The live object at `offset`, unless it is another transaction's.
    pub(super) fn available(&mut self, tx: Option<TxId>, offset: u64) -> Result<Object> {
        let object = self.change(None, |_, memory| {
            Header::within(heap::object_at(memory, offset)?, memory.pool.mapping.size())
        })?;
        let mut others = self.writer.parts.iter().filter(|&(&id, _)| Some(id) != tx);
        if others
            .any(|(_, part)| part.fresh.contains_key(&offset) || part.resized.contains(&offset))
        {
            let why = format!(
                "the object at offset {offset:#x} belongs to another thread's open transaction"
            );
            return Err(self.pool.refuse(libc::EBUSY, why));
        }
        Ok(object)
    }

    pub(super) fn change<T>(
        &mut self,
        tx: Option<TxId>,
        change: impl FnOnce(&mut Heap, &mut Memory<'_>) -> Result<T, Fault>,
    ) -> Result<T> {
        let (pool, writer) = (self.pool, &mut *self.writer);
        let heap = match &mut writer.heap {
            Some(heap) => heap,
            none => {
                let map = Map::load(&pool.mapping).map_err(|fault| pool.fault(fault))?;
                none.insert(Heap {
                    allocator: Allocator::new(&map, pool.label.limit),
                    large: map.large().collect(),
                })
            }
        };
        let undo = tx.map(|tx| &mut writer.parts.entry(tx).or_default().undo);
        change(heap, &mut Memory { pool, structure: &mut writer.structure, undo })
            .map_err(|fault| pool.fault(fault))
    }
}
