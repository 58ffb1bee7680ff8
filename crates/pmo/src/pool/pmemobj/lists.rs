//! Circular lists with two links. A head is the `PMEMoid` of the first element, and a lock. Each
//! element has, at one offset, the `PMEMoid`s of the next and the previous one.

use super::objects::Held;
use super::{Change, Constructor, ObjectPool};
use crate::Result;

const OID: u64 = 16;
const NEXT: u64 = 0;
const PREVIOUS: u64 = OID;

#[derive(Clone, Copy)]
pub struct List {
    /// The offset of its head in the pool.
    pub head: u64,
    /// The offset of the links in each element.
    pub entry: u64,
}

/// Before or after an element; without one, at the start or the end.
#[derive(Clone, Copy)]
pub struct Position {
    pub element: u64,
    pub before: bool,
}

impl List {
    fn lock(self, pool: &ObjectPool) -> Result<Held> {
        Held::take(pool.address(self.head + OID))
    }

    fn first(self, pool: &ObjectPool) -> Result<u64> {
        pool.word(self.head + 8)
    }

    /// Where `element` has a link.
    fn place(self, pool: &ObjectPool, element: u64, link: u64) -> Result<u64> {
        match element {
            0 => Err(pool.refuse(libc::EINVAL, "an element is null, or is not in the list")),
            _ => Ok(element.saturating_add(self.entry).saturating_add(link)),
        }
    }

    fn get(self, pool: &ObjectPool, element: u64, link: u64) -> Result<u64> {
        pool.word(self.place(pool, element, link)?.saturating_add(8))
    }

    fn set(self, change: Change<'_>, element: u64, link: u64, to: u64) -> Result<()> {
        change.link(self.place(change.pool, element, link)?, to)
    }

    fn join(self, change: Change<'_>, left: u64, right: u64) -> Result<()> {
        self.set(change, left, NEXT, right).and_then(|()| self.set(change, right, PREVIOUS, left))
    }

    fn link(self, change: Change<'_>, at: Position, element: u64) -> Result<()> {
        let (pool, first) = (change.pool, self.first(change.pool)?);
        let (left, right) = match at.element {
            _ if first == 0 => (element, element),
            0 => (self.get(pool, first, PREVIOUS)?, first),
            other if at.before => (self.get(pool, other, PREVIOUS)?, other),
            other => (other, self.get(pool, other, NEXT)?),
        };
        self.join(change, left, element)?;
        self.join(change, element, right)?;
        let leads = first == 0 || (at.before && right == first);
        if leads { change.link(self.head, element) } else { Ok(()) }
    }

    fn unlink(self, change: Change<'_>, element: u64) -> Result<()> {
        let pool = change.pool;
        let (left, right) = (self.get(pool, element, PREVIOUS)?, self.get(pool, element, NEXT)?);
        self.join(change, left, right)?;
        if self.first(pool)? == element {
            change.link(self.head, if right == element { 0 } else { right })?;
        }
        [NEXT, PREVIOUS].into_iter().try_for_each(|link| self.set(change, element, link, 0))
    }

    pub fn insert(self, pool: &ObjectPool, at: Position, element: u64) -> Result<()> {
        let _held = self.lock(pool)?;
        pool.atomically(|change| self.link(change, at, element))
    }

    pub fn insert_new(
        self,
        pool: &ObjectPool,
        at: Position,
        (size, type_number): (u64, u64),
        construct: Constructor<'_>,
    ) -> Result<u64> {
        let _held = self.lock(pool)?;
        pool.atomically(|change| {
            let element = change.alloc(size, type_number)?;
            change.construct(element, construct)?;
            self.link(change, at, element).map(|()| element)
        })
    }

    pub fn remove(self, pool: &ObjectPool, element: u64, free: bool) -> Result<()> {
        let _held = self.lock(pool)?;
        pool.atomically(|change| {
            self.unlink(change, element)?;
            if free { change.free(element) } else { Ok(()) }
        })
    }

    pub fn move_to(self, pool: &ObjectPool, to: Self, at: Position, element: u64) -> Result<()> {
        let (lower, higher) = if self.head < to.head { (self, to) } else { (to, self) };
        let _lower = lower.lock(pool)?;
        let _higher = (self.head != to.head).then(|| higher.lock(pool)).transpose()?;
        if self.head == to.head && at.element == element {
            return Ok(());
        }
        pool.atomically(|change| {
            self.unlink(change, element).and_then(|()| to.link(change, at, element))
        })
    }
}
