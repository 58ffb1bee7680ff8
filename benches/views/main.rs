//! What a view for each thread costs, start-up included, and what real web servers then serve.

#[path = "../../tests/harness/mod.rs"]
mod harness;
#[path = "../rounds/mod.rs"]
mod rounds;

use std::path::Path;
use std::time::Instant;

use harness::web::{APACHE, CIVETWEB, Server};
use harness::{Scratch, compile, compile_linked};
use rounds::{Spread, median, succeed};

const ROUNDS: usize = 11;

fn main() {
    programs();
    println!("\n| Server | Enforced | Plain | With views | Share |\n|---|---|---|---|---|");
    server("CivetWeb", CIVETWEB, "--private-stacks --private-heaps", "");
    server("Apache, `EnableMMAP Off`", APACHE, "--private-stacks", "EnableMMAP Off");
    server("Apache, by default", APACHE, "--private-stacks", "");
}

/// Requests a second from four connections of `wrk`, which shares the machine.
fn server(name: &str, program: &str, options: &str, settings: &str) {
    let rate = |options: &str| -> f64 {
        let server = Server::start(program, options, settings);
        let url = format!("http://127.0.0.1:{}/page", server.port);
        let (_, report) =
            succeed(std::process::Command::new("wrk").args(["-t1", "-c4", "-d3", &url]));
        assert!(!report.contains("Non-2xx") && !server.stop().stderr.contains("nvthreads"));
        let line = report.lines().find_map(|line| line.strip_prefix("Requests/sec:"));
        line.unwrap().trim().parse().unwrap()
    };
    let round = |_| match fastrand::bool() {
        true => (rate(""), rate(options)),
        false => {
            let views = rate(options);
            (rate(""), views)
        }
    };
    let pairs: Vec<_> = (0..3).map(round).collect();
    let (plain, views) = (median(pairs.iter().map(|it| it.0)), median(pairs.iter().map(|it| it.1)));
    println!("| {name} | `{options}` | {plain:.0} | {views:.0} | {} |", Spread::of_ratios(&pairs));
}

/// Plain and protected runs alternate.
fn programs() {
    // Both builds must have their loops at the same place in a cache line.
    let flags = ["-O3", "-falign-functions=64"];
    let plain = compile("benches/views/work.c", &flags);
    let views = compile_linked("benches/views/work.c", &[&flags[..], &["-DVIEWS"]].concat());
    let scratch = Scratch::new();
    println!("two threads; pthreads, then a view, a private stack and a private heap for each");
    for work in ["matrix", "tree"] {
        let time = |program: &Path| {
            let start = Instant::now();
            let done = scratch.command(program).arg(work).output().unwrap();
            assert!(done.status.success() && done.stderr.is_empty(), "{done:?}");
            (start.elapsed().as_secs_f64(), done.stdout)
        };
        let mut rounds: Vec<_> = (0..ROUNDS)
            .map(|_| {
                let ((first, expected), (second, result)) = (time(&plain), time(&views));
                assert_eq!(result, expected);
                (second / first, first)
            })
            .collect();
        rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (least, (median, seconds), most) =
            (rounds[0].0, rounds[ROUNDS / 2], rounds[ROUNDS - 1].0);
        println!("  {work:7} {seconds:.2} s plain  {median:.3}x ({least:.3} to {most:.3})");
    }
}
