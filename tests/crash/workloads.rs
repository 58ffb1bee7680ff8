//! The workloads of `ledger.c`, killed by `crashtest` and cut short by the power-loss simulator.

use std::process::Command;
use std::time::Duration;

use pmo::storage::{Replay, Simulator};

use crate::harness::{Finished, Scratch, Watched, compile_linked, wait_until, with_enough_time};

/// Each generation starts on a store that a power cut damaged, so recovery is cut short too.
const CUTS_PER_GENERATION: usize = 25;

struct Workload {
    scratch: Scratch,
    name: &'static str,
    options: &'static str,
}

impl Workload {
    fn new(name: &'static str, options: &'static str) -> Self {
        let scratch = Scratch::new();
        scratch.adopt(&compile_linked("tests/crash/ledger.c", &[]));
        Self { scratch, name, options }
    }

    fn command(&self, subcommand: &[&str], verb: &str) -> Command {
        let mut command = self.scratch.nvthreads(subcommand);
        command.args(["--store", "store"]).args(self.options.split(' '));
        command.args(["--", "./ledger", verb, self.name]);
        command
    }

    fn kills(&self, count: usize) {
        let verify =
            format!("nvthreads run ./ledger verify {} $CRASHTEST_OUTPUT >> done", self.name);
        let runs = count.to_string();
        with_enough_time(150, |within| {
            self.scratch.write("done", "");
            let crashtest =
                ["crashtest", "--runs", &runs, "--kill-within", within, "--verify", &verify];
            let test = self.command(&crashtest, "work").start().within(Duration::from_secs(1200));
            let done = work_done(&self.scratch, test.finish());
            assert!(done.is_sorted(), "work done: {done:?}");
            done.last() > Some(&0)
        });
    }

    fn power_cuts(&self, count: usize) {
        let (store, trace) = (self.scratch.path("store"), self.scratch.path("trace"));
        let seed = fastrand::u64(..);
        println!("seed {seed}");
        let (mut random, mut done) = (fastrand::Rng::with_seed(seed), 0);
        for _ in 0..count / CUTS_PER_GENERATION {
            let before = Simulator::load(&store).unwrap();
            let length = self.record();
            let mut cuts: Vec<_> = (1..CUTS_PER_GENERATION).map(|_| random.u64(..length)).collect();
            cuts.push(length);
            cuts.sort();
            let mut replay = Replay::new(&before, &trace).unwrap();
            let (mut left, at_start) = (before, done);
            for cut in cuts {
                left = replay.power_cut(cut, random.u64(..)).unwrap();
                self.put(&left);
                let mut verify = self.command(&["run"], "verify");
                let verified = verify.args(["receipts", &cut.to_string()]).finish().success();
                done = verified.text().trim().parse().unwrap();
                assert!(
                    done >= at_start,
                    "the cut at {cut} lost work that an earlier run recovered"
                );
            }
            self.put(&left);
        }
        assert!(done > 0, "no work survived");
    }

    /// Runs the workload for a while with a trace, whose length it returns.
    fn record(&self) -> u64 {
        let trace = self.scratch.write("trace", "");
        let commits = || {
            let snapshot = pmo::store::Snapshot::open(&self.scratch.path("store"));
            snapshot.map_or(0, |snapshot| snapshot.counters().commits)
        };
        // A single commit has thousands of lazy sections.
        let enough = commits() + if self.name == "bursts" { 500_000 } else { 300 };
        let mut run = self.command(&["run"], "work");
        let running = run.env("NVTHREADS_TRACE", &trace).env("TRACE", &trace).start();
        wait_until("enough is committed", || running.has_ended() || commits() >= enough);
        // What can be seen may not be synced yet, but it is once more has followed.
        let seen = commits().max(enough);
        wait_until("that is durable", || running.has_ended() || commits() > seen);
        let killed = running.kill();
        assert_eq!(killed.status.code(), None, "{killed}");
        self.scratch.write("receipts", killed.stdout);
        trace.metadata().unwrap().len()
    }

    fn put(&self, files: &Simulator) {
        let store = self.scratch.path("store");
        std::fs::remove_dir_all(&store).unwrap();
        files.save(&store).unwrap();
    }
}

/// What the verifier counted after each crash of a `crashtest`, which must not have found a fault.
fn work_done(scratch: &Scratch, test: Finished) -> Vec<u64> {
    if test.tested_nothing() {
        return Vec::new();
    }
    print!("{}", test.success().text());
    let done = String::from_utf8(scratch.read("done")).unwrap();
    done.lines().map(|line| line.parse().unwrap()).collect()
}

macro_rules! workloads {
    ($($name:ident: $options:literal)*) => {$(
        mod $name {
            fn workload() -> super::Workload {
                super::Workload::new(stringify!($name).trim_start_matches("shared_"), $options)
            }

            #[test]
            fn kills() {
                workload().kills(pmo::storage::effort::share_of(15).max(5));
            }

            #[test]
            fn power_cuts() {
                workload().power_cuts(pmo::storage::effort::share_of(50).max(super::CUTS_PER_GENERATION));
            }

            #[test]
            #[ignore = "slow: 150 kills"]
            fn kills_in_full() {
                workload().kills(150);
            }

            #[test]
            #[ignore = "slow: 1,500 power cuts"]
            fn power_cuts_in_full() {
                workload().power_cuts(1500);
            }
        }
    )*};
}

workloads! {
    nested: "--persist named --sync 2ms"
    chained: "--persist named --sync always"
    conditions: "--persist named --sync 1ms"
    barriers: "--persist named --sync 2ms"
    handover: "--persist named --sync always"
    checkpoints: "--persist named --commit explicit"
    list: "--persist heap --sync 2ms"
    sheets: "--persist heap --commit lazy --sync 10ms"
    scattered: "--persist named --sync 2ms"
    phases: "--persist named --sync 5ms"
    hoard: "--persist heap --sync 5ms"
    bursts: "--persist named --commit lazy --sync 4ms"
    receipts: "--persist named --sync always"
    shared_nested: "--persist named --threads shared --sync 2ms"
    shared_chained: "--persist named --threads shared --sync 2ms"
    shared_conditions: "--persist named --threads shared --sync 1ms"
    shared_list: "--persist heap --threads shared --sync 2ms"
    shared_checkpoints: "--persist named --threads shared --commit explicit"
}

#[test]
fn a_mapped_file_keeps_its_invariant() {
    for power_cut in [None, Some("--power-cut")] {
        with_enough_time(150, |within| {
            let Workload { scratch, .. } = Workload::new("nested", "");
            let file = scratch.write("ledger.db", "");
            // No library: to the verifier it is an ordinary file.
            let verify = "./ledger verify nested >> done";
            let mut test = scratch.nvthreads(["crashtest", "--runs", "15", "--verify", verify]);
            test.args(power_cut).args(["--kill-within", within, "--file", "ledger.db"]);
            test.args(["./ledger", "work", "nested"]).env("LEDGER_FILE", file);
            work_done(&scratch, test.finish()).last() > Some(&0)
        });
    }
}
