//! The ports' run times in each mode, over those of plain runs in the same rounds.

use crate::harness::Scratch;
use crate::port::{self, ALWAYS, HEAP, LAZY, PROCESS, Port, Prepared, SHARED};
use crate::report::{Report, Table};
use crate::rounds::{Spread, geometric_mean, median};
use crate::{Plan, chart};

/// How long a plain run of the main table takes at least.
const SECONDS: f64 = 3.0;

/// A way to run a port: the options, and which of its directories has the store.
type Way = (&'static str, fn(&Prepared) -> &Scratch);

pub struct Row<const N: usize> {
    pub port: &'static Port,
    plain: f64,
    /// `None` where the mode failed.
    pub ratios: [Option<Spread>; N],
}

impl<const N: usize> Row<N> {
    /// Each round has a plain run and one for each way, in random order.
    fn measure(plan: &Plan, port: &'static Port, prepared: &Prepared, ways: [Way; N]) -> Self {
        let (mut plain, mut times) = (Vec::new(), ways.map(|_| Some(Vec::new())));
        let mut order: Vec<_> = (0..=N).collect();
        for _ in plan.rounds() {
            fastrand::shuffle(&mut order);
            for &index in &order {
                let Some(&(options, place)) = ways.get(index) else {
                    plain.push(prepared.seconds(&prepared.tmpfs, None).expect("it runs plainly"));
                    continue;
                };
                times[index] = times[index].take().and_then(|mut so_far| {
                    so_far.push(prepared.seconds(place(prepared), Some(options))?);
                    Some(so_far)
                });
            }
        }
        let spread = |times: Vec<f64>| Spread::of(times.iter().zip(&plain).map(|(a, b)| a / b));
        Self { port, ratios: times.map(|times| times.map(spread)), plain: median(plain) }
    }

    fn cells(&self) -> String {
        let ratios = self.ratios.map(|it| it.map_or("**failed**".into(), |it| it.to_string()));
        format!("{} | {:.2} s | {}", self.port.name, self.plain, ratios.join(" | "))
    }
}

/// The medians of the ports that count, and that the way could run.
fn column<const N: usize>(rows: &[Row<N>], way: usize) -> Vec<f64> {
    let counted = rows.iter().filter(|row| row.port.is_of_a_suite());
    counted.filter_map(|row| Some(row.ratios[way]?.median)).collect()
}

/// The main table: `heap` with both kinds of thread, at the default `--sync`.
pub fn threads(plan: &Plan, report: &mut Report) {
    let mut table =
        Table::new("Port | Plain | Isolated | With `--commit lazy` | Shared | In the paper");
    let mut rows = Vec::new();
    for port in port::chosen(plan) {
        let share = f64::from(plan.scale) / 100.0;
        let scale = (port.long * plan.scale).div_ceil(100);
        let prepared = Prepared::lasting(port, plan.threads, scale, SECONDS * share);
        let row =
            Row::measure(plan, port, &prepared, [HEAP, LAZY, SHARED].map(|it| (it, tmpfs as _)));
        let paper = port.paper.map(|slowdown| slowdown.to_string()).unwrap_or_default();
        table.row(format_args!("{} | {paper}", row.cells()));
        rows.push(row);
    }
    report.put("threads", &table);
    report.file("ports.svg", &chart::draw(&rows));

    let mut table = Table::new("Threads | Ports that ran | Geometric mean | Worst");
    for (way, name) in ["Isolated", "With `--commit lazy`", "Shared"].into_iter().enumerate() {
        let ratios = column(&rows, way);
        let Some(worst) = ratios.iter().copied().reduce(f64::max) else { continue };
        let (count, mean) = (ratios.len(), geometric_mean(&ratios));
        table.row(format_args!("{name} | {count} | {mean:.2} | {worst:.2}"));
    }
    report.put("summary", &table);
}

fn tmpfs(prepared: &Prepared) -> &Scratch {
    &prepared.tmpfs
}

fn disk(prepared: &Prepared) -> &Scratch {
    &prepared.disk
}

/// The other modes, on the smaller inputs.
pub fn modes(plan: &Plan, report: &mut Report) {
    const NAMES: &str = "`heap --sync always` | `process` | `heap`, on disk | `process`, on disk";
    let ways: [Way; 4] = [(ALWAYS, tmpfs), (PROCESS, tmpfs), (HEAP, disk), (PROCESS, disk)];
    let (mut table, mut rows) = (Table::new(&format!("Port | Plain | {NAMES}")), Vec::new());
    for port in port::chosen(plan) {
        let row = Row::measure(plan, port, &Prepared::new(port, plan.threads, plan.scale), ways);
        table.row(row.cells());
        rows.push(row);
    }
    if !rows.is_empty() {
        let means = [0, 1, 2, 3].map(|way| format!("{:.2}", geometric_mean(&column(&rows, way))));
        table.row(format_args!("Geometric mean | | {}", means.join(" | ")));
    }
    report.put("modes", &table);
}
