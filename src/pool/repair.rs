//! `nvthreads pool repair`: rebuilding what can be, and naming what is lost.

use anyhow::{Result, ensure};
use pmo::pool::Lost;
use pmo::{Home, Key};
use serde_json::{Value, json};

use super::plain;
use crate::progress;

pub fn main(home: &Home, name: &str, key: Option<&Key>, dry_run: bool, json: bool) -> Result<()> {
    let key = key.filter(|_| home.info(name).is_ok_and(|info| info.encrypted));
    let repair = home.repair(name, key, &progress::of_store("checking"))?;
    let (lost, shown) = (repair.lost().clone(), plain(&name.into()));
    // Afterwards nothing tells what was lost, so this comes first.
    if json {
        println!("{:#}", report(name, &lost));
    } else {
        lines(&lost).for_each(|line| println!("{shown}: lost {line}"));
    }
    let is_whole = lost == Lost::default();
    if dry_run {
        ensure!(is_whole, "{shown}: a repair would give that up");
    } else {
        repair.apply()?;
        ensure!(is_whole, "{shown}: repaired, but for what is named as lost");
    }
    if !json {
        println!("{shown}: sound, and nothing is lost");
    }
    Ok(())
}

fn report(name: &str, lost: &Lost) -> Value {
    let hex = |oid: u64| format!("{oid:#x}");
    let objects = lost.objects.iter().map(|&(oid, size)| json!({"oid": hex(oid), "size": size}));
    let records = lost.records.iter().map(|it| json!({"from": hex(it.start), "to": hex(it.end)}));
    json!({
        "name": name,
        "ok": *lost == Lost::default(),
        "lost_objects": objects.collect::<Value>(),
        "lost_records": records.collect::<Value>(),
        "lost_header": lost.header,
        "lost_commits_after": lost.commits_after,
    })
}

fn lines(lost: &Lost) -> impl Iterator<Item = String> {
    let commits = lost.commits_after.map(|last| format!("any commits after number {last}"));
    let header = lost.header.then(|| "a part of its header: check the root and the types".into());
    let records = lost.records.iter().map(|oids| {
        format!("the sizes and types of the objects from {:#x} to {:#x}", oids.start, oids.end)
    });
    let objects =
        lost.objects.iter().map(|(oid, size)| format!("object {oid:#x}, of {size} bytes"));
    commits.into_iter().chain(header).chain(records).chain(objects)
}
