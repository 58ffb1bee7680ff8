//! The cost of the parts: of writing pages, and of a section.

use std::collections::HashSet;

use crate::Plan;
use crate::harness::compile;
use crate::port::{self, ALWAYS, HEAP, LAZY, SHARED};
use crate::report::{Report, Table};
use crate::rounds::{Spread, command, median, printed, succeed};

pub fn pages(plan: &Plan, report: &mut Report) {
    let (scratch, program) = (port::on_tmpfs(), compile("benches/ports/pages.c", &["-O2", "-lm"]));
    let mut table =
        Table::new("Of each page | Plain | `heap` | With `--commit lazy` | With `--sync always`");
    for percent in [5, 25, 100] {
        let arguments = format!("{} {percent}", plan.threads);
        let mut times = [None, Some(HEAP), Some(LAZY), Some(ALWAYS)].map(|it| (it, Vec::new()));
        let mut digests = HashSet::new();
        for _ in plan.rounds() {
            let mut order = times.each_mut();
            fastrand::shuffle(&mut order);
            for (options, times) in order {
                let (seconds, digest) =
                    succeed(&mut command(&scratch, *options, &program, &arguments));
                times.push(seconds);
                digests.insert(digest);
            }
        }
        assert_eq!(digests.len(), 1);
        let [plain, others @ ..] = times.map(|(_, times)| times);
        let ratios =
            others.map(|it| Spread::of(it.iter().zip(&plain).map(|(a, b)| a / b)).to_string());
        table.row(format_args!("{percent}% | {:.2} s | {}", median(plain), ratios.join(" | ")));
    }
    report.put("pages", &table);
}

/// The smallest section, with a lock and a page for each thread.
pub fn locks(plan: &Plan, report: &mut Report) {
    let (scratch, program) = (port::on_tmpfs(), compile("benches/engine/sections.c", &["-O3"]));
    let run = |options, count: u64| {
        printed(command(&scratch, options, &program, &format!("2 {count} 8 own")))
    };
    // Enough for a plain run of three seconds, at the default scale.
    let count = (1.6e7 * f64::from(plan.scale) / run(None, 10_000_000)) as u64;
    let mut times = [None, Some(LAZY), Some(SHARED)].map(|options| (options, Vec::new()));
    for _ in plan.rounds() {
        let mut order = times.each_mut();
        fastrand::shuffle(&mut order);
        order.into_iter().for_each(|(options, times)| times.push(run(*options, count)));
    }
    let [plain, isolated, shared] = times.map(|(_, times)| times);
    let mut table = Table::new("A section of 8 bytes | Plain | `heap` | Ratio");
    for (name, times) in [("Isolated, with `--commit lazy`", isolated), ("Shared", shared)] {
        let ratio = Spread::of(times.iter().zip(&plain).map(|(time, plain)| time / plain));
        let (plain, time) = (median(plain.clone()), median(times));
        table.row(format_args!("{name} | {plain:.1} ns | {time:.1} ns | {ratio}"));
    }
    report.put("locks", &table);
}

pub fn sections(plan: &Plan, report: &mut Report) {
    let (scratch, program) = (port::on_tmpfs(), compile("benches/engine/sections.c", &["-O3"]));
    let mut table = Table::new("A section of 64 bytes | Without | With | Ratio");
    for (what, beside) in [("A heap of 10 GiB", "10240 0"), ("256 idle threads", "0 256")] {
        let run = |beside| {
            printed(command(&scratch, Some(HEAP), &program, &format!("2 20000000 64 own {beside}")))
        };
        let pairs: Vec<_> = plan.rounds().map(|_| (run("0 0"), run(beside))).collect();
        let (without, with): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
        let (without, with, ratio) = (median(without), median(with), Spread::of_ratios(&pairs));
        table.row(format_args!("{what} | {without:.0} ns | {with:.0} ns | {ratio}"));
    }
    report.put("sections", &table);
}
