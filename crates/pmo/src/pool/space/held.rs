//! A space that this process holds: its variables, and where its pages are.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::ownership::Ownership;
use super::swap::{Swap, Swapped};
use super::{Views, WINDOW};
use crate::heap::{BLOCK, Map, Name};
use crate::pool::SPACE_LIMIT;
use crate::pool::attachment::Attachment;
use crate::pool::header::Header;
use crate::pool::memory::{GRANULE, Mapping, Pager, Site};
use crate::{Error, Result};

pub struct Held {
    /// Nothing else refers to it.
    pub pool: Arc<Attachment>,
    pub ownership: Ownership,
    /// The word of a private variable is its domain's mark, and that of any other is 0.
    pub names: BTreeMap<Vec<u8>, Name>,
    pub swapped: Option<Swapped>,
    private: Vec<Private>,
    /// When it was last entered, in switches.
    pub entered: u64,
}

/// A private variable.
struct Private {
    mark: u64,
    pages: Range<usize>,
    /// Whether the views guard it now.
    covered: bool,
}

/// Where `mremap` copies, it would lay private variables bare meanwhile.
/// So there a space is swapped out whenever it is not in use.
pub fn moves_by_swapping() -> bool {
    (Pager::current().copies)()
}

impl Held {
    pub fn new(pool: Arc<Attachment>, ownership: Ownership) -> Result<Self> {
        let (mut names, mut private) = (BTreeMap::new(), Vec::new());
        let stored = Map::load(&pool.mapping).and_then(|map| map.names(&pool.mapping));
        for name in stored.map_err(|fault| pool.fault(fault))? {
            Header::within(name.object, pool.mapping.size()).map_err(|fault| pool.fault(fault))?;
            if name.layout != 0 {
                private.push(Private { mark: name.layout, pages: pages_of(&name), covered: false });
            }
            names.insert(name.name.clone(), name);
        }
        Ok(Self { pool, ownership, names, swapped: None, private, entered: 0 })
    }

    pub fn is_in_window(&self) -> bool {
        self.pool.mapping.address() == WINDOW
    }

    pub fn is_snapshot(&self) -> bool {
        self.pool.writer.get().is_none()
    }

    /// Whether detaching it would lose nothing.
    pub fn is_persisted(&self) -> Result<bool> {
        Ok(self.is_snapshot() || (self.swapped.is_none() && !self.pool.lock()?.has_changes()?))
    }

    fn mapping(&mut self) -> &mut Mapping {
        &mut Arc::get_mut(&mut self.pool).expect("a space has one holder").resident.mapping
    }

    /// The addresses that it takes if it is to have room for `more` bytes.
    fn extent(&self, more: u64) -> u64 {
        // An allocation can also need a table, and a slab for its name.
        let needed = self.pool.mapping.size().saturating_add(more).min(SPACE_LIMIT) + 8 * BLOCK;
        needed.next_power_of_two().clamp(GRANULE, SPACE_LIMIT)
    }

    /// Makes sure that it is mapped far enough for `more` bytes. It must be awake.
    pub fn make_room(&mut self, more: u64, swap: &mut Swap) -> Result<()> {
        let len = self.extent(more);
        if len as usize <= self.pool.mapping.range().len() {
            return Ok(());
        } else if self.is_in_window() {
            let grown = self.mapping().lengthen(len);
            return grown.map_err(Error::io(&self.pool.directory, "map more of it"));
        }
        let site = self.parking(len)?;
        self.move_to(site, swap).and_then(|()| self.wake(swap))
    }

    fn parking(&self, len: u64) -> Result<Site> {
        let is_clear = |site: &Site| site.range().start >= WINDOW + SPACE_LIMIT as usize;
        Site::anywhere(len).ok().filter(is_clear).ok_or_else(|| {
            let why = "the process has no addresses left for it: each space takes its size in them";
            self.pool.refuse(libc::ENOMEM, why)
        })
    }

    fn move_to(&mut self, site: Site, swap: &mut Swap) -> Result<()> {
        if moves_by_swapping() {
            return self.swap_out(swap).map(|()| self.mapping().start_anew_at(site));
        }
        self.mapping().move_to(site).map_err(Error::io(&self.pool.directory, "move it"))
    }

