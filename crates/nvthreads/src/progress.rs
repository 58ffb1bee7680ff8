//! Shows on stderr how far a long job has come. A short one shows nothing.

use std::io::{IsTerminal, stderr};
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// One line that a terminal redraws often, and a log gets now and then.
pub struct Meter {
    next: Instant,
    drawn: bool,
}

/// How long to wait for the first line, and for each further one.
fn waits() -> [Duration; 2] {
    if stderr().is_terminal() { [1000, 100] } else { [10_000, 5000] }.map(Duration::from_millis)
}

impl Meter {
    /// For a job that starts now.
    pub fn start() -> Self {
        Self { next: Instant::now() + waits()[0], drawn: false }
    }

    /// Shows `line`, if one is due.
    pub fn show(&mut self, line: std::fmt::Arguments<'_>) {
        if Instant::now() < self.next {
            return;
        }
        self.drawn = stderr().is_terminal();
        if self.drawn {
            eprint!("\rnvthreads: {line}\x1b[K");
        } else {
            eprintln!("nvthreads: {line}");
        }
        self.next = Instant::now() + waits()[1];
    }

    fn erase(&mut self) {
        if std::mem::take(&mut self.drawn) {
            eprint!("\r\x1b[K");
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.erase();
    }
}

/// Draws a bar when it is told how much is done, and of how much. The last step takes it away.
pub fn bar(job: &'static str) -> impl Fn(u64, u64) + Send + Sync {
    let meter = Mutex::new(Meter::start());
    move |done, total| {
        let Ok(mut meter) = meter.lock() else { return };
        if done >= total {
            return meter.erase();
        }
        let percent = (100.0 * done as f64 / total as f64) as usize;
        meter.show(format_args!("{job}: {percent:3}% [{:25}]", "#".repeat(percent / 4)));
    }
}

/// A bar for a store's work.
pub fn of_store(job: &'static str) -> pmo::store::Progress {
    pmo::store::Progress::new(bar(job))
}
