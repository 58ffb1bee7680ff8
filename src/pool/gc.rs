//! `nvthreads pool gc`: reporting, and on request freeing, what no root reaches.

use std::collections::BTreeMap;

use anyhow::Result;
use pmo::Home;
use pmo::pool::{CollectOptions, Dangling, Garbage, Info};
use serde_json::{Value, json};

use super::{KeyFile, plain, space};
use crate::progress;

/// How many objects and ObjectIDs of each pool are listed without `--all`.
const LISTED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// The pools; by default all that can be read, but for snapshots and spaces
    names: Vec<String>,
    /// Free the garbage, which is otherwise only reported
    #[arg(long)]
    free: bool,
    /// Free it even if another pool, which might refer to it, cannot be read
    #[arg(long, requires = "free")]
    ignore_unread: bool,
    /// List all that is found, not only the first 20 of each pool
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    key: KeyFile,
}

pub fn main(
    home: &Home,
    Args { mut names, free, ignore_unread, all, key }: Args,
    json: bool,
) -> Result<()> {
    let key = key.read()?;
    if names.is_empty() {
        let suits = |info: Info| {
            let is_pool = info.taken.is_none() && info.copy_of.is_none() && !info.is_space;
            is_pool && (key.is_some() || !info.encrypted)
        };
        names = home.names()?;
        names.retain(|name| home.info(name).is_ok_and(suits));
    }
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let options =
        CollectOptions::default().free(free).ignore_unread(ignore_unread).key(key.as_ref());
    let found = home.collect(&names, &options.progress(&progress::of_store("searching")))?;

    let (mut pools, most) = (BTreeMap::new(), if all { usize::MAX } else { LISTED });
    for name in names {
        let id = home.info(name)?.id;
        let garbage = in_pool(&found.garbage, id, |it| it.oid);
        let dangling = in_pool(&found.dangling, id, |it| it.at);
        let object = |it: &Garbage| json!({"oid": format!("{:#x}", it.oid), "size": it.size});
        let reference = |it: &Dangling| {
            let [at, oid] = [it.at, it.oid].map(|oid| format!("{oid:#x}"));
            json!({"at": at, "oid": oid, "declared": it.declared})
        };
        let report = json!({
            "name": name,
            "garbage_objects": garbage.len(),
            "garbage_bytes": garbage.iter().map(|it| it.size).sum::<u64>(),
            "garbage": garbage.iter().take(most).map(object).collect::<Value>(),
            "dangling_oids": dangling.len(),
            "dangling": dangling.iter().take(most).map(reference).collect::<Value>(),
        });
        pools.insert(name, report);
    }
    if json {
        let pools: Value = pools.into_values().collect();
        println!(
            "{:#}",
            json!({"freed": free, "pools": pools, "unread": space::unread(&found.unread)})
        );
    } else {
        pools.values().for_each(|pool| print(pool, free));
    }
    if !free && !found.garbage.is_empty() {
        space::warn_of(&found.unread, "--free would be refused");
    }
    Ok(())
}

/// The part of a list that is sorted by `oid`.
fn in_pool<T>(list: &[T], id: u32, oid: impl Fn(&T) -> u64) -> &[T] {
    let pool = |it: &T| (oid(it) >> 32) as u32;
    &list[list.partition_point(|it| pool(it) < id)..list.partition_point(|it| pool(it) <= id)]
}

fn print(pool: &Value, freed: bool) {
    let [name, objects, bytes, dangling] =
        ["name", "garbage_objects", "garbage_bytes", "dangling_oids"].map(|key| plain(&pool[key]));
    let fate = if freed { "freed" } else { "unreachable" };
    println!("{name}: {objects} objects of {bytes} bytes {fate}, {dangling} dangling ObjectIDs");
    let list = |key: &str, count: &str, line: &dyn Fn(&Value) -> String| {
        let listed = pool[key].as_array().map_or(&[][..], Vec::as_slice);
        listed.iter().for_each(|it| println!("  {}", line(it)));
        if let Some(more @ 1..) = pool[count].as_u64().map(|all| all - listed.len() as u64) {
            println!("  and {more} more, which --all lists");
        }
    };
    list("garbage", "garbage_objects", &|it| {
        format!("{}: {} bytes", plain(&it["oid"]), it["size"])
    });
    list("dangling", "dangling_oids", &|it| {
        let doubt = if it["declared"] == true { "" } else { ", if it is an ObjectID," };
        format!("at {}: {}{doubt} names no live object", plain(&it["at"]), plain(&it["oid"]))
    });
}
