//! When the next commit is due.

use std::time::{Duration, Instant};

const DEFAULT: Duration = Duration::from_secs(1);
/// The interval is at least this many times the cost of a commit.
const STRETCH: u32 = 100;
/// By then the kernel has written the job's files by itself, so waiting longer saves nothing.
const WRITE_BACK: Duration = Duration::from_secs(30);
/// The first write to a tracked page after a commit.
const FAULT: Duration = Duration::from_micros(1);

pub struct Pace {
    /// An interval that the user gave, which is never stretched.
    given: Option<Duration>,
    began: Instant,
    cost: Duration,
    pub due: Instant,
}

impl Pace {
    pub fn new(given: Option<Duration>) -> Self {
        let began = Instant::now();
        let mut pace = Self { given, began, cost: Duration::ZERO, due: began };
        pace.add_cost(Duration::ZERO);
        pace
    }

    /// Takes note of an attempt that began at `began`, ends now, and will cause `faults`.
    pub fn attempted(&mut self, began: Instant, faults: u64) {
        let pause = began.elapsed();
        (self.began, self.cost) = (began, Duration::ZERO);
        self.add_cost(pause + FAULT * faults as u32);
        // However short the interval, the program must get on.
        self.due = self.due.max(Instant::now() + pause.max(Duration::from_millis(1)));
    }

    /// Adds to what the last commit has cost.
    pub fn add_cost(&mut self, cost: Duration) {
        self.cost += cost;
        self.due = self.due.max(self.began + self.interval());
    }

    /// How much later than it is due a commit should come, if saving old bytes has had this `cost`,
    /// and syncing the job's files will cost about `backlog`.
    pub fn delay_for(&self, cost: Duration, backlog: Duration) -> Duration {
        let wanted = match self.given {
            // Each commit has the same bytes saved again, so the job gets as long as that took.
            Some(_) => 2 * cost,
            None => ((self.cost + cost) * STRETCH).max((backlog * STRETCH).min(WRITE_BACK)),
        };
        wanted.saturating_sub(self.interval())
    }

    fn interval(&self) -> Duration {
        const AGES: Duration = Duration::from_secs(1 << 40);
        self.given.unwrap_or(DEFAULT.max(self.cost * STRETCH)).min(AGES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_default_interval_is_stretched() {
        let (mut default, mut given) = (Pace::new(None), Pace::new(Some(DEFAULT)));
        default.add_cost(DEFAULT / 100);
        assert_eq!(default.due - default.began, DEFAULT);
        for pace in [&mut default, &mut given] {
            pace.add_cost(DEFAULT);
        }
        assert!(default.due - default.began >= 100 * DEFAULT);
        assert_eq!(given.due - given.began, DEFAULT);
    }

    #[test]
    fn file_work_delays_a_commit_but_not_for_ever() {
        let (default, given, none) = (Pace::new(None), Pace::new(Some(DEFAULT)), Duration::ZERO);
        assert_eq!(default.delay_for(none, DEFAULT / 100), none);
        assert_eq!(default.delay_for(none, 1000 * DEFAULT), WRITE_BACK - DEFAULT);
        assert_eq!(given.delay_for(DEFAULT / 2, 1000 * DEFAULT), none);
        assert_eq!(given.delay_for(3 * DEFAULT, none), 5 * DEFAULT);
    }
}
