//! The ports' run times in each mode, over those of plain runs in the same rounds.

use crate::port::{self, ALWAYS, HEAP, PROCESS, Port, Prepared};
use crate::report::{Report, Table, target};
use crate::rounds::{Spread, geometric_mean, median};
use crate::{Plan, chart};

pub const MODES: [(&str, &str); 3] =
    [("heap", HEAP), ("heap --sync always", ALWAYS), ("process", PROCESS)];

/// What the geometric mean of each mode must reach on tmpfs, and should.
const TARGETS: [(f64, f64); 3] = [(1.30, 1.15), (1.50, 1.25), (1.05, 1.03)];

/// For each mode, the seconds of a plain run and of the protected one in each round.
type Pairs = [Vec<(f64, f64)>; 3];

pub struct Row {
    pub port: &'static Port,
    pub ratios: [Spread; 3],
}

pub fn ports(plan: &Plan, report: &mut Report) {
    let mut table = Table::new(
        "Port | Plain | `heap` | With `--sync always` | In the paper | `process` | Sections | In the paper \
         | Logged, in pages | In the paper",
    );
    let (mut tmpfs, mut disk) = (Vec::new(), Vec::new());
    for port in port::chosen(plan) {
        let prepared = Prepared::new(port, plan.threads, plan.scale);
        let (mut on_tmpfs, mut on_disk, mut store) = (Pairs::default(), Pairs::default(), None);
        for round in plan.rounds() {
            let plain = prepared.seconds(&prepared.tmpfs, None);
            for (mode, (_, options)) in MODES.into_iter().enumerate() {
                if plan.has_group("tmpfs") {
                    on_tmpfs[mode].push((plain, prepared.seconds(&prepared.tmpfs, Some(options))));
                    if round == 0 && options == ALWAYS {
                        store = Some(prepared.tmpfs.inspect("store"));
                    }
                }
                // A hundred thousand syncs of a disk take long, and vary little.
                if plan.has_group("disk") && (round == 0 || options != ALWAYS) {
                    on_disk[mode].push((plain, prepared.seconds(&prepared.disk, Some(options))));
                }
            }
        }
        let row = |pairs: &Pairs| Row {
            port,
            ratios: pairs.each_ref().map(|all| Spread::of_ratios(all)),
        };
        if let Some(store) = store {
            let (row, plain) = (row(&on_tmpfs), median(on_tmpfs[0].iter().map(|pair| pair.0)));
            let [heap, always, process] = row.ratios;
            let pages = store["logged_bytes"].as_u64().unwrap().div_ceil(pmo::PAGE as u64);
            let [slowdown, its_sections, its_pages] =
                port.paper.as_ref().map_or_else(Default::default, |paper| {
                    [
                        paper.slowdown.to_string(),
                        paper.sections.to_string(),
                        paper.pages.to_string(),
                    ]
                });
            table.row(format_args!(
                "{} | {plain:.2} s | {heap} | {always} | {slowdown} | {process} | {} | {its_sections} | {pages} | {its_pages}",
                port.name, store["commits"]
            ));
            tmpfs.push(row);
        }
        if plan.has_group("disk") {
            disk.push(row(&on_disk));
        }
    }
    report.put("tmpfs", &table);
    if !tmpfs.is_empty() {
        report.put("targets", &targets(&tmpfs));
        report.file("ports.svg", &chart::draw(&tmpfs));
    }
    report.put("disk", &against_tmpfs(&disk, &tmpfs));
}

/// The median ratios in one mode of the ports that the paper has.
fn column(rows: &[Row], mode: usize) -> Vec<f64> {
    rows.iter().filter(|row| row.port.paper.is_some()).map(|row| row.ratios[mode].median).collect()
}

fn targets(rows: &[Row]) -> Table {
    let heap = column(rows, 0);
    let mut table =
        Table::new(&format!("Of {} ports, on tmpfs | Times plain | Target | Result", heap.len()));
    let Some(worst) = heap.into_iter().reduce(f64::max) else { return table };
    for (mode, (must, aim)) in TARGETS.into_iter().enumerate() {
        let (name, mean) = (MODES[mode].0, geometric_mean(&column(rows, mode)));
        table.row(format_args!(
            "`{name}`, geometric mean | {mean:.3} | {}",
            target(mean, must, Some(aim))
        ));
    }
    table.row(format_args!("`heap`, worst | {worst:.2} | {}", target(worst, 3.0, Some(2.0))));
    table
}

fn against_tmpfs(disk: &[Row], tmpfs: &[Row]) -> Table {
    let mut table = Table::new("On disk | `heap` | With `--sync always`, one round | `process`");
    for Row { port, ratios: [heap, always, process] } in disk {
        table.row(format_args!("{} | {heap} | {always} | {process}", port.name));
    }
    if column(disk, 0).is_empty() {
        return table;
    }
    let mean = |rows, mode| geometric_mean(&column(rows, mode));
    let cells = |cell: &dyn Fn(usize) -> String| [0, 1, 2].map(cell).join(" | ");
    table.row(format_args!(
        "Geometric mean, without pagerank | {}",
        cells(&|mode| format!("{:.3}", mean(disk, mode)))
    ));
    if !tmpfs.is_empty() {
        let over = |mode| match mean(disk, mode) / mean(tmpfs, mode) {
            ratio if ratio > 1.15 => format!("{ratio:.2}, **missed**"),
            ratio => format!("{ratio:.2}, met"),
        };
        table.row(format_args!("Over that on tmpfs (target 1.15) | {}", cells(&over)));
    }
    table
}
