//! Transactions. An abort jumps back into the program, and so may a callback. Whatever calls
//! `announce` or `abort` therefore holds no value with a destructor, and neither do its callers.

use std::ffi::c_int;

use pmo::pool::pmemobj::Change;
use pmo::pool::pmemobj::stages::{Callback, Current, Stage, with};
use pmo::{Error, Result};

use super::call::{
    ALLOCATION_FLAGS, NO_ABORT, Oid, StoredAction, actions, fatal, inside, known_flags,
};
use crate::error::{errno, invalid, set_errno};
use crate::export::export;

/// `POBJ_XADD_NO_FLUSH`, `POBJ_XADD_NO_SNAPSHOT` and `POBJ_XADD_ASSUME_INITIALIZED`.
const ADDING_FLAGS: u64 = 14;

unsafe extern "C-unwind" {
    fn longjmp(environment: usize, value: c_int) -> !;
}

export! {
    fn nvpmemobj_tx_start(pool: usize, environment: usize) -> c_int = begin(pool, environment);
    fn nvpmemobj_tx_listen(callback: usize, argument: usize) -> c_int = attempt(0, |tx| tx.set_callback((callback, argument)));
    fn nvpmemobj_tx_stage() -> Stage = with(|tx| tx.stage);
    fn nvpmemobj_tx_errno() -> c_int = with(|tx| tx.errno);
    fn nvpmemobj_tx_commit() = commit();
    fn nvpmemobj_tx_abort(number: c_int) = abort(errno(|| Err(asked_to_abort(number))));
    fn nvpmemobj_tx_process() = process();
    fn nvpmemobj_tx_end() -> c_int = end();

    fn nvpmemobj_tx_xlock(_kind: c_int, lock: usize, flags: u64) -> c_int =
        attempt(flags, |tx| known_flags(flags, NO_ABORT).and_then(|()| tx.lock(lock)));
    fn nvpmemobj_tx_xadd_range(oid: Oid, at: u64, size: u64, flags: u64) -> c_int = step(flags, ADDING_FLAGS, |change| {
        let start = oid.within(change.pool)?.saturating_add(at);
        change.add_range(start..start.saturating_add(size))
    });
    fn nvpmemobj_tx_xadd_range_direct(address: usize, size: usize, flags: u64) -> c_int =
        step(flags, ADDING_FLAGS, |change| change.add_range(change.pool.range(address, size)?));
    fn nvpmemobj_tx_xalloc(size: u64, number: u64, flags: u64) -> Oid = made(flags, |change| change.alloc(size, number));
    fn nvpmemobj_tx_realloc(oid: Oid, size: u64, number: u64) -> Oid = made(0, |change| match oid.within(change.pool)? {
        0 => change.alloc(size, number),
        old => change.realloc(old, size, number),
    });
    fn nvpmemobj_tx_xfree(oid: Oid, flags: u64) -> c_int = step(flags, 0, |change| change.free(oid.within(change.pool)?));
    fn nvpmemobj_tx_xpublish(first: *const StoredAction, count: usize, flags: u64) -> c_int =
        step(flags, 0, |change| actions(first, count).try_for_each(|action| change.publish(action)));

    fn nvpmemobj_tx_set_user_data(data: usize) = with(|tx| tx.user_data = data);
    fn nvpmemobj_tx_get_user_data() -> usize = with(|tx| tx.user_data);
    fn nvpmemobj_tx_set_failure_behavior(returns: c_int) =
        working(|tx| tx.level().into_iter().for_each(|level| level.returns_failures = returns != 0));
    fn nvpmemobj_tx_get_failure_behavior() -> c_int = working(returns_failures).into();
}

fn asked_to_abort(number: c_int) -> Error {
    let number = if number == 0 { libc::ECANCELED } else { number };
    let cause = std::io::Error::from_raw_os_error(number);
    Error::refused(number, format!("the program aborted the transaction: {cause}"))
}

