//! The ports, the paper's figures for their originals, and how one is run.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use crate::Plan;
use crate::harness::{Scratch, compile};
use crate::rounds::{command, succeed};

pub const HEAP: &str = "--persist heap";
pub const ALWAYS: &str = "--persist heap --sync always";
pub const PROCESS: &str = "--persist process";

pub struct Port {
    pub name: &'static str,
    pub paper: Option<Paper>,
}

/// With 12 threads, and every section synced to tmpfs.
pub struct Paper {
    pub sections: u64,
    pub pages: u64,
    pub slowdown: f64,
}

const fn port(name: &'static str, sections: u64, pages: u64, slowdown: f64) -> Port {
    Port { name, paper: Some(Paper { sections, pages, slowdown }) }
}

pub const PORTS: [Port; 15] = [
    port("histogram", 25, 44, 1.2),
    port("kmeans", 1_845, 9_763, 1.5),
    port("linear_regression", 25, 27, 0.3),
    port("matrix_multiply", 37, 3_955, 1.1),
    port("pca", 25, 11_463, 1.1),
    port("reverse_index", 137_113, 2_691_474, 5.5),
    port("string_match", 37, 39, 1.1),
    port("word_count", 145, 12_476, 1.1),
    port("blackscholes", 25, 89, 1.2),
    port("canneal", 1_475, 7_440_183, 4.1),
    port("dedup", 320_492, 2_314_600, 6.7),
    port("ferret", 8_010, 149_963, 4.8),
    port("streamcluster", 95_581, 176_054, 3.7),
    port("swaptions", 25, 483, 1.2),
    Port { name: "pagerank", paper: None },
];

pub fn chosen(plan: &Plan) -> impl Iterator<Item = &'static Port> {
    PORTS.iter().filter(|port| plan.has_program(port.name))
}

pub fn on_tmpfs() -> Scratch {
    Scratch::under("/dev/shm")
}

pub fn on_disk() -> Scratch {
    Scratch::under(env!("CARGO_TARGET_TMPDIR"))
}

/// A port with its input, which lies in the page cache. Its store and its output go to one of the
/// two directories.
pub struct Prepared {
    pub tmpfs: Scratch,
    pub disk: Scratch,
    program: PathBuf,
    arguments: String,
    /// What a plain run printed that made every check.
    pub result: String,
}

impl Prepared {
    pub fn new(port: &Port, threads: u32, scale: u32) -> Self {
        let (tmpfs, disk, input) = (on_tmpfs(), on_disk(), format!("{}.in", port.name));
        let program = compile(&format!("benches/ports/programs/{}.c", port.name), &["-O2", "-lm"]);
        succeed(&mut command(&disk, None, &program, &format!("generate {scale}")));
        symlink(disk.path(&input), tmpfs.path(&input)).unwrap();
        rustix::fs::syncfs(std::fs::File::open(disk.dir()).unwrap()).unwrap();
        let arguments = format!("{threads} {scale}");
        let result = succeed(command(&tmpfs, None, &program, &arguments).arg("verify")).1;
        Self { tmpfs, disk, program, arguments, result }
    }

    /// A run that finds no store and no earlier output.
    pub fn command(&self, place: &Scratch, options: Option<&str>) -> Command {
        let _ = std::fs::remove_file(
            place.path(self.program.with_extension("out").file_name().unwrap()),
        );
        command(place, options, &self.program, &self.arguments)
    }

    /// From exec to exit, the last sync included.
    pub fn seconds(&self, place: &Scratch, options: Option<&str>) -> f64 {
        let (seconds, result) = succeed(&mut self.command(place, options));
        assert_eq!(result, self.result, "{:?} with {options:?}", self.program);
        seconds
    }
}
