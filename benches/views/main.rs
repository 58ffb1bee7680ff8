//! What a view for each thread costs, start-up included. Plain and protected runs alternate.

#[path = "../../tests/harness/mod.rs"]
mod harness;

use std::path::Path;
use std::time::Instant;

use harness::{Scratch, compile, compile_linked};

const ROUNDS: usize = 11;

fn main() {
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
