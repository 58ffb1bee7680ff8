//! The benchmark's ports, at their smallest, give the same result in every mode that can run them.

use std::fs;
use std::path::Path;

use crate::harness::{Scratch, Watched, compile};

#[test]
fn every_port_gives_its_plain_result() {
    if !crate::harness::is_thorough() {
        return;
    }
    let sources =
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/ports/programs"));
    let sources = sources.unwrap().map(|entry| entry.unwrap().path());
    let sources: Vec<_> =
        sources.filter(|path| path.extension().is_some_and(|end| end == "c")).collect();
    assert_eq!(sources.len(), 16);
    for source in sources {
        let (scratch, port) = (Scratch::new(), compile(source.to_str().unwrap(), &["-O2", "-lm"]));
        scratch.command(&port).args(["generate", "1"]).finish().success();
        let arguments = ["3", "1", "verify"];
        let plain = scratch.command(&port).args(arguments).finish().success().text();
        assert!(!plain.is_empty());
        for mode in ["heap", "heap --threads shared", "process"] {
            let mut run = scratch.nvthreads(["run", "--fresh", "--persist"]);
            let done = run.args(mode.split(' ')).arg("--").arg(&port).args(arguments).finish();
            // Whether two swaps meet in so small an input is up to the scheduler.
            if mode == "heap" && port.ends_with("canneal") && !done.status.success() {
                done.exits(125).says("data race").says("--threads shared");
            } else {
                assert_eq!(done.success().text(), plain, "{port:?} under {mode}");
            }
        }
    }
}
