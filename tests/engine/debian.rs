//! Stock programs give their usual output with a persistent heap.

use crate::harness::{self, Scratch, Watched, corpus};

/// Runs `command`, in which `text` is real text, plainly and then in `heap` mode.
fn same_output(megabytes: usize, command: &str) {
    let words: Vec<_> = command.split(' ').collect();
    if !harness::have(words[0]) {
        return;
    }
    let scratch = Scratch::new();
    std::os::unix::fs::symlink(corpus::text(megabytes), scratch.path("text")).unwrap();
    let plain = scratch.command(words[0]).args(&words[1..]).finish().success();
    let mut run = scratch.nvthreads(["run", "--store", "store", "--persist", "heap", "--"]);
    let under = run.args(words).finish().success();
    assert!(!plain.stdout.is_empty() && plain.stdout == under.stdout, "other output: {command}");
    assert!(scratch.inspect("store")["commits"].as_u64().unwrap() > 2);
}

macro_rules! programs {
    ($($name:ident, $full:ident: $command:literal)*) => {$(
        #[test]
        fn $name() {
            same_output(8, $command);
        }

        #[test]
        #[ignore = "slow: the same on 50 MB"]
        fn $full() {
            same_output(50, $command);
        }
    )*};
}

programs! {
    pigz, pigz_in_full: "pigz -p2 -fc text"
    pbzip2, pbzip2_in_full: "pbzip2 -p2 -fc text"
    xz, xz_in_full: "xz -T2 -1 -fc text"
    zstd, zstd_in_full: "zstd -T2 -fc text"
}

#[test]
#[ignore = "sort shares heap data outside its locks, so nothing guarantees this"]
fn sort() {
    same_output(50, "sort --parallel=2 text");
}
