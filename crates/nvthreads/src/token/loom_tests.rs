//! Every interleaving of small uses of each token. loom reports a lost wake-up as a deadlock, and
//! a missing exclusion or ordering as a race on the cell.

use std::sync::Arc;

use loom::cell::Cell;

use super::*;
use crate::wait::Forever;

/// Runs each of `threads` on the same fresh token and cell, then checks the cell.
fn check<T: Default + 'static>(threads: &'static [fn(&T, &Cell<u32>)], expected: u32) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let shared = Arc::new((T::default(), Cell::new(0)));
        let spawn = |&work: &fn(&T, &Cell<u32>)| {
            let shared = shared.clone();
            loom::thread::spawn(move || work(&shared.0, &shared.1))
        };
        let others: Vec<_> = threads[1..].iter().map(spawn).collect();
        threads[0](&shared.0, &shared.1);
        others.into_iter().for_each(|other| other.join().unwrap());
        assert_eq!(shared.1.get(), expected);
    });
}

fn add(cell: &Cell<u32>) {
    cell.set(cell.get() + 1);
}

#[test]
fn a_lock_excludes_and_wakes() {
    fn work(lock: &Lock, cell: &Cell<u32>) {
        lock.with(|| add(cell));
    }
    check(&[work, work, work], 3);
}

#[test]
fn a_signal_reaches_a_waiter() {
    fn wait((lock, condvar): &(Lock, Condvar), cell: &Cell<u32>) {
        lock.acquire(&Forever).unwrap();
        while cell.get() == 0 {
            let waiter = condvar.enter();
            lock.release();
            waiter.wait(&Forever).unwrap();
            lock.acquire(&Forever).unwrap();
        }
        add(cell);
        lock.release();
        condvar.signal();
    }
    fn signal((lock, condvar): &(Lock, Condvar), cell: &Cell<u32>) {
        lock.with(|| add(cell));
        condvar.signal();
    }
    check(&[wait, wait, signal], 3);
}

#[test]
fn readers_and_writers_exclude_and_wake_each_other() {
    fn write(lock: &RwLock, cell: &Cell<u32>) {
        lock.write(&Forever).unwrap();
        add(cell);
        lock.release(true);
    }
    fn read<const YIELDING: bool>(lock: &RwLock, cell: &Cell<u32>) {
        lock.read(&Forever, YIELDING).unwrap();
        assert!(cell.get() <= 2);
        lock.release(false);
    }
    check(&[write, read::<false>, read::<true>], 1);
    check(&[write, write, read::<true>], 2);
}

#[test]
fn each_post_releases_one_waiter() {
    fn post(semaphore: &Semaphore, cell: &Cell<u32>) {
        add(cell);
        assert!(semaphore.post() && semaphore.post());
    }
    fn wait(semaphore: &Semaphore, cell: &Cell<u32>) {
        semaphore.wait(&Forever).unwrap();
        assert_eq!(cell.get(), 1);
    }
    check(&[post, wait, wait], 1);
}

#[test]
fn a_barrier_orders_its_rounds() {
    fn work<const TURN: u32>(barrier: &Barrier, cell: &Cell<u32>) {
        for round in 0..2 {
            if round == TURN {
                add(cell);
            }
            barrier.leave(&barrier.arrive(2, |_| {}), &Forever);
        }
        assert_eq!(cell.get(), 2);
    }
    check(&[work::<0>, work::<1>], 2);
}

type Room = (Door, [Pass; 2], Lock);

/// A commit, if the threads are out at once. The cell is odd in the middle of a section.
fn commit((door, passes, _): &Room, cell: &Cell<u32>) {
    door.close();
    if passes.iter().all(Pass::is_out) {
        assert!(cell.get().is_multiple_of(2));
    }
    door.open();
}

#[test]
fn a_commit_meets_no_section_and_wakes_those_at_the_door() {
    fn nested<const WHO: usize>((door, passes, lock): &Room, cell: &Cell<u32>) {
        door.enter(&passes[WHO]);
        lock.with(|| {
            add(cell);
            door.enter(&passes[WHO]);
            passes[WHO].leave();
            add(cell);
        });
        passes[WHO].leave();
    }
    fn twice(room: &Room, cell: &Cell<u32>) {
        (0..2).for_each(|_| commit(room, cell));
    }
    check(&[commit, nested::<0>, nested::<1>], 4);
    check(&[twice, nested::<0>], 2);
}

#[test]
fn a_thread_whose_mutex_another_unlocks_does_not_slip_past_a_commit() {
    type Handover = (Room, Semaphore);
    fn lock_twice(((door, [pass, _], _), handed): &Handover, cell: &Cell<u32>) {
        door.enter(pass);
        handed.post();
        door.enter(pass);
        (0..2).for_each(|_| add(cell));
        pass.leave();
    }
    fn unlock(((_, [pass, _], _), handed): &Handover, _: &Cell<u32>) {
        handed.wait(&Forever).unwrap();
        pass.leave_for();
    }
    check(&[|both: &Handover, cell| commit(&both.0, cell), lock_twice, unlock], 2);
}
