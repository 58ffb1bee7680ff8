//! The calls that are atomic by themselves: the root, allocation, lists and actions.

use std::ffi::c_int;

use pmo::Result;
use pmo::pool::pmemobj::{Action, Change, List, ObjectPool, Position};

use super::call::{ALLOCATION_FLAGS, Oid, StoredAction, actions, known_flags, must, status, value};
use crate::error::invalid;
use crate::export::export;

/// A `pmemobj_constr`. It is given the pool, the object and its argument.
type Constructor = Option<extern "C-unwind" fn(usize, usize, usize) -> c_int>;

export! {
    fn nvpmemobj_root_construct(pool: usize, size: usize, constructor: Constructor, argument: usize) -> Oid =
        named(pool, |it| it.grow_root(size as u64, &bound(pool, constructor, argument)));
    fn nvpmemobj_root_size(pool: usize) -> u64 = value(|| ObjectPool::at(pool).and_then(|pool| pool.size(pool.root()?)));
    fn nvpmemobj_type_num(oid: Oid) -> u64 = value(|| ObjectPool::with_id(oid.pool)?.type_number(oid.offset));
    fn nvpmemobj_alloc_usable_size(oid: Oid) -> u64 = unless_null(oid, |pool| pool.usable_size(oid.offset));
    fn nvpmemobj_first(pool: usize) -> Oid = named(pool, |pool| pool.next(0));
    fn nvpmemobj_next(oid: Oid) -> Oid = unless_null(oid, |pool| Ok(Oid::new(pool, pool.next(oid.offset)?)));

    fn nvpmemobj_xalloc(pool: usize, out: *mut Oid, size: usize, number: u64, flags: u64, constructor: Constructor, argument: usize) -> c_int =
        status(|| assign(&*ObjectPool::at(pool)?, out, |change| {
            known_flags(flags, ALLOCATION_FLAGS)?;
            let new = change.alloc(size as u64, number)?;
            change.construct(new, &bound(pool, constructor, argument)).map(|()| new)
        }));
    fn nvpmemobj_realloc(pool: usize, oid: *mut Oid, size: usize, number: u64) -> c_int =
        status(|| assign(&*ObjectPool::at(pool)?, oid, |change| change.realloc(read(oid)?.within(change.pool)?, size as u64, number)));
    fn nvpmemobj_free(oid: *mut Oid) = must("pmemobj_free", || match read(oid)? {
        Oid { offset: 0, .. } => Ok(()),
        Oid { pool, offset } => assign(&*ObjectPool::with_id(pool)?, oid, |change| change.free(offset).map(|()| 0)),
    });

    fn nvpmemobj_list_insert(pool: usize, entry: u64, head: usize, near: Oid, before: c_int, oid: Oid) -> c_int =
        changed(pool, |pool| list(pool, entry, head)?.insert(pool, position(pool, near, before)?, oid.within(pool)?));
    fn nvpmemobj_list_insert_new(
        pool: usize, entry: u64, head: usize, near: Oid, before: c_int, size: u64, number: u64, constructor: Constructor, argument: usize
    ) -> Oid = named(pool, |it| {
        list(it, entry, head)?.insert_new(it, position(it, near, before)?, (size, number), &bound(pool, constructor, argument))
    });
    fn nvpmemobj_list_remove(pool: usize, entry: u64, head: usize, oid: Oid, free: c_int) -> c_int =
        changed(pool, |pool| list(pool, entry, head)?.remove(pool, oid.within(pool)?, free != 0));
    fn nvpmemobj_list_move(pool: usize, entry: u64, head: usize, new_entry: u64, new_head: usize, near: Oid, before: c_int, oid: Oid) -> c_int =
        changed(pool, |pool| {
            list(pool, entry, head)?.move_to(pool, list(pool, new_entry, new_head)?, position(pool, near, before)?, oid.within(pool)?)
        });

    fn nvpmemobj_xreserve(pool: usize, action: *mut Action, size: u64, number: u64, flags: u64) -> Oid = named(pool, |pool| {
        known_flags(flags, ALLOCATION_FLAGS)?;
        action.write(Action::default());
        pool.reserve(size, number).map(|(offset, made)| (offset, action.write(made)).0)
    });
    fn nvpmemobj_defer_free(pool: usize, oid: Oid, action: *mut Action) =
        must("pmemobj_defer_free", || oid.within(&*ObjectPool::at(pool)?).map(|offset| action.write(Action::free(offset))));
    fn nvpmemobj_set_value(_pool: usize, action: *mut Action, address: usize, word: u64) = action.write(Action::set(address, word));
    fn nvpmemobj_publish(pool: usize, first: *const StoredAction, count: usize) -> c_int =
        changed(pool, |pool| pool.atomically(|change| actions(first, count).try_for_each(|action| change.publish(action))));
    fn nvpmemobj_cancel(pool: usize, first: *const StoredAction, count: usize) =
        must("pmemobj_cancel", || ObjectPool::at(pool).map(|pool| actions(first, count).for_each(|action| pool.cancel(action))));
}

fn bound(pool: usize, constructor: Constructor, argument: usize) -> impl Fn(usize) -> bool {
    move |object| constructor.is_none_or(|construct| construct(pool, object, argument) == 0)
}

fn named(pool: usize, find: impl FnOnce(&ObjectPool) -> Result<u64>) -> Oid {
    value(|| ObjectPool::at(pool).and_then(|pool| Ok(Oid::new(&pool, find(&pool)?))))
}

fn changed(pool: usize, change: impl FnOnce(&ObjectPool) -> Result<()>) -> c_int {
    status(|| change(&*ObjectPool::at(pool)?))
}

fn unless_null<T: Default>(oid: Oid, find: impl FnOnce(&ObjectPool) -> Result<T>) -> T {
    if oid.offset == 0 { T::default() } else { value(|| find(&*ObjectPool::with_id(oid.pool)?)) }
}

fn list(pool: &ObjectPool, entry: u64, head: usize) -> Result<List> {
    Ok(List { head: pool.range(head, 0)?.start, entry })
}

fn position(pool: &ObjectPool, near: Oid, before: c_int) -> Result<Position> {
    Ok(Position { element: near.within(pool)?, before: before != 0 })
}

/// # Safety
///
/// `oid` is null, or can be read.
unsafe fn read(oid: *const Oid) -> Result<Oid> {
    // SAFETY: the caller's promise.
    (!oid.is_null()).then(|| unsafe { oid.read_unaligned() }).ok_or_else(|| invalid("oidp is null"))
}

/// Commits `work`, and stores the object that it returns in `out`: with that commit, if `out` lies
/// in the pool.
///
/// # Safety
///
/// `out` is null, or can be written.
unsafe fn assign(
    pool: &ObjectPool,
    out: *mut Oid,
    work: impl FnOnce(Change<'_>) -> Result<u64>,
) -> Result<()> {
    let place = pool.offset(out.addr());
    let new = pool.atomically(|change| {
        let new = work(change)?;
        place.map_or(Ok(()), |place| change.link(place, new)).map(|()| new)
    })?;
    if place.is_none() && !out.is_null() {
        // SAFETY: the caller's promise.
        unsafe { out.write_unaligned(Oid::new(pool, new)) };
    }
    Ok(())
}
