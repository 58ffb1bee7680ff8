//! Moving objects, and patching what refers to them, in one transaction a slice.
//!
//! An object moves only if it has a type, is neither the root nor pinned, and has references, all
//! of which are fields that a type declares, in the same pool.

use std::ops::Range;

use super::compact::{LONG_SLICE, LOOK, Pass};
use super::{Locked, TxId};
use crate::Result;
use crate::heap::{self, BLOCK, Object, Shape};
use crate::pool::header::Header;
use crate::pool::layout::{Layouts, OID};

/// An ObjectID within a live object.
struct Referrer {
    holder: Object,
    at: u64,
    oid: u64,
}

struct Slice<'a> {
    pass: &'a mut Pass,
    tx: TxId,
    layouts: Layouts,
    root: Option<Object>,
    budget: u64,
    spent: u64,
}

impl Locked<'_> {
    /// Moves objects that lie below `top`, the highest first. Returns the `top` to go on with.
    pub(super) fn move_down(&mut self, pass: &mut Pass, top: u64, budget: u64) -> Result<u64> {
        let (layouts, root) =
            self.change(None, |_, memory| Ok((Layouts::load(memory)?, Header::root(memory)?)))?;
        let (tx, before) = (super::new_id(), pass.report.moved_objects);
        let mut slice = Slice { pass, tx, layouts, root, budget, spent: 0 };
        let mut run = || {
            let top = self.visit_below(&mut slice, top)?;
            if slice.pass.report.moved_objects > before {
                self.commit(tx)?;
                self.outlast_readers()?;
            }
            Ok(top)
        };
        run().inspect_err(|_| self.abort(tx))
    }

    fn visit_below(&mut self, slice: &mut Slice<'_>, mut top: u64) -> Result<u64> {
        while top > BLOCK && slice.spent <= slice.budget {
            let block = (top - 1) - (top - 1) % BLOCK;
            let objects = self.change(None, |_, memory| heap::objects_in(memory, block))?;
            for object in objects.into_iter().rev().filter(|object| object.offset < top) {
                self.visit(slice, object)?;
                if slice.spent > slice.budget {
                    return Ok(object.offset);
                }
            }
            (top, slice.spent) = (block, slice.spent + LOOK);
        }
        Ok(top)
    }

    fn visit(&mut self, slice: &mut Slice<'_>, old: Object) -> Result<()> {
        slice.spent += LOOK;
        Header::within(old, self.pool.mapping.size()).map_err(|fault| self.pool.fault(fault))?;
        // Moving whole blocks frees addresses but no disk space, which is not worth a long pause.
        let unwieldy =
            matches!(old.shape, Shape::Blocks(_)) && old.size > slice.budget.min(LONG_SLICE);
        let anchored = old.tag & Header::PINNED != 0 || slice.root == Some(old);
        if old.tag == 0 || anchored || unwieldy || self.is_named_outside(slice, &old) {
            return Ok(());
        }
        let referrers = self.referrers(slice, &old)?;
        if referrers.is_empty() || !self.all_declared(slice, &referrers)? {
            return Ok(());
        }
        let Some(new) = self.room_below(slice, &old)? else { return Ok(()) };

        let (mapping, tx) = (&self.pool.mapping, slice.tx);
        self.make_live(Some(tx), new)?;
        mapping.copy(old.offset, new.offset, old.size);
        for Referrer { holder, at, oid } in referrers {
            let (holder, at) =
                if holder == old { (new, at - old.offset + new.offset) } else { (holder, at) };
            let oid = oid - old.offset + new.offset;
            self.add_within(tx, &holder, at..at + OID)?;
            mapping.put(at, &oid.to_le_bytes());
            slice.pass.index.insert(oid, at);
            slice.spent += LOOK;
        }
        let copied = slice.pass.index.scan(mapping, new.offset..new.offset + new.size);
        copied.map_err(|fault| self.pool.fault(fault))?;
        slice.spent += old.size;
        slice.pass.report.moved_objects += 1;
        slice.pass.report.moved_bytes += old.size;
        self.release(Some(tx), old)
    }

    fn is_named_outside(&self, slice: &Slice<'_>, object: &Object) -> bool {
        let (oids, first) = (&slice.pass.outside.oids, self.pool.oid(object.offset));
        let next = oids.get(oids.partition_point(|&oid| oid < first));
        next.is_some_and(|oid| oid - first < object.shape.size())
    }

    /// The live ObjectIDs that name a byte of the space of `object`.
    fn referrers(&mut self, slice: &Slice<'_>, object: &Object) -> Result<Vec<Referrer>> {
        let space: Range<u64> = object.offset..object.offset + object.shape.size();
        let mut found = Vec::new();
        for (at, oid) in slice.pass.index.naming(&self.pool.mapping, &space) {
            let holder =
                self.containing(at)?.filter(|holder| at + OID <= holder.offset + holder.size);
            found.extend(holder.map(|holder| Referrer { holder, at, oid }));
        }
        Ok(found)
    }

    fn all_declared(&self, slice: &Slice<'_>, referrers: &[Referrer]) -> Result<bool> {
        for &Referrer { ref holder, at, .. } in referrers {
            let mut declared = false;
            let looked =
                slice
                    .layouts
                    .each_field(&self.pool.mapping, holder, at..at + 1, &mut |_| declared = true);
            if !looked.map(|()| declared).map_err(|fault| self.pool.fault(fault))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Reserves the lowest space for `old` that lies below it and that no ObjectID names.
    fn room_below(&mut self, slice: &mut Slice<'_>, old: &Object) -> Result<Option<Object>> {
        loop {
            let reserved = self.change(None, |heap, memory| {
                heap.allocator.reserve_below(memory, old.shape, old.offset)
            })?;
            let Some(offset) = reserved else { return Ok(None) };
            let new = Object { offset, ..*old };
            if !self.is_named_outside(slice, &new) && self.referrers(slice, &new)?.is_empty() {
                return Ok(Some(new));
            }
            slice.pass.avoided.push(new);
            slice.spent += LOOK;
        }
    }
}
