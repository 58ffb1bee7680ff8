//! Every interleaving of threads that publish with a keeper that reads, on the real ring, regions,
//! tokens and dependence. A payload is one number, and the log is the list of those kept.

use std::sync::Arc;

use super::*;
use crate::token::{Barrier, Lock};
use crate::wait::{Acquire, AtomicU64, Forever, Notifier, Release};

#[derive(Default)]
struct World {
    cursors: Cursors,
    words: Vec<AtomicU64>,
    lock: Lock,
    barrier: Barrier,
    trail: Trail,
    debt: Debt,
    pledge: Pledge,
    /// Stands for the doorbell, and counts the threads that have rung it or never will.
    bell: (Notifier, AtomicU64),
    /// How much the keeper has made stable.
    logged: AtomicU64,
}

impl World {
    fn ring(&self) -> Ring<'_> {
        Ring { cursors: &self.cursors, words: &self.words }
    }

    /// A section under the one lock that writes `value`, and ends its region or not.
    fn section(&self, region: &mut Region, value: u64, outermost: bool) {
        self.lock.with(|| {
            region.see(&self.ring(), self.trail.get());
            let release = if outermost { Region::finish } else { Region::publish };
            let key = release(region, &self.ring(), &value.to_le_bytes());
            self.trail.set(key);
        });
    }
}

#[derive(Default)]
struct Keeper {
    position: u64,
    dependence: Dependence<u64>,
    log: Vec<u64>,
}

impl Keeper {
    fn drain(&mut self, ring: &Ring<'_>) {
        let mut buffer = Vec::new();
        while let Some(entry) = ring.pop(&mut self.position, &mut buffer) {
            if self.dependence.passes(&entry) {
                self.log.extend(entry.payload);
            } else {
                let kept = self.dependence.add(&entry, entry.payload.first().copied());
                self.log.extend(kept.parts.iter().map(|part| part.1));
            }
        }
        ring.free(self.position);
        self.log.extend(self.dependence.settle().parts.iter().map(|part| part.1));
        ring.report_kept(self.dependence.oldest().map_or(self.position, |key| key - 1));
    }
}

/// Runs `threads` beside `keeper`, and gives `verdict` the log at a crash meanwhile and at the end.
fn check(
    words: usize,
    threads: &'static [fn(&World)],
    keeper: fn(&World, &mut Keeper),
    verdict: fn(&[u64], &[u64]),
) {
    let mut model = loom::model::Builder::new();
    (model.preemption_bound, model.max_branches) = (Some(2), 100_000);
    model.check(move || {
        let words = (0..words).map(|_| AtomicU64::new(0)).collect();
        let world = Arc::new(World { words, ..World::default() });
        let spawn = |&work: &fn(&World)| {
            let world = world.clone();
            loom::thread::spawn(move || work(&world))
        };
        let threads: Vec<_> = threads.iter().map(spawn).collect();
        let mut state = Keeper::default();
        keeper(&world, &mut state);
        let crash = state.log.clone();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        state.drain(&world.ring());
        verdict(&crash, &state.log);
    });
}

fn look_once(world: &World, keeper: &mut Keeper) {
    keeper.drain(&world.ring());
}

/// The paper's Figure 3.3: the second thread may see the first one's unfinished region.
#[test]
fn a_region_is_kept_whole_and_only_with_what_it_saw() {
    fn nested(world: &World) {
        let mut region = Region::default();
        world.section(&mut region, 1, false);
        region.finish(&world.ring(), &2_u64.to_le_bytes());
    }
    fn plain(world: &World) {
        world.section(&mut Region::default(), 3, true);
    }
    check(16, &[nested, plain], look_once, |crash, end| {
        assert!([&[3, 1, 2], &[1, 3, 2], &[1, 2, 3]].iter().any(|order| end == *order), "{end:?}");
        assert_eq!(crash.contains(&1), crash.contains(&2));
    });
}

