//! `nvthreads pool snapshot`: taking, listing, rolling back to and deleting snapshots.

use anyhow::{Result, bail};
use pmo::Home;
use serde_json::{Value, json};

use super::{KeyFile, describe, plain, show};
use crate::progress;

#[derive(clap::Args)]
pub struct Args {
    /// The pool
    name: String,
    /// The snapshot, named like a pool; without one, the pool's snapshots are listed
    snapshot: Option<String>,
    /// List the pool's snapshots, the oldest first
    #[arg(long, conflicts_with = "snapshot")]
    list: bool,
    /// Give the pool the snapshot's contents, and lose what it holds now
    #[arg(long, requires = "snapshot")]
    rollback: bool,
    /// Delete the snapshot
    #[arg(long, requires = "snapshot", conflicts_with = "rollback")]
    delete: bool,
    #[command(flatten)]
    key: KeyFile,
}

pub fn main(home: &Home, args: Args, json: bool) -> Result<()> {
    let (name, key) = (&args.name, args.key.read()?);
    let Some(snapshot) = &args.snapshot else { return list(home, name, json) };
    if args.delete {
        if home.info(snapshot)?.snapshot_of.as_ref() != Some(name) {
            bail!("{snapshot:?} is no snapshot of pool {name:?}");
        }
        home.destroy(snapshot)?;
        if json {
            show(&json!({"name": snapshot, "ok": true}), json);
        }
    } else if args.rollback {
        home.roll_back(name, snapshot, key.as_ref(), &progress::of_store("rolling back"))?;
        show(&describe(home, name)?, json);
    } else {
        home.snapshot(name, snapshot, key.as_ref(), &progress::of_store("copying"))?;
        show(&describe(home, snapshot)?, json);
    }
    Ok(())
}

fn list(home: &Home, name: &str, json: bool) -> Result<()> {
    let names = home.snapshots(name)?;
    let snapshots = names.iter().map(|name| describe(home, name)).collect::<Result<Vec<_>, _>>()?;
    if json {
        println!("{:#}", Value::from(snapshots));
        return Ok(());
    }
    println!("{:20} {:>11} NAME", "TAKEN", "DISK BYTES");
    for snapshot in snapshots {
        let [taken, bytes, name] = ["taken", "disk_bytes", "name"].map(|key| plain(&snapshot[key]));
        println!("{taken:20} {bytes:>11} {name}");
    }
    Ok(())
}
