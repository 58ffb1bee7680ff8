//! How deep the walks over pools and spaces go.

use pmo::storage::{Simulator, Tally, Walk};

/// Visits the points of `work`. Walking a recovery too takes dozens of
/// times as long, so that follows one failure in `SECOND_CRASH_EVERY`, by default 50.
pub fn run<T>(
    before: &Simulator,
    work: impl Fn(&Simulator) -> T,
    recover: impl Fn(&Simulator),
    check: impl Fn(&Simulator, &T),
) -> Tally {
    let second_crash_every =
        std::env::var("SECOND_CRASH_EVERY").map_or(50, |it| it.parse().unwrap());
    let walk = Walk { cuts: 1, second_crash_every, ..Walk::default() };
    let tally = walk.run(before, work, recover, check);
    println!("{tally:?}");
    assert!(tally.second_crashes > 0 || tally.points < second_crash_every);
    tally
}
