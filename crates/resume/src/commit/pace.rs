//! When the next commit is due.

use std::time::{Duration, Instant};

const DEFAULT: Duration = Duration::from_secs(1);
/// The interval is at least this many times the cost of a commit. It aims below 5%, since some
/// costs, such as emptied caches, cannot be measured.
const STRETCH: u32 = 30;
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
        self.due =
            self.due.max(Instant::now() + pause.min(self.interval()).max(Duration::from_millis(1)));
    }

    /// Adds to what the last commit has cost.
    pub fn add_cost(&mut self, cost: Duration) {
        self.cost += cost;
        self.due = self.due.max(self.began + self.interval());
    }

    /// How much later than it is due a commit should come, if saving old bytes has cost this much.
    pub fn delay_for(&self, cost: Duration) -> Duration {
        let stretched = ((self.cost + cost) * STRETCH).saturating_sub(self.interval());
        if self.given.is_some() { Duration::ZERO } else { stretched }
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
        assert!(default.due - default.began >= 20 * DEFAULT);
        assert_eq!(given.due - given.began, DEFAULT);
    }
}
