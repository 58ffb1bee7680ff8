//! What `--mirror` costs a job of 1 GiB that dirties 1% of it between commits. It uses a directory,
//! and MinIO if that is in the `PATH`. `cargo bench --bench mirror -- bytes` or `time` runs one part.

#[path = "../../tests/harness/mod.rs"]
mod harness;
#[path = "../rounds/mod.rs"]
mod rounds;

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use harness::minio::Minio;
use harness::{Scratch, Watched, compile, wait_until};
use nvthreads::resume::{commit, inspect};
use rounds::Spread;
use rustix::process::Signal;

const GIB: f64 = (1 << 30) as f64;
const DIRTY: f64 = ((1 << 18) / 100 * 4096) as f64;
/// Enough for the packs to reach their limit, from when on old ones are sent again.
const COMMITS: usize = 250;
/// The timed job, in rounds of about a second, and how often it is run in each way.
const WORK: &str = "20 500000000";
const TURNS: usize = 3;

fn main() {
    let program = compile("benches/mirror/steady.c", &[]);
    let wants = |part: &str| {
        ["bytes", "time"]
            .iter()
            .all(|other| *other == part || !std::env::args().any(|word| word == *other))
    };
    if wants("bytes") {
        bytes(&program);
    }
    if wants("time") {
        time(&program);
    }
}

fn run(scratch: &Scratch, options: &[&str], program: &Path, arguments: &str) -> Command {
    let mut command = scratch.nvthreads(["run", "--store", "store"]);
    command.env_clear().args(options).arg("--").arg(program).args(arguments.split(' '));
    command
}

/// Counts the objects that appear in a directory, and not what the sender says of itself.
fn bytes(program: &Path) {
    let scratch = Scratch::new();
    let options = ["--sync", "1h", "--mirror", "mirror"];
    let (running, store) =
        (run(&scratch, &options, program, "1000000 0").start(), scratch.path("store"));
    let (mut seen, mut totals, mut largest) = (HashMap::new(), Vec::new(), 0);
    for round in 0..=COMMITS {
        running.wait_for(&format!("round {round}\n"));
        commit(&store).unwrap();
        wait_until("the mirror catches up", || {
            let report = inspect(&store).unwrap();
            report.mirror.and_then(|mirror| mirror.holds) == report.last_commit.map(|last| last.0)
        });
        let objects = fs::read_dir(scratch.path("mirror")).unwrap().map(Result::unwrap);
        let present: Vec<_> =
            objects.map(|it| (it.file_name(), it.metadata().unwrap().len())).collect();
        largest = present.iter().map(|object| object.1).sum::<u64>().max(largest);
        seen.extend(present);
        totals.push(seen.values().sum::<u64>() as f64);
        running.signal(Signal::ALARM);
    }
    let ratio = |from: usize, to: usize| (totals[to] - totals[from]) / DIRTY / (to - from) as f64;
    println!("first commit: {:.3} times the memory", totals[0] / GIB);
    println!("bytes sent, in times the dirty ones (target 1.5)");
    println!(
        "  {:.3} in the first 50 commits, {:.3} in the last 50, {:.3} in all {COMMITS}",
        ratio(0, 50),
        ratio(COMMITS - 50, COMMITS),
        ratio(0, COMMITS)
    );
    println!("largest mirror: {:.2} times the memory", largest as f64 / GIB);
}

/// The whole run, with the first commit of 1 GiB and the wait for the mirror at the end.
fn time(program: &Path) {
    let minio = harness::have("minio").then(Minio::start);
    let mut places = vec!["", "mirror"];
    places.extend(minio.is_some().then_some("s3://jobs/steady"));
    let mut seconds: HashMap<_, Vec<f64>> = HashMap::new();
    for _ in 0..TURNS {
        let mut order = places.clone();
        fastrand::shuffle(&mut order);
        for place in order {
            let scratch = Scratch::new();
            let mut command = run(&scratch, &["--sync", "1s"], program, WORK);
            minio.iter().for_each(|minio| _ = minio.serve(&mut command));
            command.env("NVTHREADS_MIRROR", place);
            seconds.entry(place).or_default().push(rounds::succeed(&mut command).0);
            let sent =
                inspect(&scratch.path("store")).unwrap().mirror.map(|mirror| mirror.sent_bytes);
            assert!(place.is_empty() || sent > Some(GIB as u64), "{place} got only {sent:?} bytes");
        }
    }
    println!("no mirror: {} s", Spread::of(seconds[""].iter().copied()));
    for place in &places[1..] {
        let pairs: Vec<_> =
            seconds[""].iter().copied().zip(seconds[place].iter().copied()).collect();
        let Spread { least, median, most } = Spread::of_ratios(&pairs);
        println!("{place}: {median:.3} times that ({least:.3} to {most:.3}; target 1.03)");
    }
}
