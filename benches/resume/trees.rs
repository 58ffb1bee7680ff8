//! What a job of many processes costs: the room for forked workers, and the pause for idle ones.

use std::path::Path;

use crate::harness::{Running, Scratch, Watched, compile, wait_until};
use crate::{GIB, await_commits, report, rounds, store_bytes};

pub fn main() {
    let program = compile("benches/resume/workers.c", &[]);
    forked(&program);
    let mut turns = [8, 64].repeat(3);
    fastrand::shuffle(&mut turns);
    let pauses: Vec<_> = turns.into_iter().map(|count| (count, pause(&program, count))).collect();
    let [few, many] = [8, 64].map(|count| {
        rounds::median(pauses.iter().filter(|turn| turn.0 == count).map(|turn| turn.1))
    });
    println!("pause for idle processes: {few:.1} ms for 8, {many:.1} ms for 64 (target 50)");
    println!("64 take {:.1} times as long as 8 (target 10)", many / few);
}

fn start(scratch: &Scratch, program: &Path, interval: &str, arguments: [usize; 2]) -> Running {
    let mut command = scratch.nvthreads(["run", "--store", "store", "--sync", interval, "--"]);
    command.arg(program).args(arguments.map(|number| number.to_string())).start()
}

fn forked(program: &Path) {
    let scratch = Scratch::new();
    let running = start(&scratch, program, "1s", [GIB >> 20, 8]);
    running.wait_for("forked\n");
    await_commits(&scratch, 3);
    let (store, longest) = (store_bytes(&scratch) / GIB as f64, report(&scratch).longest_pause);
    running.kill();
    let running = start(&scratch, program, "1s", [GIB >> 20, 8]);
    wait_until("it resumes", || running.errors().contains("resuming from"));
    await_commits(&scratch, 2);
    let share = |id: rustix::process::Pid| {
        let rollup =
            procfs::process::Process::new(id.as_raw_pid()).unwrap().smaps_rollup().unwrap();
        rollup.memory_map_rollup.0[0].extension.map["Pss"]
    };
    let memory = running.processes().into_iter().map(share).sum::<u64>() as f64 / GIB as f64;
    println!(
        "8 workers forked from 1 GiB: {store:.3} GiB of store (target 1.2), longest pause {longest:.1?}"
    );
    println!("after a resume, with the tracer: {memory:.3} GiB of memory (target 1.2)");
}

/// The median of some commits, in milliseconds.
fn pause(program: &Path, processes: usize) -> f64 {
    let scratch = Scratch::new();
    let running = start(&scratch, program, "200ms", [0, processes - 1]);
    running.wait_for("forked\n");
    await_commits(&scratch, 2);
    rounds::median((0..7).map(|_| {
        await_commits(&scratch, 1);
        report(&scratch).last_pause.as_secs_f64() * 1e3
    }))
}
