//! Shows on stderr how far a long job has come. A short one shows nothing.

use std::io::{IsTerminal, stderr};
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// One line that a terminal redraws often, and a log gets now and then.
pub struct Meter {
    next: Instant,
    drawn: bool,
}

impl Meter {
    pub fn new() -> Self {
        Self { next: Instant::now() + Duration::from_secs(1), drawn: false }
    }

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
        self.next = Instant::now() + Duration::from_millis(if self.drawn { 100 } else { 5000 });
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
    let meter = Mutex::new(Meter::new());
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