/// The debtor is asked to pay, if at all, in the middle of a later section.
#[test]
fn a_note_is_paid_before_the_next_section_which_is_kept_only_with_the_debtors_region() {
    fn debtor(world: &World) {
        let (mut region, ring) = (Region::default(), world.ring());
        world.lock.with(|| {
            region.see(&ring, world.trail.get());
            assert!(world.pledge.leave(world.debt.incur(1)));
        });
        world.bell.0.wait(|| world.bell.1.load(Acquire) > 0);
        let is_asked = world.debt.take_call();
        let key = region.publish(&ring, &(1 + u64::from(is_asked)).to_le_bytes());
        world.debt.pay(key);
        region.finish(&ring, &3_u64.to_le_bytes());
    }
    fn creditor(world: &World) {
        let (mut region, ring) = (Region::default(), world.ring());
        let ring_bell = || {
            world.bell.1.store(1, Release);
            world.bell.0.notify();
        };
        world.lock.with(|| {
            let note = world.pledge.note();
            if note != NO_NOTE {
                let key = world.debt.collect(note, &Forever, ring_bell);
                world.pledge.redeem(note, key, &ring, &world.trail);
            }
            region.see(&ring, world.trail.get());
            world.trail.set(region.finish(&ring, &4_u64.to_le_bytes()));
        });
        ring_bell();
    }
    check(32, &[debtor, creditor], look_once, |crash, end| {
        assert!([&[4, 1, 3], &[2, 4, 3], &[2, 3, 4]].iter().any(|order| end == *order), "{end:?}");
        assert!(end[0] == 4 || crash.is_empty() || crash.contains(&3), "{crash:?}");
    });
}

#[test]
fn arrivals_at_a_barrier_are_kept_together() {
    fn arrive<const VALUE: u64>(world: &World) {
        let (mut region, ring) = (Region::default(), world.ring());
        region.publish(&ring, &VALUE.to_le_bytes());
        world.barrier.arrive(2, |last| {
            region.join_round(&ring, &world.trail, last);
            region.finish(&ring, &[]);
        });
    }
    check(32, &[arrive::<1>, arrive::<2>], look_once, |crash, end| {
        assert!(crash.len() != 1 && end.len() == 2, "{crash:?}, then {end:?}");
    });
}

#[test]
fn a_shared_trail_loses_no_releaser() {
    fn unfinished(world: &World) {
        let key = Region::default().publish(&world.ring(), &1_u64.to_le_bytes());
        world.trail.add(&world.ring(), key);
    }
    fn finished(world: &World) {
        let mut region = Region::default();
        world.trail.add(&world.ring(), region.publish(&world.ring(), &2_u64.to_le_bytes()));
        region.finish(&world.ring(), &[]);
    }
    fn both_then_see(world: &World) {
        world.barrier.leave(&world.barrier.arrive(2, |_| {}), &Forever);
        world.section(&mut Region::default(), 3, true);
    }
    const THREADS: &[fn(&World)] = &[
        |world| {
            unfinished(world);
            world.barrier.arrive(2, |_| {});
        },
        |world| {
            finished(world);
            both_then_see(world);
        },
    ];
    check(32, THREADS, |_, _| {}, |_, end| assert_eq!(end, [2]));
}

/// The ring holds one entry, and the keeper sleeps without a timer.
#[test]
fn a_full_ring_and_a_wait_for_stability_both_wake_the_keeper() {
    fn commit_twice(world: &World) {
        for value in [1_u64, 2] {
            Region::default().finish(&world.ring(), &value.to_le_bytes());
        }
        world.ring().await_stable(world.ring().want_stable());
        assert_eq!(world.logged.load(crate::wait::Relaxed), 2);
    }
    fn serve(world: &World, keeper: &mut Keeper) {
        let ring = world.ring();
        while keeper.log.len() < 2 {
            ring.rest(keeper.position, &Forever, || false).unwrap();
            keeper.drain(&ring);
            world.logged.store(keeper.log.len() as u64, crate::wait::Relaxed);
            ring.report_stable(keeper.position);
            loom::thread::yield_now();
        }
    }
    check(4, &[commit_twice], serve, |_, end| assert_eq!(end, [1, 2]));
}
