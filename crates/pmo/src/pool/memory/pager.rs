//! What stands behind this process's anonymous memory: the kernel alone, unless a runtime says so.

use std::ops::Range;
use std::sync::OnceLock;

static INSTALLED: OnceLock<Pager> = OnceLock::new();

/// How anonymous memory behaves.
pub struct Pager {
    /// Whether mapping a file privately, or moving a mapping, copies all of it.
    pub copies: fn() -> bool,
    /// The parts of a range that were touched, if the kernel's page map does not know them.
    pub touched: fn(Range<usize>) -> Option<Vec<Range<usize>>>,
}

impl Pager {
    /// Takes the kernel's place. Only the first call counts.
    pub fn install(self) {
        let _ = INSTALLED.set(self);
    }

    pub(in crate::pool) fn current() -> &'static Self {
        INSTALLED.get().unwrap_or(&Self { copies: || false, touched: |_| None })
    }
}
