//! Real jobs at default settings, beside their plain runs.
//!
//! Each job is first sized so that a plain run is long enough. Then its sides run in random order.

use std::process::Command;

use crate::harness::{Scratch, compile, corpus};
use crate::rounds::{self, Spread};
use crate::{ROUNDS, report};

struct Job {
    name: &'static str,
    /// Bash, for which `$N` is the size: run once for each size, before each run, and timed.
    make: &'static str,
    reset: &'static str,
    command: &'static str,
    /// The size of the first trial.
    trial: f64,
}

const fn job(name: &'static str, make: &'static str, command: &'static str, trial: f64) -> Job {
    Job { name, make, reset: "", command, trial }
}

/// `in` gets `$N` megabytes of text, and `tree` `$N` files of up to 6 kB, 25 in each directory.
const TEXT: &str = "while cat text; do :; done | head -c ${N}MB > in";
const TREE: &str = "./tree tree.d $N";
const QUERIES: &str = "create table t(i integer primary key, k, s);
    with recursive c(i) as (select 1 union all select i + 1 from c where i < @N)
        insert into t select i, (i * 2654435761) % 100003, hex(i * i) from c;
    create index x on t(k, s);
    update t set s = s || 'x' where i % 5 = 0;";
const RULES: &str = "all: $(addsuffix .o,$(addprefix out/,$(shell seq $(N))))
out/%.o: family.c\n\t@cc -O2 -c $< -o $@\n";

const COMPUTING: [Job; 8] = [
    job("xz", TEXT, "xz -T2 -c in > out/in.xz", 50.0),
    job("zstd", TEXT, "zstd -q -T2 -12 in -o out/in.zst", 200.0),
    job("Python threads", "", "python3 digests.py $N", 2000.0),
    job("OpenMP", "", "./grid $N > out/values", 20_000.0),
    job(
        "sort",
        TEXT,
        "env LC_ALL=C.UTF-8 sort -f --parallel=2 -S 128M -T out in -o out/sorted",
        100.0,
    ),
    job("pipeline", TEXT, "sh -c 'cat in | tr a-m n-z | gzip -9 > out/in.gz'", 30.0),
    job("worker pool", "", "python3 pool.py fork $N > out/digests", 3000.0),
    job("MPI", "", "mpirun.openmpi --allow-run-as-root --oversubscribe -np 2 ./ring $N", 20_000.0),
];
const MAKE: Job = job("make -j2", "", "make -j2 N=$N", 8.0);
const FILES: [Job; 6] = [
    job("tar x", "./tree tree.d $N; tar -cf tree.tar tree.d", "tar -xf tree.tar -C out", 2e4),
    job("cp -r", TREE, "cp -r tree.d out", 2e4),
    Job { reset: "./tree out/tree.d $N", ..job("rm -r", "", "rm -r out/tree.d", 2e4) },
    job("grep -r", TREE, "grep -rc text tree.d > out/counts", 2e4),
    job("rsync", TREE, "rsync -a tree.d out", 2e4),
    job("sqlite3", "sed s/@N/$N/ queries > load", "sqlite3 out/db < load", 6e5),
];

/// Runs those whose name or group `is_wanted`, at `scale` times the usual length.
pub fn main(is_wanted: &dyn Fn(&str) -> bool, scale: f64) {
    let run = |group: &str, jobs: &[Job], seconds: f64| -> Vec<f64> {
        let wanted = jobs.iter().filter(|job| is_wanted(group) || is_wanted(job.name));
        wanted.map(|job| measure(job, seconds * scale)).collect()
    };
    println!("| Job | Size | Plain | Times plain | Plain over plain | Commits | Written |");
    println!("|---|---|---|---|---|---|---|");
    let ratios = run("computing", &COMPUTING, 20.0);
    run("computing", &[MAKE], 20.0);
    run("files", &FILES, 2.0);
    if ratios.len() == COMPUTING.len() {
        println!("geometric mean of xz to MPI: {:.3}", rounds::geometric_mean(&ratios));
    }
    if is_wanted("wear") {
        wear();
    }
}

fn furnish() -> Scratch {
    let scratch = Scratch::new();
    let programs = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/resume/programs");
    scratch.adopt(&compile("tests/resume/programs/grid.c", &["-fopenmp"]));
    scratch.adopt(&compile("benches/resume/tree.c", &[]));
    scratch.write("queries", QUERIES);
    scratch.write("Makefile", RULES);
    let text = corpus::text(100);
    let steps = format!(
        "cp {programs}/* .; ln -s {} text; mpicc.openmpi -O2 ring.c -o ring",
        text.display()
    );
    rounds::succeed(&mut shell(&scratch, &steps, 0.0));
    scratch
}

fn shell(scratch: &Scratch, script: &str, size: f64) -> Command {
    let mut command = scratch.command("bash");
    command.args(["-ec", script]).env("N", (size as u64).to_string()).env("NV", scratch.binary());
    command
}

/// The seconds of one run, on a disk that has nothing left to write.
fn time(scratch: &Scratch, job: &Job, size: f64, is_protected: bool) -> f64 {
    let reset = format!("rm -rf out store; mkdir out; sync -f .\n{}", job.reset);
    rounds::succeed(&mut shell(scratch, &reset, size));
    let prefix = if is_protected { "$NV run --store store --" } else { "" };
    rounds::succeed(&mut shell(scratch, &format!("exec {prefix} {}", job.command), size)).0
}

/// Prints a job's line, and returns its ratio.
fn measure(job: &Job, seconds: f64) -> f64 {
    let (scratch, mut size) = (furnish(), job.trial);
    let first = loop {
        rounds::succeed(&mut shell(&scratch, job.make, size));
        match time(&scratch, job, size, false) {
            taken if taken >= seconds => break taken,
            taken => size *= 1.12 * seconds / taken,
        }
    };
    let (mut pairs, mut commits, mut written) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let (mut times, side) = ([0.0; 2], fastrand::bool());
        for is_protected in [side, !side] {
            times[usize::from(is_protected)] = time(&scratch, job, size, is_protected);
            if is_protected {
                commits.push(report(&scratch).commits as f64);
                written.push(report(&scratch).logged_bytes as f64 / 1e6);
            }
        }
        pairs.push((times[0], times[1]));
    }
    let plain: Vec<_> = [first].into_iter().chain(pairs.iter().map(|pair| pair.0)).collect();
    let noise = Spread::of(plain.windows(2).map(|runs| runs[1] / runs[0]));
    let ([plain, commits, written], ratio) =
        ([plain, commits, written].map(rounds::median), Spread::of_ratios(&pairs));
    let name = job.name;
    println!(
        "| {name} | {size:.0} | {plain:.1} s | {ratio} | {noise} | {commits} | {written:.0} MB |"
    );
    ratio.median
}

/// What a job that keeps rewriting its memory writes to its store.
fn wear() {
    let scratch = furnish();
    let steps = "exec timeout -s KILL 180 $NV run --store store -- xz -T2 -6e \
        < <(while cat text; do :; done) > /dev/null";
    rounds::timed(&mut shell(&scratch, steps, 0.0));
    let (commits, bytes) = (report(&scratch).commits, report(&scratch).logged_bytes as f64);
    println!("three minutes of xz -T2 -6e: {commits} commits, {:.1} MB/s", bytes / 180e6);
}
