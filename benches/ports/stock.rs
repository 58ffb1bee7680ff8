//! Programs as the distribution ships them, with their stores and outputs on the disk.

use std::fs::{self, File};

use crate::Plan;
use crate::harness::{self, Scratch, compile, corpus};
use crate::port::{self, HEAP, PROCESS};
use crate::report::{Report, Table, target};
use crate::rounds::{Spread, command, geometric_mean, median, timed};

struct Job {
    name: &'static str,
    /// Of text, in the file `in`.
    megabytes: usize,
    line: &'static str,
    /// The file that it writes. `old` is there before, as large as `in`.
    output: Option<&'static str>,
    modes: &'static [&'static str],
}

const fn job(
    name: &'static str,
    megabytes: usize,
    line: &'static str,
    output: &'static str,
) -> Job {
    Job { name, megabytes, line, output: Some(output), modes: &[HEAP, PROCESS] }
}

const JOBS: [Job; 8] = [
    job("xz", 10, "xz -T2 --block-size=5MB -k in", "in.xz"),
    job("pigz", 150, "pigz -p2 -k in", "in.gz"),
    job("zstd", 200, "zstd -T2 -q in", "in.zst"),
    job("pbzip2", 50, "pbzip2 -p2 -k in", "in.bz2"),
    job("sort", 100, "sort --parallel=2 -S 32M -T . -o new in", "new"),
    Job {
        modes: &[PROCESS],
        ..job("sort-over", 100, "sort --parallel=2 -S 32M -T . -o old in", "old")
    },
    Job { modes: &[PROCESS], output: None, ..job("python", 1, "python3 digests.py 2000", "") },
    Job { modes: &[PROCESS], output: None, ..job("openmp", 1, "./grid 20000", "") },
];

pub fn names() -> impl Iterator<Item = &'static str> {
    JOBS.iter().map(|job| job.name)
}

pub fn programs(plan: &Plan, report: &mut Report) {
    let mut table = Table::new("Command | Input | Plain | `heap` | `process`");
    let mut medians = [Vec::new(), Vec::new()];
    for job in JOBS.iter().filter(|job| plan.has_program(job.name)) {
        let tool = job.line.split(' ').next().unwrap();
        if !tool.contains('/') && !harness::have(tool) {
            continue;
        }
        let (plain, ratios) = job.measure(plan);
        let cells = [0, 1].map(|column| match &ratios[column] {
            Some(ratios) if ratios.is_empty() => String::new(),
            Some(ratios) => {
                medians[column].push(median(ratios.clone()));
                Spread::of(ratios.clone()).to_string()
            }
            None => "**failed**".to_owned(),
        });
        let input = job.output.map(|_| format!("{} MB", job.megabytes)).unwrap_or_default();
        table.row(format_args!("`{}` | {input} | {plain:.2} s | {}", job.line, cells.join(" | ")));
    }
    report.put("stock", &table);
    let mut table = Table::new("Of those that ran | Times plain | Target | Result");
    let [heap, process] = medians;
    let worst = |all: &[f64]| all.iter().copied().reduce(f64::max);
    if let Some(worst) = worst(&heap) {
        table.row(format_args!("`heap`, worst | {worst:.2} | {}", target(worst, 3.0, Some(2.0))));
    }
    if let Some(worst) = worst(&process) {
        let mean = geometric_mean(&process);
        table.row(format_args!(
            "`process`, geometric mean | {mean:.3} | {}",
            target(mean, 1.05, None)
        ));
        table.row(format_args!("`process`, worst | {worst:.2} | {}", target(worst, 1.10, None)));
    }
    report.put("stock targets", &table);
}

impl Job {
    /// The plain seconds, and the ratios under `heap` and `process`: none if a run went wrong.
    fn measure(&self, plan: &Plan) -> (f64, [Option<Vec<f64>>; 2]) {
        let scratch = port::on_disk();
        scratch.adopt(&compile("tests/resume/programs/grid.c", &["-fopenmp"]));
        scratch.write("digests.py", include_str!("../../tests/resume/programs/digests.py"));
        fs::copy(corpus::text(self.megabytes), scratch.path("in")).unwrap();
        let (mut plains, mut ratios) = (Vec::new(), [Some(Vec::new()), Some(Vec::new())]);
        for _ in plan.rounds() {
            let (plain, expected) = self.run(&scratch, None).expect("a plain run succeeds");
            plains.push(plain);
            for (options, ratios) in [HEAP, PROCESS].into_iter().zip(&mut ratios) {
                if let Some(so_far) = ratios.as_mut().filter(|_| self.modes.contains(&options)) {
                    match self.run(&scratch, Some(options)) {
                        Some((seconds, output)) if output == expected => {
                            so_far.push(seconds / plain)
                        }
                        Some(_) => panic!("{} gave another output with {options}", self.name),
                        None => *ratios = None,
                    }
                }
            }
        }
        (median(plains), ratios)
    }

    /// The seconds and the output of a run that succeeds.
    fn run(&self, scratch: &Scratch, options: Option<&str>) -> Option<(f64, Vec<u8>)> {
        match self.output {
            Some("old") => drop(scratch.write("old", scratch.read("in"))),
            Some(output) => drop(fs::remove_file(scratch.path(output))),
            None => {}
        }
        let (tool, arguments) = self.line.split_once(' ').unwrap();
        let mut command = command(scratch, options, tool, arguments);
        rustix::fs::syncfs(File::open(scratch.dir()).unwrap()).unwrap();
        let (seconds, done) = timed(command.env("PATH", "/usr/bin:/bin"));
        if !done.status.success() {
            eprintln!("{command:?}: {}: {}", done.status, String::from_utf8_lossy(&done.stderr));
            return None;
        }
        Some((seconds, self.output.map_or(done.stdout, |output| scratch.read(output))))
    }
}
