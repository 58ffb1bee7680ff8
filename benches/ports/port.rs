//! The ports, the paper's figures for their originals, and how one is run.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use crate::Plan;
use crate::harness::{Scratch, compile};
use crate::rounds::{command, succeed, timed};

pub const HEAP: &str = "--persist heap";
pub const LAZY: &str = "--persist heap --commit lazy";
pub const SHARED: &str = "--persist heap --threads shared";
pub const ALWAYS: &str = "--persist heap --sync always";
pub const PROCESS: &str = "--persist process";

pub struct Port {
    pub name: &'static str,
    /// The scale at which a plain run takes about three seconds.
    pub long: u32,
    /// The paper's slowdown, with 12 threads and every section synced to tmpfs.
    pub paper: Option<f64>,
}

impl Port {
    /// Only those of Phoenix and PARSEC count towards a mean.
    pub fn is_of_a_suite(&self) -> bool {
        self.name != "pagerank"
    }
}

const fn port(name: &'static str, long: u32, paper: f64) -> Port {
    Port { name, long, paper: Some(paper) }
}

pub const PORTS: [Port; 16] = [
    port("histogram", 280, 1.2),
    port("kmeans", 180, 1.5),
    port("linear_regression", 350, 0.3),
    port("matrix_multiply", 220, 1.1),
    port("pca", 260, 1.1),
    port("reverse_index", 350, 5.5),
    port("string_match", 230, 1.1),
    port("word_count", 180, 1.1),
    port("blackscholes", 320, 1.2),
    port("canneal", 130, 4.1),
    port("dedup", 430, 6.7),
    port("ferret", 250, 4.8),
    Port { name: "fluidanimate", long: 320, paper: None },
    port("streamcluster", 60, 3.7),
    port("swaptions", 270, 1.2),
    Port { name: "pagerank", long: 280, paper: None },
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
    /// How long that took.
    verified_in: f64,
}

impl Prepared {
    pub fn new(port: &Port, threads: u32, scale: u32) -> Self {
        let (tmpfs, disk, input) = (on_tmpfs(), on_disk(), format!("{}.in", port.name));
        let program = compile(&format!("benches/ports/programs/{}.c", port.name), &["-O2", "-lm"]);
        succeed(&mut command(&disk, None, &program, &format!("generate {scale}")));
        symlink(disk.path(&input), tmpfs.path(&input)).unwrap();
        rustix::fs::syncfs(std::fs::File::open(disk.dir()).unwrap()).unwrap();
        let arguments = format!("{threads} {scale}");
        let (verified_in, result) =
            succeed(command(&tmpfs, None, &program, &arguments).arg("verify"));
        Self { tmpfs, disk, program, arguments, result, verified_in }
    }

    /// With an input that is large enough for a plain run to take `seconds`.
    pub fn lasting(port: &Port, threads: u32, mut scale: u32, seconds: f64) -> Self {
        loop {
            let prepared = Self::new(port, threads, scale);
            if prepared.verified_in >= seconds {
                return prepared;
            }
            scale = (f64::from(scale) * 1.15 * seconds / prepared.verified_in).ceil() as u32;
        }
    }

    /// A run that finds no store and no earlier output.
    pub fn command(&self, place: &Scratch, options: Option<&str>) -> Command {
        let _ = std::fs::remove_file(
            place.path(self.program.with_extension("out").file_name().unwrap()),
        );
        command(place, options, &self.program, &self.arguments)
    }

    /// From exec to exit, the last sync included. `None` if the mode cannot run the port.
    pub fn seconds(&self, place: &Scratch, options: Option<&str>) -> Option<f64> {
        let mut command = self.command(place, options);
        let (seconds, done) = timed(&mut command);
        if !done.status.success() {
            eprint!("{command:?}: {}: {}", done.status, String::from_utf8_lossy(&done.stderr));
            return None;
        }
        assert_eq!(done.stdout, self.result.as_bytes(), "{command:?}");
        Some(seconds)
    }
}
