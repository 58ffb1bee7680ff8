//! Programs written for libpmemobj, built against PMDK and against us.

use std::process::Command;

use crate::harness::{Watched, compile, compile_linked, prefix};
use crate::{DISK, TMPFS, have_rivals, medians, run_in};

pub fn workloads() {
    if !have_rivals() {
        return;
    }
    let include = format!("-I{}/include/nvthreads-pmemobj", prefix().display());
    for name in ["hashmap", "ctree", "tpcc", "vacation"] {
        let source = format!("benches/pools/workloads/{name}.c");
        let programs =
            [compile_linked(&source, &["-O2", &include]), compile(&source, &["-O2", "-lpmemobj"])];
        let filled = programs.each_ref().map(|program| {
            let scratch = tempfile::tempdir_in(TMPFS.1).unwrap();
            run_in(program, &["fill"], scratch.path());
            scratch
        });
        for ((medium, place), count) in [(DISK, "500"), (TMPFS, "150000")] {
            let [ours, theirs] = medians(5, ["pool", "PMDK"], |system| {
                let (at, scratch) =
                    (usize::from(system == "PMDK"), tempfile::tempdir_in(place).unwrap());
                let mut copy = Command::new("sh");
                copy.args(["-c", r#"cp -r --sparse=never "$0/pool" "$1" && sync -f "$1""#]);
                copy.args([filled[at].path(), scratch.path()]).finish().success();
                run_in(&programs[at], &[count], scratch.path())
            });
            assert_eq!(ours[1], theirs[1], "the results differ");
            let (ours, theirs, times) = (ours[0], theirs[0], theirs[0] / ours[0]);
            println!(
                "  {name:8} {medium:5} {ours:7.1} µs, PMDK {theirs:7.1} µs: {times:.2} times as fast"
            );
        }
    }
}
