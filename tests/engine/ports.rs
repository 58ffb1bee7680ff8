//! The benchmark's ports, at their smallest, give the same result in every mode.

use std::fs;
use std::path::Path;

use crate::harness::{Scratch, Watched, compile};

#[test]
fn every_port_gives_its_plain_result() {
    let sources =
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/ports/programs"));
    let sources = sources.unwrap().map(|entry| entry.unwrap().path());
    let sources: Vec<_> =
        sources.filter(|path| path.extension().is_some_and(|end| end == "c")).collect();
    assert_eq!(sources.len(), 15);
    for source in sources {
        let (scratch, port) = (Scratch::new(), compile(source.to_str().unwrap(), &["-O2", "-lm"]));
        scratch.command(&port).args(["generate", "1"]).finish().success();
        let arguments = ["3", "1", "verify"];
        let plain = scratch.command(&port).args(arguments).finish().success().text();
        assert!(!plain.is_empty());
        for mode in ["heap", "process"] {
            let mut run = scratch.nvthreads(["run", "--store", mode, "--persist", mode, "--"]);
            let done = run.arg(&port).args(arguments).finish().success();
            assert_eq!(done.text(), plain, "{port:?} under {mode}");
        }
    }
}
