//! A pool's root: making it, and opening it with today's types.

use super::migrate::{Schema, Side, walk};
use super::{Oid, Persistent, Reader, Transaction};
use crate::Result;
use crate::pool::Pool;
use crate::pool::header::Header;

impl Pool {
    /// The pool's root, which `make` supplies if there is none yet.
    ///
    /// If the types that it leads to have changed, all their objects are migrated in one
    /// transaction: see [`Persistent`]. A change that is not declared is refused with `EINVAL`.
    pub fn root<T: Persistent>(
        &self,
        make: impl FnOnce(&mut Transaction<'_>) -> Result<T>,
    ) -> Result<Oid<T>> {
        let fingerprint = Schema::of::<T>().fingerprint();
        let checked = self.read(|reader| {
            let Some((root, schema)) = reader.stored_root()? else { return Ok(None) };
            if schema != fingerprint {
                walk(Side::Reading(reader), Schema::of::<T>(), root)?;
            }
            Ok(reader.root()?.map(|root| (root, schema)))
        });
        let pool = &self.attachment;
        match checked {
            Ok(Some((root, schema))) => {
                // This only spares the next run the walk, so it may fail.
                let note = |tx: &mut Transaction<'_>| {
                    tx.change(pool, |it, id| it.set_schema(id, fingerprint))
                };
                (schema != fingerprint).then(|| self.transaction(note));
                Ok(root)
            }
            Err(error) if error.errno() != libc::EACCES || pool.writable().is_err() => Err(error),
            _ => self.transaction(|tx| tx.settle_root(make)),
        }
    }

    /// If the root is an `Old`, replaces it with what `change` makes of it, in one transaction, and
    /// says whether it did. What the old root owns and the new one does not is to be disposed of.
    pub fn migrate<Old: Persistent, New: Persistent>(
        &self,
        change: impl FnOnce(&mut Transaction<'_>, Old) -> Result<New>,
    ) -> Result<bool> {
        self.transaction(|tx| {
            let Some((root, schema)) = tx.stored_root()? else { return Ok(false) };
            let (object, layout) = tx.any_object(root)?;
            // The two may differ only in what their handles name.
            let fits =
                |tx: &Transaction<'_>| walk(Side::Reading(tx), Schema::of::<Old>(), root).is_ok();
            if layout != Old::LAYOUT || schema == Schema::of::<New>().fingerprint() || !fits(tx) {
                return Ok(false);
            }
            let new = change(tx, object.get(0)?)?;
            let root =
                tx.retype(&object, New::SIZE as u64, New::LAYOUT, |all| New::fields(0, all))?;
            tx.set(Oid::from_bits(root), &new)?;
            tx.settle_root::<New>(|_| unreachable!("there is a root")).map(|_| true)
        })
    }
}

impl Reader<'_> {
    /// The root's ObjectID, and the fingerprint of the types with which it was last opened, or 0.
    fn stored_root(&self) -> Result<Option<(u64, u64)>> {
        let source = self.source(self.pools[0].id())?;
        let found = Header::root(&source).and_then(|root| Ok((root, Header::schema(&source)?)));
        let (root, schema) = found.map_err(|fault| source.pool.fault(fault))?;
        Ok(root.map(|root| (source.pool.oid(root.offset), schema)))
    }

    /// The root of the (first) pool, if it has one. Nothing is migrated.
    pub fn root<T: Persistent>(&self) -> Result<Option<Oid<T>>> {
        let Some((oid, _)) = self.stored_root()? else { return Ok(None) };
        self.object::<T>(oid, T::LAYOUT).map(|_| Some(Oid::from_bits(oid)))
    }
}

impl Transaction<'_> {
    fn settle_root<T: Persistent>(
        &mut self,
        make: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Oid<T>> {
        let (pool, schema) = (&self.pools[0].attachment, Schema::of::<T>());
        let fingerprint = schema.fingerprint();
        match self.stored_root()? {
            Some((root, _)) => walk(Side::Writing(self), schema, root)?,
            None => {
                let root = make(self).and_then(|value| self.alloc(&value))?;
                let offset = pool.offset(root.to_bits())?;
                self.change(pool, |pool, id| pool.set_root(id, offset))?;
            }
        }
        self.change(pool, |pool, id| pool.set_schema(id, fingerprint))?;
        self.root().map(|root| root.expect("there is a root"))
    }
}
