//! What persistence costs whole programs: the ports of Phoenix and PARSEC, stock programs, and the
//! paper's smaller experiments. Each group prints its part of docs/performance.md.

mod chart;
#[path = "../../tests/harness/mod.rs"]
mod harness;
mod memory;
mod micro;
mod port;
mod recovery;
mod report;
#[path = "../rounds/mod.rs"]
mod rounds;
mod stock;
mod times;

use std::time::Instant;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use report::Report;

type Group = fn(&Plan, &mut Report);

const GROUPS: [(&str, Group); 9] = [
    ("threads", times::threads),
    ("locks", micro::locks),
    ("modes", times::modes),
    ("memory", memory::peaks),
    ("stock", stock::programs),
    ("pages", micro::pages),
    ("sections", micro::sections),
    ("recovery", recovery::kmeans),
    ("tenfold", recovery::tenfold),
];

/// What to measure.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench ports --")]
pub struct Plan {
    /// Only these groups, and only these programs in the groups that have several
    #[arg(value_parser = PossibleValuesParser::new(known_words()))]
    words: Vec<String>,
    /// How often each run is repeated
    #[arg(long, default_value = "3")]
    rounds: std::num::NonZeroUsize,
    /// The threads of each port, or of each stage of its pipeline
    #[arg(long, default_value_t = 2)]
    threads: u32,
    /// The ports' inputs, in percent of the default
    #[arg(long, default_value_t = 100)]
    scale: u32,
    /// Put the tables and the chart in docs/, and not in a copy under target/
    #[arg(long)]
    docs: bool,
    /// What cargo passes to every benchmark
    #[arg(long, hide = true)]
    bench: bool,
}

fn group_names() -> impl Iterator<Item = &'static str> {
    GROUPS.iter().map(|group| group.0)
}

fn known_words() -> Vec<&'static str> {
    let ports = port::PORTS.iter().map(|port| port.name);
    group_names().chain(ports).chain(stock::names()).collect()
}

impl Plan {
    fn rounds(&self) -> std::ops::Range<usize> {
        0..self.rounds.get()
    }

    /// Whether `name` is among the words that name groups, or among the others; or there are none.
    fn selects(&self, name: &str, groups: bool) -> bool {
        let is_group = |word: &&String| group_names().any(|group| group == *word);
        let words: Vec<_> = self.words.iter().filter(|word| is_group(word) == groups).collect();
        words.is_empty() || words.iter().any(|word| *word == name)
    }

    fn has_group(&self, name: &str) -> bool {
        self.selects(name, true)
    }

    fn has_program(&self, name: &str) -> bool {
        self.selects(name, false)
    }

    fn has_every_program(&self) -> bool {
        self.has_program("")
    }
}

fn main() {
    let plan = Plan::parse();
    let mut report = Report::new(&plan);
    for (name, group) in GROUPS {
        if plan.has_group(name) {
            let began = Instant::now();
            group(&plan, &mut report);
            eprintln!("{name} took {:.0} s", began.elapsed().as_secs_f64());
        }
    }
}
