//! Peak memory, sampled in runs of their own. Threads may be processes that share memory and keep
//! files in it, so no one process's resident size would do.

use std::time::Duration;

use procfs::process::Process;
use procfs::{Current, Meminfo};

use crate::Plan;
use crate::harness::Watched;
use crate::port::{self, HEAP, PROCESS, Prepared, SHARED};
use crate::report::{Report, Table};
use crate::rounds::geometric_mean;

pub fn peaks(plan: &Plan, report: &mut Report) {
    let mut table = Table::new("Peak memory | Plain | Isolated, times that | Shared | `process`");
    let mut ratios = Vec::new();
    for port in port::chosen(plan) {
        let prepared = Prepared::new(port, plan.threads, plan.scale);
        let plain = mebibytes(&prepared, None).expect("it runs plainly");
        let row = [HEAP, SHARED, PROCESS].map(|it| Some(mebibytes(&prepared, Some(it))? / plain));
        let cells = row.map(|it| it.map_or("**failed**".into(), |ratio| format!("{ratio:.2}")));
        table.row(format_args!("{} | {plain:.1} MiB | {}", port.name, cells.join(" | ")));
        ratios.extend(row[0].filter(|_| port.is_of_a_suite()));
    }
    if !ratios.is_empty() {
        table.row(format_args!("Geometric mean | | {:.2} | | ", geometric_mean(&ratios)));
    }
    report.put("memory", &table);
}

/// What the run's processes hold, and the growth of the machine's shared memory, which has every
/// page of a memory file whether or not it is mapped. The store is on the disk.
fn mebibytes(prepared: &Prepared, options: Option<&str>) -> Option<f64> {
    let shared = || Meminfo::current().unwrap().shmem.unwrap();
    let (mut command, before, mut peak) = (prepared.command(&prepared.disk, options), shared(), 0);
    let running = command.start();
    while !running.has_ended() {
        let own: u64 =
            running.processes().into_iter().filter_map(|pid| unshared(pid.as_raw_pid())).sum();
        peak = peak.max(own + shared().saturating_sub(before));
        std::thread::sleep(Duration::from_millis(10));
    }
    let done = Some(running.finish()).filter(|done| done.status.success())?;
    assert_eq!(done.text(), prepared.result);
    Some(peak as f64 / f64::from(1 << 20))
}

/// A process's share of anonymous memory and of mapped files, and its page tables.
fn unshared(pid: i32) -> Option<u64> {
    let process = Process::new(pid).ok()?;
    let rollup = process.smaps_rollup().ok()?.memory_map_rollup;
    let sizes = &rollup.0.first()?.extension.map;
    Some(sizes.get("Pss_Anon")? + sizes.get("Pss_File")? + 1024 * process.status().ok()?.vmpte?)
}