/// For the calls that have a meaning only in `TX_STAGE_WORK`.
fn working<T>(action: impl FnOnce(&mut Current) -> T) -> T {
    with(|tx| match tx.stage {
        Stage::Work => inside(|| action(tx)),
        _ => fatal("pmemobj_tx", "this call needs a transaction in TX_STAGE_WORK"),
    })
}

fn returns_failures(tx: &mut Current) -> bool {
    tx.level().is_some_and(|level| level.returns_failures)
}

/// Returns 0, or else aborts; or returns the error's number, if the program has asked for that.
fn attempt(flags: u64, action: impl FnOnce(&mut Current) -> Result<()>) -> c_int {
    let number = errno(|| working(action));
    if number != 0 && flags & NO_ABORT == 0 && !with(returns_failures) {
        abort(number);
    }
    number
}

fn step(flags: u64, known: u64, action: impl FnOnce(Change<'_>) -> Result<()>) -> c_int {
    attempt(flags, |tx| {
        known_flags(flags, known | NO_ABORT)?;
        action(tx.change().ok_or_else(|| invalid("the transaction has no pool"))?)
    })
}

fn made(flags: u64, make: impl FnOnce(Change<'_>) -> Result<u64>) -> Oid {
    let mut oid = Oid::default();
    step(flags, ALLOCATION_FLAGS, |change| {
        make(change).map(|new| oid = Oid::new(change.pool, new))
    });
    oid
}

fn begin(pool: usize, environment: usize) -> c_int {
    if !with(|tx| tx.can_begin()) {
        fatal("pmemobj_tx_begin", "the transaction around it is past TX_STAGE_WORK");
    }
    let number = errno(|| with(|tx| tx.begin(pool, environment)));
    if number != 0 {
        abort(number);
    }
    number
}

fn tell(listener: Option<(Callback, usize)>, stage: Stage) {
    type Function = Option<extern "C-unwind" fn(usize, Stage, usize)>;
    let Some(((function, argument), pool)) = listener else { return };
    // SAFETY: the program gave this address as a `pmemobj_tx_callback`.
    let function = unsafe { std::mem::transmute::<usize, Function>(function) };
    function.into_iter().for_each(|function| function(pool, stage, argument));
}

fn announce() {
    let (listener, stage) = with(|tx| (tx.listener(), tx.stage));
    tell(listener, stage);
}

fn abort(number: c_int) {
    let environment = working(|tx| {
        tx.abort(number);
        tx.level().map_or(0, |level| level.jump)
    });
    set_errno(number);
    announce();
    if environment != 0 {
        // SAFETY: the program gave this `jmp_buf` to `pmemobj_tx_begin`, and that level is still
        // open. The frames of this library that are left have no destructors.
        unsafe { longjmp(environment, number) }
    }
}

fn commit() {
    announce();
    match errno(|| working(Current::commit)) {
        0 => announce(),
        number => abort(number),
    }
}

fn process() {
    match with(|tx| tx.stage) {
        Stage::Work => commit(),
        Stage::OnCommit | Stage::OnAbort => {
            with(Current::advance);
            announce();
        }
        Stage::Finally | Stage::None => with(Current::advance),
    }
}

fn end() -> c_int {
    match with(|tx| tx.level().is_some().then_some(tx.stage)) {
        None => fatal("pmemobj_tx_end", "this thread has no transaction"),
        Some(Stage::Work) => fatal("pmemobj_tx_end", "it was neither committed nor aborted"),
        Some(Stage::OnCommit | Stage::OnAbort) => process(),
        Some(Stage::Finally | Stage::None) => {}
    }
    let (listener, number) = with(|tx| (tx.listener(), tx.errno));
    inside(|| with(Current::end));
    tell(listener, Stage::None);
    if number != 0 {
        set_errno(number);
        if with(|tx| tx.stage == Stage::Work) {
            abort(number);
        }
    }
    number
}
