//! Shows on stderr how far a long job has come. A short one shows nothing.

use std::io::{IsTerminal, stderr};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use parking_lot::Mutex;

/// Draws a bar when it is told how much is done, and of how much. The last step takes it away.
pub fn bar(job: &'static str) -> impl Fn(u64, u64) + Send + Sync {
    let style = ProgressStyle::with_template("nvthreads: {prefix}: {percent:>3}% [{bar:25}]");
    let style = style.expect("the template is well formed").progress_chars("# ");
    let bar = ProgressBar::hidden().with_style(style).with_prefix(job);
    let (is_terminal, next_line) = (stderr().is_terminal(), Mutex::new(Duration::from_secs(10)));
    move |done, total| {
        if done >= total {
            return bar.finish_and_clear();
        } else if is_terminal && bar.is_hidden() && bar.elapsed().as_secs() >= 1 {
            bar.set_draw_target(ProgressDrawTarget::stderr());
        } else if !is_terminal && bar.elapsed() >= *next_line.lock() {
            // indicatif draws only on terminals, and a log should get a line now and then.
            *next_line.lock() = bar.elapsed() + Duration::from_secs(5);
            eprintln!("nvthreads: {job}: {:3.0}%", 100.0 * done as f64 / total as f64);
        }
        bar.set_length(total);
        bar.set_position(done);
    }
}

/// A bar for a store's work.
pub fn of_store(job: &'static str) -> pmo::store::Progress {
    pmo::store::Progress::new(bar(job))
}
