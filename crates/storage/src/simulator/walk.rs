//! Failing a piece of work at each of its writes and syncs in turn.

use std::ops::AddAssign;

use fastrand::Rng;

use super::{Fault, Simulator};
use crate::effort;

/// A walk over all the points at which some work can fail.
///
/// At each point the work meets each of the `faults`. What that leaves is checked as it is, which
/// is a kill; after a power cut that takes all that was not synced; and after `cuts` that lose,
/// tear and reorder it at random. Then recovery is stopped at each of its own points, and the
/// power is cut again.
///
/// ```
/// use storage::{Access, Simulator, Storage, Walk};
///
/// let work = |disk: &Simulator| {
///     let file = disk.create("new")?;
///     file.write_at(0, &[7; 2000])?;
///     file.sync()?;
///     disk.rename("new", "whole")?;
///     disk.sync()
/// };
/// let tally = Walk::default().run(&Simulator::new(), work, |_| {}, |disk, outcome| {
///     match disk.open("whole", Access::Read) {
///         Ok(file) => assert_eq!(file.read_all().unwrap(), [7; 2000]),
///         Err(_) => assert!(outcome.is_err()),
///     }
/// });
/// assert_eq!(tally.points, 3 * 6);
/// ```
#[derive(Clone, Debug)]
pub struct Walk {
    /// By default, all three.
    pub faults: Vec<Fault>,
    /// How many random power cuts follow each failure that leaves something unsynced.
    pub cuts: u64,
    /// Recovery is walked after one in this many failures: after each for 1, and never for 0.
    pub second_crash_every: u64,
    /// Chooses the damage.
    pub seed: u64,
}

/// What a walk covered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// How often the work was run, each time with another fault or point.
    pub points: u64,
    /// The states that were checked after a power cut.
    pub power_cuts: u64,
    /// Those of them in which it came during or after a recovery.
    pub second_crashes: u64,
}

impl Tally {
    /// Whether it visited more than `points`, or their share if the tests only sample.
    pub fn exceeds(self, points: usize) -> bool {
        self.points > effort::share_of(points) as u64
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.points += other.points;
        self.power_cuts += other.power_cuts;
        self.second_crashes += other.second_crashes;
    }
}

impl Default for Walk {
    fn default() -> Self {
        let faults = vec![Fault::Stop, Fault::Full, Fault::Io];
        Self { faults, cuts: 3, second_crash_every: 1, seed: 0 }
    }
}

impl Walk {
    /// Each function gets a copy of its own, and may change it.
    ///
    /// - `work` starts from `before`, and returns what it was told had succeeded.
    /// - `recover` does what the next start would, and must expect errors.
    /// - `check` panics unless the files are right for what `work` returned.
    pub fn run<T>(
        &self,
        before: &Simulator,
        work: impl Fn(&Simulator) -> T,
        recover: impl Fn(&Simulator),
        check: impl Fn(&Simulator, &T),
    ) -> Tally {
        let (mut tally, mut random) = (Tally::default(), Rng::with_seed(self.seed));
        for &fault in &self.faults {
            at_each_point(before, fault, &work, |failed, outcome| {
                let cuts = if failed.state().is_synced() { 0 } else { self.cuts };
                let mut states = vec![failed.fork(), failed.worst_power_cut()];
                states.extend((0..cuts).map(|_| failed.power_cut(random.u64(..))));
                for (number, state) in states.iter().enumerate() {
                    let _note = Note(&|| format!("in state {number}, where 0 has no power cut"));
                    check(&state.fork(), &outcome);
                }
                tally += Tally { points: 1, power_cuts: 1 + cuts, second_crashes: 0 };
                if !tally.points.is_multiple_of(self.second_crash_every) {
                    return;
                }
                for state in [&states[0], &states[states.len() - 1]] {
                    at_each_point(state, Fault::Stop, &recover, |failed, ()| {
                        check(&failed.power_cut(random.u64(..)), &outcome);
                        tally += Tally { points: 0, power_cuts: 1, second_crashes: 1 };
                    });
                }
            });
        }
        tally
    }
}

/// The last point is the one after the work's end. Past the first few, they are an `effort::stride` apart.
fn at_each_point<T>(
    before: &Simulator,
    fault: Fault,
    work: &impl Fn(&Simulator) -> T,
    mut examine: impl FnMut(&Simulator, T),
) {
    for point in (0..8).chain((8..).step_by(effort::stride())) {
        let _note = Note(&|| format!("with Fault::{fault:?} after {point} operations"));
        let disk = before.fork();
        disk.fail_after(point, fault);
        let outcome = work(&disk);
        examine(&disk, outcome);
        if disk.operations() <= point {
            break;
        }
    }
}

/// Says where the walk was when a check panicked.
pub(super) struct Note<'a>(pub &'a dyn Fn() -> String);

impl Drop for Note<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("  {}", self.0());
        }
    }
}
