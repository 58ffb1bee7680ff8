//! `nvthreads pool compact`, and the map of a pool's space in `pool info`.

use anyhow::Result;
use pmo::heap::BLOCK;
use pmo::pool::{BlockUse, CompactOptions, Unread};
use pmo::store::Key;
use pmo::{Home, Pool};
use serde_json::{Value, json};

use super::plain;
use crate::progress;

/// The map has at most this many cells, in rows of `ROW`.
const CELLS: usize = 256;
const ROW: usize = 64;

pub fn compact(home: &Home, name: &str, key: Option<&Key>, ignore_unread: bool) -> Result<Value> {
    let before = home.info(name)?.disk_bytes;
    let pool = Pool::options()
        .home(home)
        .key(key)
        .progress(&progress::of_store("attaching"))
        .attach(name)?;
    let options = CompactOptions::default().ignore_unread(ignore_unread);
    let done = pool.compact_with(&options.progress(&progress::of_store("compacting")))?;
    pool.detach()?;
    if !ignore_unread {
        warn_of(&done.unread, "no object was moved");
    }
    Ok(json!({
        "name": name,
        "moved_objects": done.moved_objects,
        "moved_bytes": done.moved_bytes,
        "disk_bytes_before": before,
        "disk_bytes": home.info(name)?.disk_bytes,
        "unread": unread(&done.unread),
    }))
}

pub fn unread(pools: &[Unread]) -> Value {
    pools.iter().map(|pool| json!({"name": pool.name, "error": pool.cause})).collect()
}

pub fn warn_of(pools: &[Unread], consequence: &str) {
    for pool in pools {
        eprintln!(
            "nvthreads: cannot search {:?}: {}",
            pool.name,
            plain(&pool.cause.as_str().into())
        );
    }
    if !pools.is_empty() {
        eprintln!(
            "nvthreads: {consequence}; if those pools hold no ObjectID of it, add --ignore-unread"
        );
    }
}

/// Adds the totals, and the same for equal parts of the pool.
pub fn add_map(report: &mut Value, blocks: &[BlockUse]) {
    let sums = |blocks: &[BlockUse]| {
        let pinned: u64 = blocks.iter().map(|block| block.pinned).sum();
        let used = pinned + blocks.iter().map(|block| block.movable).sum::<u64>();
        [
            ("used_bytes", used),
            ("pinned_bytes", pinned),
            ("free_bytes", blocks.len() as u64 * BLOCK - used),
        ]
    };
    let width = blocks.len().div_ceil(CELLS).max(1);
    let cell = |(offset, blocks): (u64, &[BlockUse])| {
        Value::from_iter(sums(blocks).into_iter().chain([("offset", offset)]))
    };
    report["map"] =
        (0..).step_by(width * BLOCK as usize).zip(blocks.chunks(width)).map(cell).collect();
    sums(blocks).into_iter().for_each(|(key, bytes)| report[key] = bytes.into());
}

pub fn draw(cells: &[Value]) {
    let mark = |cell: &Value| {
        let [used, pinned, free] =
            ["used_bytes", "pinned_bytes", "free_bytes"].map(|key| cell[key].as_u64().unwrap_or(0));
        match (2 * pinned > used, used >= free) {
            _ if used == 0 => '.',
            (true, true) => 'P',
            (true, false) => 'p',
            (false, true) => 'M',
            (false, false) => 'm',
        }
    };
    println!("\n. free, M movable, P pinned; in lower case, less than half full");
    for row in cells.chunks(ROW) {
        let offset = row[0]["offset"].as_u64().unwrap_or(0);
        println!("{offset:#010x}  {}", row.iter().map(mark).collect::<String>());
    }
}
