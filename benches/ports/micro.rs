//! The cost of the parts: of writing pages, and of a section.

use crate::Plan;
use crate::harness::compile;
use crate::port::{self, ALWAYS, HEAP, LAZY, SHARED};
use crate::report::{Report, Table, target};
use crate::rounds::{Spread, command, median, printed, succeed};

pub fn pages(plan: &Plan, report: &mut Report) {
    let (scratch, program) = (port::on_tmpfs(), compile("benches/ports/pages.c", &["-O2", "-lm"]));
    let mut table = Table::new(
        "Of each page | Plain | With `--sync always` | In the paper | `heap` | Target | Result",
    );
    for percent in [5, 10, 25, 50, 75, 100] {
        let run = |options| {
            succeed(&mut command(
                &scratch,
                options,
                &program,
                &format!("{} {percent}", plan.threads),
            ))
        };
        let (mut heap, mut always) = (Vec::new(), Vec::new());
        for _ in plan.rounds() {
            let (plain, expected) = run(None);
            for (options, pairs) in [(HEAP, &mut heap), (ALWAYS, &mut always)] {
                let (seconds, digest) = run(Some(options));
                assert_eq!(digest, expected);
                pairs.push((plain, seconds));
            }
        }
        let plain = median(heap.iter().map(|pair| pair.0));
        let (heap, always) = (Spread::of_ratios(&heap), Spread::of_ratios(&always));
        let (paper, target) = match percent {
            5 => ("25", target(heap.median, 8.0, Some(4.0))),
            100 => ("5", target(heap.median, 3.0, Some(2.0))),
            _ => ("", " | ".to_owned()),
        };
        table.row(format_args!(
            "{percent}% | {plain:.2} s | {always} | {paper} | {heap} | {target}"
        ));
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
    let mut table = Table::new("A section of 8 bytes | Plain | `heap` | Ratio | Target | Result");
    for (name, times) in [("Isolated", isolated), ("Shared", shared)] {
        let ratio = Spread::of(times.iter().zip(&plain).map(|(time, plain)| time / plain));
        let (plain, time) = (median(plain.clone()), median(times));
        let target = target(ratio.median, 5.0, Some(2.0));
        table.row(format_args!("{name} | {plain:.1} ns | {time:.1} ns | {ratio} | {target}"));
    }
    report.put("locks", &table);
}

pub fn sections(plan: &Plan, report: &mut Report) {
    let (scratch, program) = (port::on_tmpfs(), compile("benches/engine/sections.c", &["-O3"]));
    let mut table = Table::new("A section of 64 bytes | Without | With | Ratio | Target | Result");
    for (what, beside) in [("A heap of 10 GiB", "10240 0"), ("256 idle threads", "0 256")] {
        let run = |beside| {
            printed(command(&scratch, Some(HEAP), &program, &format!("2 20000000 64 own {beside}")))
        };
        let pairs: Vec<_> = plan.rounds().map(|_| (run("0 0"), run(beside))).collect();
        let (without, with): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
        let (without, with, ratio) = (median(without), median(with), Spread::of_ratios(&pairs));
        let target = target(ratio.median, 1.2, None);
        table.row(format_args!("{what} | {without:.0} ns | {with:.0} ns | {ratio} | {target}"));
    }
    report.put("sections", &table);
}
