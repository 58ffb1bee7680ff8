//! Spaces: many persistent heaps that appear at one address, one at a time.
//!
//! A space is a pool with a higher limit, named `space-<number>`. It holds addresses instead of
//! ObjectIDs, and named variables instead of a root.
//!
//! ```
//! # let scratch = tempfile::tempdir().unwrap();
//! # let home = pmo::Home::at(scratch.path())?;
//! let mut spaces = pmo::Spaces::open_in(&home)?; // or `Spaces::open()`, in PMO_HOME
//! let (first, second) = (spaces.create()?, spaces.create()?);
//! for (space, value) in [(first, 1), (second, 2)] {
//!     spaces.switch(space)?;
//!     spaces.variable::<u32>("table", 1 << 20)?[0] = value;
//!     spaces.persist()?;
//! }
//! spaces.switch(first)?;
//! assert_eq!(spaces.get::<u32>("table")?[0], 1);
//! spaces.finish()?;
//! # Ok::<(), pmo::Error>(())
//! ```
//!
//! | Module | Its job |
//! |---|---|
//! | `record`, `ownership` | a program's spaces; a space's programs |
//! | `start`, `owner` | opening and recovering; making, killing and granting |
//! | `held`, `switch` | one space in this process; which are in memory, and which in the window |
//! | `swap`, `pressure` | spaces whose sum exceeds memory |
//! | `variables` | named variables |
//! | `private`, `guarded` | those in private domains, under views and under guards |
//! | `snapshots` | read-only spaces that hold an earlier state |

mod guarded;
mod held;
mod owner;
mod ownership;
mod pressure;
mod private;
mod record;
mod snapshots;
mod start;
mod swap;
mod switch;
mod variables;

use std::collections::BTreeMap;
use std::time::Instant;

pub use private::Views;

use self::held::Held;
use self::ownership::Program;
use self::pressure::Gauge;
use self::record::Record;
use self::start::Only;
use self::swap::Swap;
use super::Home;
use super::process::Process;
use crate::{Error, Result};

/// The address of offset 0 in the current space, the same in every run.
const WINDOW: usize = 0x1800_0000_0000;

/// A space's number, which is positive, and unique in its home.
pub type SpaceId = i32;

/// A program's use of spaces. A process has one at a time, and a program one run at a time.
///
/// Dropping it without [`finish`](Self::finish) is a crash: what was not persisted is lost.
pub struct Spaces {
    home: Home,
    program: Program,
    record: Record,
    crashed: bool,
    /// The space that a crashed run was in, until `recover` has entered it.
    resume_in: Option<SpaceId>,
    main: SpaceId,
    current: SpaceId,
    held: BTreeMap<SpaceId, Held>,
    switches: u64,
    swap: Swap,
    gauge: Gauge,
    next_gauging: Instant,
    views: &'static dyn Views,
    /// By space and mark, the private domains that exist in this run.
    domains: BTreeMap<(SpaceId, u64), i32>,
    unnamed_domains: BTreeMap<SpaceId, u64>,
    process: &'static Process,
    _only: Only,
}

fn name_of(space: SpaceId) -> String {
    format!("space-{space}")
}

fn id_of(name: &str) -> Option<SpaceId> {
    name.strip_prefix("space-")?.parse().ok().filter(|&space| space > 0 && name_of(space) == name)
}

impl Spaces {
    /// The space in which each run starts.
    pub fn main(&self) -> SpaceId {
        self.main
    }

    /// The space that is in the window.
    pub fn current(&self) -> SpaceId {
        self.current
    }

    /// Makes all changes to the current space durable, all or none.
    pub fn persist(&mut self) -> Result<()> {
        self.record.sync()?;
        self.with_awake(self.current, |held, _| held.pool.lock()?.psync())
    }

    /// Persists every space, and notes that this run did not crash. Call it last.
    pub fn finish(&mut self) -> Result<()> {
        self.refuse_child()?;
        let changeable = self.held.iter().filter(|(_, held)| !held.is_snapshot());
        let mut spaces: Vec<_> = changeable.map(|(&id, it)| (it.swapped.is_some(), id)).collect();
        // Those in memory make room for the others.
        spaces.sort_unstable();
        for (_, space) in spaces {
            self.with_awake(space, |held, _| held.pool.lock()?.psync())?;
            if space != self.current {
                self.let_go(space);
            }
        }
        self.record.set_running(false)
    }

    fn refuse_child(&self) -> Result<()> {
        let message = "a forked child cannot use its parent's spaces";
        self.process.is_current().then_some(()).ok_or_else(|| Error::refused(libc::EBADF, message))
    }
}

impl Drop for Spaces {
    fn drop(&mut self) {
        if self.process.is_current() {
            self.let_go(self.current);
            self.domains.values().for_each(|&domain| drop(self.views.kill_domain(domain)));
        }
    }
}

impl std::fmt::Debug for Spaces {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Spaces").field("current", &self.current).finish_non_exhaustive()
    }
}
