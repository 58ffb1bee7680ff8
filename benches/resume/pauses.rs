//! How the pause of a commit grows with descriptors, mappings and threads.

use crate::harness::{Scratch, Watched, compile};
use crate::{await_commits, report, rounds};

pub fn main() {
    let program = compile("benches/resume/holder.c", &[]);
    let kinds = [("same", 1000), ("files", 1000), ("mappings", 1000), ("threads", 100)];
    for (kind, few) in kinds {
        let pause = |count: usize| {
            let scratch = Scratch::new();
            let mut command =
                scratch.nvthreads(["run", "--store", "store", "--sync", "200ms", "--"]);
            let running = command.arg(&program).args([kind, &count.to_string()]).start();
            running.wait_for("ready\n");
            await_commits(&scratch, 2);
            rounds::median((0..5).map(|_| {
                await_commits(&scratch, 1);
                report(&scratch).last_pause.as_secs_f64() * 1e3
            }))
        };
        println!(
            "{kind}: {:.1} ms for {few}, {:.1} ms for {}",
            pause(few),
            pause(10 * few),
            10 * few
        );
    }
}