    pub fn swap_out(&mut self, swap: &mut Swap) -> Result<()> {
        if self.swapped.is_none() {
            self.swapped = Some(swap.put(self.mapping())?);
        }
        Ok(())
    }

    pub fn wake(&mut self, swap: &mut Swap) -> Result<()> {
        let Some(swapped) = self.swapped.take() else { return Ok(()) };
        match swap.get(&swapped, self.mapping()) {
            Ok(()) => {
                swap.discard(swapped);
                Ok(())
            }
            Err(error) => {
                self.swapped = Some(swapped);
                Err(error)
            }
        }
    }

    /// Moves it out of the way, to addresses that nobody is told.
    pub fn park(&mut self, swap: &mut Swap, views: &dyn Views) -> Result<()> {
        let site = self.parking(self.extent(0))?;
        if moves_by_swapping() {
            with_all_open(views, || self.swap_out(swap))?;
        }
        for private in self.private.iter_mut().filter(|private| private.covered) {
            views.uncover(private.pages.clone());
            private.covered = false;
        }
        self.move_to(site, swap)
    }

    /// Moves it into the empty window, or finishes what a failure has left undone there.
    /// `domain_of` gives the domain for a mark.
    pub fn enter(
        &mut self,
        swap: &mut Swap,
        views: &dyn Views,
        mut domain_of: impl FnMut(u64) -> Result<i32>,
    ) -> Result<()> {
        if !self.is_in_window() {
            let site = Site::at(WINDOW, self.extent(0)).map_err(|cause| {
                let why = format!("cannot map it at {WINDOW:#x}, where all spaces appear: {cause}");
                self.pool.refuse(cause.raw_os_error().unwrap_or(libc::ENOMEM), why)
            })?;
            self.move_to(site, swap)?;
        }
        for private in self.private.iter_mut().filter(|private| !private.covered) {
            views.cover(domain_of(private.mark)?, private.pages.clone())?;
            private.covered = true;
        }
        if self.swapped.is_some() {
            with_all_open(views, || self.wake(swap))?;
        }
        if self.is_snapshot() { self.forbid_stores() } else { Ok(()) }
    }

    /// The protection of private variables is the views' alone.
    fn forbid_stores(&mut self) -> Result<()> {
        self.private.sort_by_key(|private| private.pages.start);
        let (mapping, mut start) = (&self.pool.mapping, WINDOW);
        let end = mapping.range().end..mapping.range().end;
        for pages in self.private.iter().map(|private| &private.pages).chain([&end]) {
            if start < pages.start {
                let open = (start - WINDOW) as u64..(pages.start - WINDOW) as u64;
                mapping
                    .make_read_only(open)
                    .map_err(Error::io(&self.pool.directory, "protect it"))?;
            }
            start = pages.end;
        }
        Ok(())
    }

    /// Puts the new variable `name` under a domain.
    pub fn cover(&mut self, views: &dyn Views, domain: i32, name: &[u8]) -> Result<()> {
        let (mark, pages) = (self.names[name].layout, pages_of(&self.names[name]));
        views.cover(domain, pages.clone())?;
        self.private.push(Private { mark, pages, covered: true });
        Ok(())
    }

    /// Wipes the private variables whose pages are `wanted`, and makes them ordinary memory.
    pub fn wipe(&mut self, views: &dyn Views, wanted: impl Fn(&Range<usize>) -> bool) {
        let chosen = self.private.extract_if(.., |private| wanted(&private.pages));
        for Private { pages, .. } in chosen.filter(|private| private.covered) {
            let offsets = (pages.start - WINDOW) as u64..(pages.end - WINDOW) as u64;
            with_all_open(views, || self.pool.mapping.drop_pages(offsets));
            views.uncover(pages);
        }
    }
}

/// The addresses of a private variable, which has whole blocks to itself.
pub fn pages_of(name: &Name) -> Range<usize> {
    let start = WINDOW + name.object.offset as usize;
    start..start + name.object.shape.size() as usize
}

pub fn with_all_open<R>(views: &dyn Views, work: impl FnOnce() -> R) -> R {
    let (mut work, mut result) = (Some(work), None);
    views.with_all_open(&mut || result = work.take().map(|work| work()));
    result.expect("the work ran")
}
