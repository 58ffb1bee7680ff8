//! Crashes: the time that recovery saves k-means, and how costs grow with ten times the input.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::Plan;
use crate::harness::{Watched, compile, compile_linked, wait_until};
use crate::port::{self, HEAP, PROCESS, Port, Prepared};
use crate::report::{Report, Table};
use crate::rounds::{Spread, command, median, succeed, timed};

/// The two slowest ports, which alone take ten minutes. Others run when they are named.
const TENFOLD: [&str; 2] = ["reverse_index", "dedup"];

pub fn kmeans(plan: &Plan, report: &mut Report) {
    const SOURCE: &str = "examples/kmeans/kmeans.c";
    const ARGUMENTS: &str = "points 100";
    let (scratch, mut random) = (port::on_disk(), fastrand::Rng::with_seed(1));
    let mut coordinate = || random.u32(..1000);
    let points =
        (0..100_000).map(|_| format!("{} {} {}\n", coordinate(), coordinate(), coordinate()));
    scratch.write("points", points.collect::<String>());
    let volatile = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/ports/volatile.c");
    let (plain, named) =
        (compile(SOURCE, &["-O2", volatile, "-lm"]), compile_linked(SOURCE, &["-O2", "-lm"]));
    let plain = || command(&scratch, None, &plain, ARGUMENTS);
    let (_, first) = timed(&mut plain());
    let iterations = String::from_utf8_lossy(&first.stderr).matches("iteration ").count();
    let mut table = Table::new(&format!(
        "Killed at iteration, of {iterations} | Plain, starting again | `named`, continuing | Times as fast | At best"
    ));
    for percent in [25, 50, 90] {
        let last = iterations * percent / 100;
        let crash_and_finish = |mut command: Command| {
            let (began, running) = (Instant::now(), command.start());
            wait_until("it is that far", || {
                running.errors().contains(&format!("iteration {last}\n"))
            });
            running.kill();
            assert_eq!(succeed(&mut command).1.as_bytes(), first.stdout);
            began.elapsed().as_secs_f64()
        };
        let named = || command(&scratch, Some("--persist named"), &named, ARGUMENTS);
        let pairs: Vec<_> =
            plan.rounds().map(|_| (crash_and_finish(named()), crash_and_finish(plain()))).collect();
        let (named, plain): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
        table.row(format_args!(
            "{last} | {:.2} s | {:.2} s | {} | {:.2}",
            median(plain),
            median(named),
            Spread::of_ratios(&pairs),
            1.0 + last as f64 / iterations as f64
        ));
    }
    report.put("recovery", &table);
}

pub fn tenfold(plan: &Plan, report: &mut Report) {
    let mut table = Table::new("Port | Figure | Default input | Ten times | Growth");
    let is_wanted = |port: &&Port| !plan.has_every_program() || TENFOLD.contains(&port.name);
    for port in port::chosen(plan).filter(is_wanted) {
        let (small, large) =
            (figures(plan, port, 1, plan.rounds.get()), figures(plan, port, 10, 1));
        let names = ["`heap`, times plain", "`process`, times plain", "Recovery, ms per MB of log"];
        for ((name, small), large) in names.into_iter().zip(small).zip(large) {
            let (growth, port) = (large / small, port.name);
            table.row(format_args!("{port} | {name} | {small:.2} | {large:.2} | {growth:.2}"));
        }
    }
    report.put("tenfold", &table);
}

/// The medians of the ratios under `heap` and `process`, and of the cost of recovery.
fn figures(plan: &Plan, port: &Port, times: u32, rounds: usize) -> [f64; 3] {
    let prepared = Prepared::new(port, plan.threads, plan.scale * times);
    let place = &prepared.tmpfs;
    let round = |_| {
        let [plain, heap, process] = [None, Some(HEAP), Some(PROCESS)]
            .map(|options| prepared.seconds(place, options).expect("the mode can run the port"));
        let running = prepared.command(place, Some(HEAP)).start();
        std::thread::sleep(Duration::from_secs_f64(heap / 2.0));
        running.kill();
        let log = place.inspect("store")["log_bytes"].as_f64().unwrap();
        let (seconds, _) = succeed(&mut place.nvthreads(["recover", "store"]));
        [heap / plain, process / plain, seconds * 1e9 / log]
    };
    let rounds: Vec<_> = (0..rounds).map(round).collect();
    [0, 1, 2].map(|figure| median(rounds.iter().map(|round| round[figure])))
}
