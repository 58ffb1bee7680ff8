//! Private variables in Rust. Each is a [`Domain`], which a closure has open.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex};

use domains::{Domain, Guarantee, Rights};
use rustix::mm::{MprotectFlags, mprotect};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::variables::size_of_array;
use super::{Spaces, Views};
use crate::pool::fork::lock;
use crate::{Error, Result};

/// The private variables in the window, by address.
static COVERED: Mutex<BTreeMap<usize, Arc<Domain>>> = Mutex::new(BTreeMap::new());

/// Stands in for views where there are none: whoever has the `Spaces` is the master.
pub struct Guarded;

impl Views for Guarded {
    fn create_domain(&self) -> Result<i32> {
        static NEXT: AtomicI32 = AtomicI32::new(1);
        Ok(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    fn kill_domain(&self, _: i32) -> Result<()> {
        Ok(())
    }

    fn cover(&self, _: i32, pages: Range<usize>) -> Result<()> {
        // SAFETY: a space uncovers its private variables before it moves or unmaps them, and lends
        // them out only within the two closures below.
        let domain =
            unsafe { Domain::over("a private variable", pages.clone(), Guarantee::best()) };
        lock(&COVERED).insert(pages.start, Arc::new(domain?));
        Ok(())
    }

    fn uncover(&self, pages: Range<usize>) {
        drop(lock(&COVERED).remove(&pages.start));
        let (start, open) =
            (with_exposed_provenance_mut(pages.start), MprotectFlags::READ | MprotectFlags::WRITE);
        // SAFETY: the pages are the space's own again.
        unsafe { mprotect(start, pages.len(), open) }.expect("a whole mapping can be opened");
    }

    fn may_allocate(&self, _: i32) -> bool {
        true
    }

    fn is_master(&self) -> bool {
        true
    }

    fn with_all_open(&self, work: &mut dyn FnMut()) {
        let domains: Vec<_> = lock(&COVERED).values().cloned().collect();
        let open = domains.iter().map(|domain| domain.open(Rights::Write));
        let _open: Vec<_> = open.map(|it| it.expect("a whole mapping can be opened")).collect();
        work();
    }
}

fn with_open<R>(address: usize, rights: Rights, work: impl FnOnce() -> R) -> Result<R> {
    let closed = || Error::refused(libc::EACCES, "the variable is under views, or not guarded");
    let domain = lock(&COVERED).get(&address).cloned().ok_or_else(closed)?;
    let _open = domain.open(rights)?;
    Ok(work())
}

impl Spaces {
    /// Like [`variable`](Self::variable), in the current space's private domain of that name. The
    /// variable is closed to stray accesses, as [`Guarantee::best`] allows, except while `work` runs.
    pub fn with_private<T: FromBytes + IntoBytes, R>(
        &mut self,
        domain: &str,
        name: &str,
        len: usize,
        work: impl FnOnce(&mut [T]) -> R,
    ) -> Result<R> {
        self.refuse_snapshot()?;
        let domain = self.private_domain(Some(domain.as_bytes()))?;
        self.allocate_private(domain, name.as_bytes(), size_of_array::<T>(len))?;
        let elements = self.elements::<T>(name, true)?;
        // SAFETY: as in `get_disjoint_mut`, and the reference ends before the domain is closed.
        with_open(elements.addr(), Rights::Write, || work(unsafe { &mut *elements }))
    }

    /// Like [`get`](Self::get), for a private variable, which is open for reading while `work` runs.
    pub fn read_private<T: FromBytes + Immutable, R>(
        &self,
        name: &str,
        work: impl FnOnce(&[T]) -> R,
    ) -> Result<R> {
        let elements = self.elements::<T>(name, true)?;
        // SAFETY: as in `get`, and the reference ends before the domain is closed.
        with_open(elements.addr(), Rights::Read, || work(unsafe { &*elements }))
    }
}
