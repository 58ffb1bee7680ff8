//! `nvthreads pool`: making, listing, checking and deleting the pools in `PMO_HOME`.

mod gc;
mod repair;
mod snapshot;
mod space;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use pmo::pool::{MAX_SIZE, Usage};
use pmo::{Home, Key, Pool};
use serde_json::{Value, json};

use crate::progress;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a pool
    Create {
        name: String,
        /// Where it starts, such as 64M; it grows by itself
        #[arg(long, value_parser = parse_size, default_value = "0")]
        size: u64,
        /// Where it stops growing
        #[arg(long, value_parser = parse_size, default_value_t = MAX_SIZE)]
        limit: u64,
        /// Who may attach it, in octal
        #[arg(long, value_parser = parse_mode, default_value = "600")]
        mode: u32,
        #[command(flatten)]
        key: KeyFile,
    },
    /// List the pools
    List,
    /// Show a pool's id, state, permissions and sizes, and a map of its space
    Info {
        /// A pool's name, or a file that pmemobj_create made
        name: String,
        #[command(flatten)]
        key: KeyFile,
    },
    /// Set who may attach pools
    Chmod {
        /// In octal, such as 640
        #[arg(value_parser = parse_mode)]
        mode: u32,
        #[arg(required = true)]
        names: Vec<String>,
    },
    /// Delete pools
    Rm {
        #[arg(required = true)]
        names: Vec<String>,
    },
    /// Verify every checksum and the heap of the named pools, or of all, and mend the registry
    Check {
        /// Names of pools, or files that pmemobj_create made
        names: Vec<String>,
        #[command(flatten)]
        key: KeyFile,
    },
    /// Rebuild what is damaged in a pool, and name each object that is lost
    ///
    /// The pool can be attached again afterwards. The status is 1 if anything is lost.
    Repair {
        /// A pool's name, or a file that pmemobj_create made
        name: String,
        /// Mend what the spares allow, but only name the rest
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        key: KeyFile,
    },
    /// Take a snapshot of a pool, also while it is in use; or list, roll back to or delete one
    Snapshot(snapshot::Args),
    /// Move a pool's objects together, and give free space back to the file system
    Compact {
        name: String,
        /// Move objects even if another pool, which might refer to them, cannot be read
        #[arg(long)]
        ignore_unread: bool,
        #[command(flatten)]
        key: KeyFile,
    },
    /// Find objects that no root reaches, and ObjectIDs that dangle, across pools
    Gc(gc::Args),
    /// Give a copied pool an id of its own, or make a copied snapshot writable
    Adopt {
        name: String,
        #[command(flatten)]
        key: KeyFile,
    },
}

#[derive(clap::Args)]
struct KeyFile {
    /// A file with the key, as 32 bytes or 64 hexadecimal digits; - for stdin
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
}

impl KeyFile {
    /// No message names the file, in case the key itself was typed in its place.
    fn read(&self) -> Result<Option<Key>> {
        let Some(path) = &self.key_file else { return Ok(None) };
        let mut bytes = Vec::new();
        match path.to_str() {
            Some("-") => std::io::stdin().take(4096).read_to_end(&mut bytes),
            _ => std::fs::File::open(path).and_then(|file| file.take(4096).read_to_end(&mut bytes)),
        }
        .context("cannot read the key file")?;
        let digits = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        match (Key::try_from(&bytes[..]).ok()).or_else(|| hex::FromHex::from_hex(digits).ok()) {
            None => bail!("the key file must hold exactly 32 bytes, or 64 hexadecimal digits"),
            key => Ok(key),
        }
    }
}

fn parse_size(text: &str) -> Result<u64, parse_size::Error> {
    parse_size::Config::new().with_binary().parse_size(text)
}

fn parse_mode(text: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(text, 8)
        .ok()
        .filter(|&mode| mode <= 0o777)
        .ok_or("a mode is three octal digits, such as 640")
}

pub fn main(Args { action, json }: Args) -> Result<ExitCode> {
    let home = Home::from_env()?;
    let described = match action {
        Action::Create { name, size, limit, mode, key } => {
            let key = key.read()?;
            Pool::options()
                .size(size)
                .limit(limit)
                .mode(mode)
                .key(key.as_ref())
                .create(&name)?
                .detach()?;
            describe(&home, &name)?
        }
        Action::Info { name, key } => {
            let (home, name) = locate(&home, &name)?;
            let (mut pool, key) = (describe(&home, &name)?, key.read()?);
            if pool["encrypted"] == false || key.is_some() {
                add_usage(&mut pool, &home.usage(&name, key.as_ref())?);
                if pool["is_space"] == false {
                    let progress = progress::of_store("mapping");
                    space::add_map(&mut pool, &home.space_map(&name, key.as_ref(), &progress)?);
                }
            }
            pool
        }
        Action::Compact { name, ignore_unread, key } => {
            space::compact(&home, &name, key.read()?.as_ref(), ignore_unread)?
        }
        Action::Snapshot(args) => {
            return snapshot::main(&home, args, json).map(|()| ExitCode::SUCCESS);
        }
        Action::Repair { name, dry_run, key } => {
            let (home, name) = locate(&home, &name)?;
            repair::main(&home, &name, key.read()?.as_ref(), dry_run, json)?;
            return Ok(ExitCode::SUCCESS);
        }
        Action::Gc(args) => return gc::main(&home, args, json).map(|()| ExitCode::SUCCESS),
        Action::Adopt { name, key } => {
            home.adopt(&name, key.read()?.as_ref())?;
            describe(&home, &name)?
        }
        Action::List => return list(&home, json),
        Action::Chmod { mode, names } => {
            return for_each(&names, json, |name, _| Ok(home.chmod(name, mode)?));
        }
        Action::Rm { names } => return for_each(&names, json, |name, _| Ok(home.destroy(name)?)),
        Action::Check { names, key } => {
            let (names, key) = (if names.is_empty() { home.names()? } else { names }, key.read()?);
            return for_each(&names, json, |name, report| {
                let (home, name) = &locate(&home, name)?;
                let info = home.info(name)?;
                let key = key.as_ref().filter(|_| info.encrypted);
                let usage = home.check(name, key, &progress::of_store("checking"))?;
                add_usage(report, &usage);
                if !json {
                    println!(
                        "{}: sound, {} objects of {} bytes",
                        plain(&name.as_str().into()),
                        usage.objects,
                        usage.live_bytes
                    );
                }
                Ok(())
            });
        }
    };
    show(&described, json);
    Ok(ExitCode::SUCCESS)
}

