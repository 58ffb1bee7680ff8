//! `nvthreads inspect`: a store's state, named objects, commits and sizes.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use pmo::store::State;
use serde_json::{Map, Value, json};

use crate::{process, stored};

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory
    store: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// What every kind of store tells.
pub struct Summary {
    pub mode: &'static str,
    pub state: State,
    pub commits: u64,
    pub logged_bytes: u64,
    /// The name and size of each.
    pub objects: Vec<(String, u64)>,
    /// What only this kind tells.
    pub further: Vec<(&'static str, Value)>,
}

impl Summary {
    pub fn of(store: &Path) -> Result<Self> {
        Ok(if stored::is_process(store)? { process::inspect(store)? } else { of_heap(store)? })
    }

    /// All but the objects.
    fn fields(&self, store: &Path) -> Vec<(&'static str, Value)> {
        let mut fields = vec![
            ("mode", json!(self.mode)),
            ("state", json!(self.state.name())),
            ("commits", json!(self.commits)),
            ("logged_bytes", json!(self.logged_bytes)),
            ("disk_bytes", json!(disk_bytes(store))),
        ];
        fields.extend(self.further.iter().cloned());
        fields
    }

    pub fn json(&self, store: &Path) -> Value {
        let objects = self.objects.iter().map(|(name, size)| json!({"name": name, "size": size}));
        let fields = self.fields(store).into_iter().chain([("objects", objects.collect())]);
        fields.map(|(key, value)| (key.to_owned(), value)).collect::<Map<_, _>>().into()
    }
}

pub fn main(args: Args) -> Result<ExitCode> {
    let summary = Summary::of(&args.store)?;
    if args.json {
        println!("{:#}", summary.json(&args.store));
        return Ok(ExitCode::SUCCESS);
    }
    let mut fields = summary.fields(&args.store);
    fields.push(("named objects", json!(summary.objects.len())));
    for (key, value) in fields {
        if let ("processes", Some(processes)) = (key, value.as_array()) {
            print_tree(processes);
            continue;
        }
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        println!("{:14} {text}", key.replace('_', " "));
    }
    for (name, size) in summary.objects {
        println!("{size:>14} {}", name.escape_debug());
    }
    Ok(ExitCode::SUCCESS)
}

/// Each process comes after its parent.
fn print_tree(processes: &[Value]) {
    println!("{:14} {}", "processes", processes.len());
    let mut ancestors = Vec::new();
    for process in processes {
        while ancestors.pop_if(|id| *id != &process["parent"]).is_some() {}
        let mebibytes = |key: &str| process[key].as_f64().unwrap_or(0.0) / f64::from(1 << 20);
        let (memory, stored) = (mebibytes("memory_bytes"), mebibytes("stored_bytes"));
        let (indent, name) = ("  ".repeat(ancestors.len()), process["name"].as_str().unwrap_or(""));
        let line = format!("{indent}{} {}", process["id"], name.escape_debug());
        println!("  {line:34} {memory:9.1} MiB, of which {stored:.1} stored");
        ancestors.push(&process["id"]);
    }
}

fn of_heap(store: &Path) -> pmo::Result<Summary> {
    stored::with(store, |stored| {
        let (state, counters) = (stored.snapshot.state(), stored.snapshot.counters());
        let mut further = vec![
            ("syncs", json!(counters.syncs)),
            ("log_bytes", json!(stored.snapshot.log_bytes())),
        ];
        // Watching a run must stay cheap.
        if state != State::Running {
            let (mut count, mut bytes) = (0u64, 0);
            stored.verify(|object| (count, bytes) = (count + 1, bytes + object.size))?;
            further.extend([("allocations", json!(count)), ("allocated_bytes", json!(bytes))]);
        }
        let names = stored.names()?.into_iter();
        let objects = names.map(|at| (String::from_utf8_lossy(&at.name).into(), at.object.size));
        Ok(Summary {
            mode: stored.snapshot.kind().name(),
            state,
            commits: counters.commits,
            logged_bytes: counters.logged_bytes,
            objects: objects.collect(),
            further,
        })
    })
}

fn disk_bytes(store: &Path) -> u64 {
    let entries = store.read_dir().into_iter().flatten();
    entries.filter_map(|entry| Some(entry.ok()?.metadata().ok()?.blocks() * 512)).sum()
}
