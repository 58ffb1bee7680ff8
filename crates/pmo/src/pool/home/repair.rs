//! Repairing a damaged pool.

use std::ops::Range;
use std::time::Duration;

use super::{Home, admin};
use crate::directory::{Directory, Kind, Lock};
use crate::heap::{BLOCK, Map, Write};
use crate::pool::header::Header;
use crate::pool::layout::{self, Layouts};
use crate::repair::{Failure, Mended, Plan};
use crate::storage::Access;
use crate::store::{self, Key, Progress};
use crate::{PAGE, Result};

/// What a repair cannot bring back. Lost bytes stay as they were found, or are zeros where they
/// could not be read or decrypted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lost {
    /// The ObjectID and the size of each object whose bytes may be wrong. It stays allocated.
    pub objects: Vec<(u64, u64)>,
    /// Ranges of ObjectIDs whose objects keep their bytes, but have lost their sizes and types.
    /// All of that space stays allocated.
    pub records: Vec<Range<u64>>,
    /// Whether the place of the root, or what the pool knows of types, may be wrong.
    pub header: bool,
    /// If the latest commits are lost, the number of the one that the pool goes back to.
    pub commits_after: Option<u64>,
}

/// A repair of a pool that is worked out, and not yet made. It holds the pool.
pub struct Repair {
    plan: Plan,
    lost: Lost,
    _lock: Lock,
}

impl Repair {
    /// What is lost. That is nothing if it equals the default.
    pub fn lost(&self) -> &Lost {
        &self.lost
    }

    /// Makes the pool sound, in one commit, and completes its spares.
    pub fn apply(self) -> Result<()> {
        self.plan.apply()?.close_compact()
    }
}

impl Home {
    /// Reads all of a pool that nobody has attached, and mends what its spares allow. The rest is
    /// given up only by [`Repair::apply`], after which nothing tells what was lost.
    pub fn repair(&self, name: &str, key: Option<&Key>, progress: &Progress) -> Result<Repair> {
        let (label, _) = self.peek(name)?;
        let _lock = Lock::acquire(&self.directory(name)?, Access::Write, Duration::ZERO)?;
        let directory = Directory::on(self.files(name)?, Kind::Pool)?;
        let (options, mut header) =
            (store::Options { progress: progress.clone(), ..admin::options() }, false);
        let plan = self.with_options(key, |pool| {
            Plan::new(directory, &options, pool, |memory, lost| {
                header = mend_header(memory, label.limit)? || lost[0] < BLOCK / PAGE as u64;
                Ok(())
            })
        })?;
        let oid = |offset: u64| (u64::from(label.id) << 32) + offset;
        let lost = Lost {
            objects: plan.losses.objects.iter().map(|(it, _)| (oid(it.offset), it.size)).collect(),
            records: plan.losses.records.iter().map(|it| oid(it.start)..oid(it.end)).collect(),
            header,
            commits_after: plan.salvage.commits_left(),
        };
        Ok(Repair { plan, lost, _lock })
    }
}

/// Makes the size cover all objects, and drops a root or layouts that make no sense. Says whether
/// there were any.
fn mend_header(memory: &mut Mended<'_>, limit: u64) -> Result<bool, Failure> {
    let used = Map::load(memory)?.used().last().map_or(BLOCK, |last| last.end).min(limit);
    if !Header::size(memory, limit).is_ok_and(|size| size >= used) {
        memory.write(Header::SIZE, &used.to_le_bytes())?;
    }
    let (is_rootless, has_no_layouts) =
        (Header::root(memory).is_err(), Layouts::load(memory).is_err());
    if is_rootless {
        memory.write(Header::ROOT, &[0; 8])?;
    }
    if has_no_layouts {
        memory.discard(layout::AREA)?;
    }
    Ok(is_rootless || has_no_layouts)
}
