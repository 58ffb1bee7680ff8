//! Reading the heap of a pool's last commit from its files, whoever has the pool attached.

use std::collections::HashMap;

use super::{Home, Label};
use crate::diff::Page;
use crate::heap::Pages;
use crate::repair::Failure;
use crate::store::{Key, Snapshot};
use crate::{Result, ranges};

pub(in crate::pool) type StoredHeap<'a> =
    Pages<&'a dyn Fn(u64, &mut [u8]) -> Result<(), Failure>, &'a dyn Fn(u64) -> Option<u64>>;

impl Home {
    /// Calls `read` with the pool's last commit, and again if the pool's writer overtakes it.
    pub(in crate::pool) fn read_heap<T>(
        &self,
        name: &str,
        key: Option<&Key>,
        read: impl Fn(&Snapshot, &Label, &StoredHeap<'_>) -> Result<T, Failure>,
    ) -> Result<T> {
        let (path, (label, _)) = (self.directory(name)?, self.peek(name)?);
        let look = |snapshot: Snapshot| {
            // Rebuilding even one page may read all of the log, so rebuild all at once.
            let (mut logged, discarded) = (HashMap::new(), snapshot.discarded());
            snapshot.each_logged_page(|number, page| {
                logged.insert(number, Box::new(*page));
                Ok(())
            })?;
            let fetch = |first: u64, out: &mut [u8]| {
                let pages: &mut [Page] = out.as_chunks_mut().0;
                for (number, page) in (first..).zip(pages) {
                    match logged.get(&number) {
                        Some(bytes) => *page = **bytes,
                        None if ranges::contains(&discarded, number) => page.fill(0),
                        None => snapshot.read_image(&[number], std::slice::from_mut(page))?,
                    }
                }
                Ok(())
            };
            let next_used = |page| snapshot.next_used(page);
            let heap = StoredHeap::new(&fetch, &next_used);
            read(&snapshot, &label, &heap).map_err(|failure| failure.at(&path))
        };
        self.with_options(key, |pool| Snapshot::retry(&path, pool, look))
    }
}
