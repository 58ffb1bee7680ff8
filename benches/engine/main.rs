//! What `named` and `heap` cost. Each row has plain and protected runs in random order, and gives the medians
//! and the range of the ratios. `cargo bench --bench engine -- WORD` runs the groups named so.

#[path = "../../tests/harness/mod.rs"]
mod harness;
#[path = "../rounds/mod.rs"]
mod rounds;

use std::path::Path;
use std::process::Command;

use harness::{Scratch, Watched, compile};
use rounds::{Spread, command, median, printed, succeed};

const ROUNDS: usize = 5;

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let groups: [(&str, fn()); 5] = [
        ("sections", sections),
        ("syncs", syncs),
        ("start-up", start_up),
        ("memory", memory),
        ("cabinet", cabinet),
    ];
    for (name, group) in groups {
        if wanted.is_empty() || wanted.iter().any(|word| name.contains(word)) {
            println!("\n{name}");
            group();
        }
    }
}

fn milliseconds(mut command: Command) -> f64 {
    succeed(&mut command).0 * 1e3
}

/// Prints one row. `measure` is told whether to take the second of the two things compared.
fn compare(label: &str, unit: &str, mut measure: impl FnMut(bool) -> f64) {
    let round = |_| {
        let second_leads = fastrand::bool();
        let (a, b) = (measure(second_leads), measure(!second_leads));
        if second_leads { (b, a) } else { (a, b) }
    };
    let pairs: Vec<_> = (0..ROUNDS).map(round).collect();
    let (first, second): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
    let (first, second, ratio) = (median(first), median(second), Spread::of_ratios(&pairs));
    println!("  {label:42} {first:9.1} {second:9.1} {unit:3} ratio {ratio}");
}

fn sections() {
    let (scratch, program) = (Scratch::new(), compile("benches/engine/sections.c", &["-O3"]));
    for threads in ["isolated", "shared"] {
        println!("  two threads; plain, then named with {threads} threads");
        let options = format!("--persist named --threads {threads}");
        for (count, bytes) in [(1_000_000, 8), (1_000_000, 64), (100_000, 4096)] {
            for (sharing, count) in [("shared", count), ("own", 5 * count)] {
                let arguments = format!("2 {count} {bytes} {sharing}");
                compare(&format!("{bytes} bytes, {sharing} lock and page"), "ns", |protected| {
                    printed(command(&scratch, protected.then_some(&*options), &program, &arguments))
                });
            }
        }
    }
}

fn syncs() {
    let (scratch, program) = (Scratch::new(), compile("benches/engine/sections.c", &["-O3"]));
    for (threads, sharing) in [(1, "own"), (2, "own"), (8, "own"), (8, "shared")] {
        let (options, arguments) =
            ("--persist named --sync always", format!("{threads} 2000 8 {sharing}"));
        let micros = printed(command(&scratch, Some(options), &program, &arguments)) / 1e3;
        let store = scratch.inspect("store");
        let each = store["syncs"].as_f64().unwrap() / f64::from(threads * 2000);
        println!(
            "  {threads} threads, {sharing:6} lock: {each:.3} syncs and {micros:.0} µs a section"
        );
    }
}

fn start_up() {
    let (scratch, program) = (Scratch::new(), compile("tests/programs/hello.c", &[]));
    println!("  from exec to exit; plain, then protected");
    for options in ["--persist named", "--persist heap"] {
        let run = |protected: bool| command(&scratch, protected.then_some(options), &program, "");
        compare(&format!("{options}, new store"), "ms", |protected| milliseconds(run(protected)));
        compare(&format!("{options}, old store"), "ms", |protected| {
            let (first, second) = (run(protected), run(protected));
            milliseconds(first);
            milliseconds(second)
        });
    }
}

fn memory() {
    const PAGES: u32 = 20_000;
    let (scratch, program) = (Scratch::new(), compile("benches/engine/memory.c", &[]));
    let pages_used = |options, written: u32| {
        let running = command(&scratch, options, &program, &written.to_string()).start();
        running.wait_for("written");
        std::thread::sleep(std::time::Duration::from_millis(300));
        let bytes = running.processes().into_iter().map(|pid| {
            let process = procfs::process::Process::new(pid.as_raw_pid()).unwrap();
            process.smaps_rollup().unwrap().memory_map_rollup.0[0].extension.map["Pss"]
        });
        bytes.sum::<u64>() as f64 / 4096.0
    };
    let extra = |written| pages_used(Some("--persist named"), written) - pages_used(None, written);
    // With the smaller size the keeper's bounded buffers are already full.
    let [idle, some, more] = [0, PAGES, 3 * PAGES].map(extra);
    let each = (more - some) / f64::from(2 * 2 * PAGES);
    let [idle, buffers] =
        [idle, some - idle - each * f64::from(2 * PAGES)].map(|pages| pages / 256.0);
    println!(
        "  beyond a plain run: {idle:.1} MiB, {each:.2} pages per page written, {buffers:.0} MiB of buffers"
    );
}

fn cabinet() {
    if !Path::new("/usr/include/tchdb.h").exists() {
        return harness::skip("Tokyo Cabinet's headers are not installed");
    }
    let scratch = Scratch::new();
    let program = compile("benches/engine/cabinet.c", &["-O2", "-ltokyocabinet"]);
    println!("  an update with --file, then in Tokyo Cabinet's own synced transaction");
    for (sync, count) in [("always", 2000), ("100ms", 50_000)] {
        for bytes in [64, 512, 4096] {
            let options = format!("--file bench.tch --sync {sync}");
            compare(&format!("{bytes} bytes, --sync {sync}"), "µs", |its_own| {
                let (options, arguments) = match its_own {
                    true => (None, format!("500 {bytes} transactions")),
                    false => (Some(&*options), format!("{count} {bytes} puts")),
                };
                printed(command(&scratch, options, &program, &arguments)) / 1e3
            });
        }
    }
}
