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
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.drawn {
            eprint!("\r\x1b[K");
        }
    }
}

/// A meter for a store's work.
pub fn of_store(job: &'static str) -> pmo::store::Progress {
    let meter = Mutex::new(Meter::new());
    pmo::store::Progress::new(move |done, total| {
        if let Ok(mut meter) = meter.lock() {
            let percent = (100.0 * done as f64 / total.max(1) as f64) as usize;
            meter.show(format_args!(
                "{job}: {percent:3}% [{:25}]",
                "#".repeat(percent.min(100) / 4)
            ));
        }
    })
}
