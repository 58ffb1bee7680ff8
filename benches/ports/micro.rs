//! The cost of the parts: of writing pages, of comparing them, and of a section.

use std::hint::black_box;
use std::time::Instant;

use pmo::PAGE;
use pmo::diff::{MAX_RECORD, Page, Path};

use crate::Plan;
use crate::harness::compile;
use crate::port::{self, ALWAYS, HEAP, SHARED};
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

#[derive(Clone)]
#[repr(align(4096))]
struct Aligned(Page);

pub fn diff(plan: &Plan, report: &mut Report) {
    let path = Path::best();
    let mut table = Table::new(&format!(
        "Pages | Changed | `memcpy` | Diff, {} | Ratio | Target | Result",
        path.name()
    ));
    for (count, percent) in
        [1000, 64_000].into_iter().flat_map(|count| [0, 5, 100].map(|percent| (count, percent)))
    {
        let (mut random, length) = (fastrand::Rng::with_seed(1), PAGE * percent / 100);
        let mut twins = vec![Aligned([0; PAGE]); count];
        twins.iter_mut().for_each(|page| random.fill(&mut page.0));
        let (mut pages, mut copies, mut record) = (twins.clone(), twins.clone(), [0; MAX_RECORD]);
        for page in &mut pages {
            let start = random.usize(..=PAGE - length);
            random.fill(&mut page.0[start..start + length]);
        }
        let nanoseconds = |each: &mut dyn FnMut(usize)| {
            let (began, passes) = (Instant::now(), 256_000 / count);
            (0..passes).flat_map(|_| 0..count).for_each(each);
            began.elapsed().as_secs_f64() * 1e9 / (passes * count) as f64
        };
        let pairs: Vec<_> = plan
            .rounds()
            .map(|_| {
                let copy = nanoseconds(&mut |at| {
                    black_box(&mut copies[at].0).copy_from_slice(&pages[at].0)
                });
                let diff = nanoseconds(&mut |at| {
                    black_box(path.encode(at as u64, &twins[at].0, &pages[at].0, &mut record));
                });
                (copy, diff)
            })
            .collect();
        let (copy, diff): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
        let (copy, diff, ratio) = (median(copy), median(diff), Spread::of_ratios(&pairs));
        let target = target(ratio.median, 2.0, Some(1.2));
        table.row(format_args!(
            "{count} | {percent}% | {copy:.0} ns | {diff:.0} ns | {ratio} | {target}"
        ));
    }
    report.put("diff", &table);
}

/// The smallest section, with a lock and a page for each thread.
pub fn locks(plan: &Plan, report: &mut Report) {
    let (scratch, program) = (port::on_tmpfs(), compile("benches/engine/sections.c", &["-O3"]));
    let run = |options, count: u64| {
        printed(command(&scratch, options, &program, &format!("2 {count} 8 own")))
    };
    // Enough for a plain run of three seconds, at the default scale.
    let count = (1.6e7 * f64::from(plan.scale) / run(None, 10_000_000)) as u64;
    let mut times = [None, Some(HEAP), Some(SHARED)].map(|options| (options, Vec::new()));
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
