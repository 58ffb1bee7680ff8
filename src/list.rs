//! `nvthreads list`: which jobs are protected, as of when, and why not.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use pmo::directory::{self, Kind};
use serde_json::{Value, json};

use crate::inspect::Summary;

/// Where stores are by default.
const DEFAULT: &str = ".nvthreads";
const HEADINGS: [&str; 5] = ["STORE", "STATE", "LAST COMMIT", "SIZE", "COMMAND"];

#[derive(clap::Args)]
pub struct Args {
    /// Where to look, and in its .nvthreads [default: the working directory]
    #[arg(value_name = "DIR")]
    directory: Option<PathBuf>,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let top = args.directory.unwrap_or_default();
    let entries: Vec<_> = stores(&top)?.iter().map(|store| describe(store)).collect();
    if args.json {
        println!("{:#}", Value::from(entries));
    } else if entries.is_empty() {
        eprintln!("nvthreads: there is no store in {}", or_here(&top).display());
    } else {
        print_table(&entries);
    }
    Ok(ExitCode::SUCCESS)
}

/// The stores in `top` and in its `.nvthreads`, or `top` itself if it is one. Pools do not count.
pub fn stores(top: &Path) -> Result<Vec<PathBuf>> {
    if is_store(or_here(top)) {
        return Ok(vec![or_here(top).into()]);
    }
    let mut found = Vec::new();
    for parent in [top.to_owned(), top.join(DEFAULT)] {
        let entries = match or_here(&parent).read_dir() {
            Err(cause) if cause.kind() == ErrorKind::NotFound && parent != top => continue,
            entries => {
                entries.with_context(|| format!("{}: cannot list", or_here(&parent).display()))?
            }
        };
        let paths = entries.flatten().map(|entry| parent.join(entry.file_name()));
        // Another user's store cannot be looked into, but its place tells what it is.
        let is_closed = |path: &Path| {
            parent.ends_with(DEFAULT)
                && path.read_dir().is_err_and(|cause| cause.kind() == ErrorKind::PermissionDenied)
        };
        found.extend(paths.filter(|path| is_store(path) || is_closed(path)));
    }
    found.sort();
    Ok(found)
}

/// For a subcommand that takes a store: says where to find one, if `path` is none.
pub fn require_store(path: &Path) -> Result<()> {
    match path.read_dir() {
        Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
            Ok(nvthreads::resume::require_owner(path)?)
        }
        _ if is_store(path) => Ok(()),
        _ if directory::kind(path).is_ok() => {
            bail!("{} is a pool: use nvthreads pool", path.display())
        }
        _ => bail!("{} is not a store; `nvthreads list` shows those here", path.display()),
    }
}

/// A damaged one counts too.
fn is_store(path: &Path) -> bool {
    let has = |name| path.join(name).is_file();
    match (has("identity") || has("lock")).then(|| directory::kind(path)) {
        Some(Ok(kind)) => matches!(kind, Kind::Process | Kind::Heap | Kind::Named),
        Some(Err(error)) => {
            error.errno() != libc::ENOENT && has("lock") && (has("state") || has("log"))
        }
        None => false,
    }
}

fn or_here(path: &Path) -> &Path {
    if path.as_os_str().is_empty() { ".".as_ref() } else { path }
}

fn describe(store: &Path) -> Value {
    let mut entry = match Summary::of(store) {
        Ok(summary) => summary.json(store),
        Err(error) => json!({"state": "unreadable", "error": format!("{error:#}")}),
    };
    entry["store"] = json!(store.to_string_lossy());
    entry
}

fn print_table(entries: &[Value]) {
    let rows: Vec<_> = entries.iter().map(|entry| (row(entry), remarks(entry))).collect();
    let all = || [(HEADINGS.map(String::from), Vec::new())].into_iter().chain(rows.iter().cloned());
    let widths: [usize; 5] = std::array::from_fn(|column| {
        all().map(|row| row.0[column].chars().count()).max().unwrap_or(0)
    });
    for (cells, remarks) in all() {
        let padded = cells.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        println!("{}", padded.collect::<String>().trim_end());
        remarks.iter().for_each(|remark| println!("  {remark}"));
    }
}

fn row(entry: &Value) -> [String; 5] {
    let text = |key: &str| printable(entry[key].as_str().unwrap_or(""));
    let state = match (&*text("mode"), &*text("state")) {
        ("process", "crashed") => "unfinished".into(),
        ("process", "clean") if entry["exit_status"].is_null() => "empty".into(),
        ("process", "clean") => "finished".into(),
        (_, state) => state.to_owned(),
    };
    let commit = match entry["commit_age_s"].as_f64() {
        Some(seconds) => format!("{} ago", roughly(seconds)),
        None if text("mode") == "process" && text("state") != "clean" => "none".into(),
        None => "-".into(),
    };
    let command = match &*text("mode") {
        "process" | "" => text("command"),
        mode => format!("({mode} store)"),
    };
    [text("store"), state, commit, entry["disk_bytes"].as_u64().map_or("-".into(), size), command]
}

/// What stands between a job and its protection.
fn remarks(entry: &Value) -> Vec<String> {
    let labels = [
        ("error", ""),
        ("commits_wait", "commits wait: "),
        ("cannot_resume", "cannot be resumed until its next commit: "),
    ];
    let remark = |(key, label)| Some(format!("{label}{}", printable(entry[key].as_str()?)));
    labels.into_iter().filter_map(remark).chain(mirror(entry)).collect()
}

fn mirror(entry: &Value) -> Option<String> {
    let state = match entry["mirror_lag_s"].as_f64() {
        None if entry["state"] == "clean" => "lacks the end of the job".into(),
        None => "has no commit of this run".into(),
        Some(0.0) => "is up to date".into(),
        Some(lag) => format!("lags by {}", roughly(lag.ceil())),
    };
    let trouble =
        entry["mirror_trouble"].as_str().map_or(String::new(), |cause| format!(": {cause}"));
    Some(printable(&format!("mirror {} {state}{trouble}", entry["mirror"].as_str()?)))
}

fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// In its two largest units.
fn roughly(seconds: f64) -> String {
    let exact = humantime::format_duration(Duration::from_secs(seconds as u64)).to_string();
    exact.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

fn size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).clamp(1, 4);
    let unit = ["KiB", "MiB", "GiB", "TiB"][power as usize - 1];
    format!("{:.1} {unit}", bytes as f64 / (1u64 << (10 * power)) as f64)
}
