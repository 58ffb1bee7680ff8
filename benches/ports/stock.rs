//! Programs as the distribution ships them, with their stores and outputs on the disk.

use std::fs::{self, File};

use crate::Plan;
use crate::harness::{self, Scratch, corpus};
use crate::port::{self, HEAP};
use crate::report::{Report, Table};
use crate::rounds::{Spread, command, median, timed};

struct Job {
    name: &'static str,
    /// Of text, in the file `in`.
    megabytes: usize,
    line: &'static str,
    output: &'static str,
}

const fn job(
    name: &'static str,
    megabytes: usize,
    line: &'static str,
    output: &'static str,
) -> Job {
    Job { name, megabytes, line, output }
}

const JOBS: [Job; 5] = [
    job("xz", 10, "xz -T2 --block-size=5MB -k in", "in.xz"),
    job("pigz", 150, "pigz -p2 -k in", "in.gz"),
    job("zstd", 200, "zstd -T2 -q in", "in.zst"),
    job("pbzip2", 50, "pbzip2 -p2 -k in", "in.bz2"),
    job("sort", 100, "sort --parallel=2 -S 32M -T . -o new in", "new"),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    JOBS.iter().map(|job| job.name)
}

pub fn programs(plan: &Plan, report: &mut Report) {
    let mut table = Table::new("Command | Input | Plain | `heap`");
    for job in JOBS.iter().filter(|job| plan.has_program(job.name) && harness::have(job.name)) {
        let (plain, ratios) = job.measure(plan);
        let cell = ratios.map_or("**failed**".into(), |ratios| Spread::of(ratios).to_string());
        table.row(format_args!("`{}` | {} MB | {plain:.2} s | {cell}", job.line, job.megabytes));
    }
    report.put("stock", &table);
}

impl Job {
    /// The plain seconds, and the ratios under `heap`: none if a run went wrong.
    fn measure(&self, plan: &Plan) -> (f64, Option<Vec<f64>>) {
        let (scratch, mut plains) = (port::on_disk(), Vec::new());
        fs::copy(corpus::text(self.megabytes), scratch.path("in")).unwrap();
        let round = |_| {
            let (plain, expected) = self.run(&scratch, None).expect("a plain run succeeds");
            plains.push(plain);
            let (seconds, output) = self.run(&scratch, Some(HEAP))?;
            assert!(output == expected, "{} gave another output", self.name);
            Some(seconds / plain)
        };
        let ratios = plan.rounds().map(round).collect();
        (median(plains), ratios)
    }

    /// The seconds and the output of a run that succeeds.
    fn run(&self, scratch: &Scratch, options: Option<&str>) -> Option<(f64, Vec<u8>)> {
        let _ = fs::remove_file(scratch.path(self.output));
        let (tool, arguments) = self.line.split_once(' ').unwrap();
        let mut command = command(scratch, options, tool, arguments);
        rustix::fs::syncfs(File::open(scratch.dir()).unwrap()).unwrap();
        let (seconds, done) = timed(command.env("PATH", "/usr/bin:/bin"));
        if !done.status.success() {
            eprintln!("{command:?}: {}: {}", done.status, String::from_utf8_lossy(&done.stderr));
            return None;
        }
        Some((seconds, scratch.read(self.output)))
    }
}