/// The pool `name` of `home`; or if there is none, the pool in the file with that path.
fn locate(home: &Home, name: &str) -> Result<(Home, String)> {
    if Path::new(name).is_file() && (name.contains('/') || !home.path().join(name).exists()) {
        let own = Home::at(name)?;
        if let Some(only) = own.only_pool().map(String::from) {
            return Ok((own, only));
        }
    }
    Ok((home.clone(), name.into()))
}

fn show(report: &Value, json: bool) {
    if json {
        return println!("{report:#}");
    }
    let is_line = |value: &Value| !value.is_null() && !value.is_array();
    for (key, value) in report.as_object().into_iter().flatten().filter(|(_, value)| is_line(value))
    {
        println!("{:17} {}", key.replace('_', " "), plain(value));
    }
    report["map"].as_array().inspect(|cells| space::draw(cells));
}

fn describe(home: &Home, name: &str) -> pmo::Result<Value> {
    let info = home.info(name)?;
    Ok(json!({
        "name": name,
        "id": info.id,
        "state": info.state.name(),
        "encrypted": info.encrypted,
        "is_space": info.is_space,
        "mode": format!("{:03o}", info.mode),
        "owner": info.owner,
        "group": info.group,
        "limit": info.limit,
        "disk_bytes": info.disk_bytes,
        "copy_of": info.copy_of,
        "snapshot_of": info.snapshot_of,
        "taken": info.taken.map(|time| humantime::format_rfc3339_seconds(time).to_string()),
    }))
}

fn add_usage(report: &mut Value, usage: &Usage) {
    report["size"] = usage.size.into();
    report["objects"] = usage.objects.into();
    report["live_bytes"] = usage.live_bytes.into();
    report["commits"] = usage.commits.into();
    report["logged_bytes"] = usage.logged_bytes.into();
}

fn list(home: &Home, json: bool) -> Result<ExitCode> {
    let entry = |name: &String| {
        describe(home, name)
            .unwrap_or_else(|error| json!({"name": name, "error": error.to_string()}))
    };
    let pools: Vec<Value> = home.names()?.iter().map(entry).collect();
    if json {
        println!("{:#}", Value::from(pools));
        return Ok(ExitCode::SUCCESS);
    }
    let row = |[id, mode, owner, state, key, bytes, name]: [&str; 7]| {
        println!("{id:>10} {mode:4} {owner:>6} {state:7} {key:9} {bytes:>11} {name}");
    };
    row(["ID", "MODE", "OWNER", "STATE", "ENCRYPTED", "DISK BYTES", "NAME"]);
    for pool in pools {
        let mut cells = ["id", "mode", "owner", "state", "encrypted", "disk_bytes", "name"]
            .map(|key| plain(&pool[key]));
        if let Some(error) = pool["error"].as_str() {
            cells[6] += &format!(" ({})", plain(&error.into()));
        } else if pool["taken"].is_string() {
            cells[6] += &format!(" (snapshot of {})", plain(&pool["snapshot_of"]));
        }
        row(cells.each_ref().map(String::as_str));
    }
    Ok(ExitCode::SUCCESS)
}

/// Goes on after a pool that fails, and exits 1 at the end.
fn for_each(
    names: &[String],
    json: bool,
    act: impl Fn(&str, &mut Value) -> Result<()>,
) -> Result<ExitCode> {
    let (mut reports, mut status) = (Vec::new(), ExitCode::SUCCESS);
    for name in names {
        let mut report = json!({"name": name, "ok": true});
        if let Err(error) = act(name, &mut report) {
            status = crate::failure::report(&error, 1);
            report = json!({"name": name, "ok": false, "error": error.to_string()});
        }
        reports.push(report);
    }
    if json {
        println!("{:#}", Value::from(reports));
    }
    Ok(status)
}

/// A value on one line of a terminal.
fn plain(value: &Value) -> String {
    match value {
        Value::Null => "?".into(),
        Value::String(text) if text.contains(char::is_control) => text.escape_debug().to_string(),
        Value::String(text) => text.clone(),
        _ => value.to_string(),
    }
}
