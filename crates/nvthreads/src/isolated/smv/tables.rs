//! Domains, views, and the privileges between them. All of it starts as zeros.
//!
//! An id is never used twice. Its low bits are its place in a table.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::heap::Heap;
use super::parcels::Parcels;
use super::span::{GRANULES, Span};
use super::{ALL, ALLOCATE, GLOBAL, MASTER, READ, Refusal, WRITE};
use crate::isolated::state::{Local, MOST_THREADS, control};
use crate::layout::{self, DOMAIN_TABLES, DOMAINS, table};
use crate::os::{Outcome, READ_WRITE, input, mapping};
use crate::token::Locked;

/// The size of the tables of domains and of views. Place 0 is for id 0 alone.
pub const MOST: usize = 1 << 16;
const PLACE: u32 = MOST as u32 - 1;

/// What other threads need to know of a thread.
pub struct Member {
    pub(super) view: AtomicU32,
    /// The domain of its own, or 0.
    pub(super) own: AtomicU32,
}

table!(pub fn members() -> [Member; MOST_THREADS] = layout::MEMBERS);

/// Which id has a place: that id plus one, or 0 for none.
pub struct Tenant(AtomicU32);

impl Tenant {
    #[inline]
    pub fn get(&self) -> Option<u32> {
        self.0.load(Acquire).checked_sub(1)
    }

    pub fn set(&self, id: Option<u32>) {
        self.0.store(id.map_or(0, |id| id + 1), Release);
    }
}

/// Neighbours are the heaps of different threads, so they share no pair of cache lines.
#[repr(align(128))]
pub struct Domain {
    pub id: Tenant,
    /// The process of the thread whose own domain it is, or 0.
    pub maker: AtomicU32,
    /// Also held to change the privileges on the domain.
    pub heap: Locked<Heap>,
}

pub struct View {
    pub id: Tenant,
    pub private_stacks: AtomicBool,
    pub private_heaps: AtomicBool,
}

#[repr(C)]
pub struct Tables {
    /// By the places of a view and a domain: the high bits of the domain's id, and the privileges.
    grants: [[AtomicU32; MOST]; MOST],
    pub spans: [Span; GRANULES],
    domains: [Domain; MOST],
    views: [View; MOST],
    last_domain: AtomicU32,
    last_view: AtomicU32,
    pub parcels: Locked<Parcels>,
}

/// Maps the tables, and the domains' addresses closed. The caller must be the only thread.
pub fn map() -> Outcome {
    const { assert!(size_of::<Tables>() <= DOMAIN_TABLES.end - DOMAIN_TABLES.start) };
    for (range, prot) in [(DOMAIN_TABLES, READ_WRITE), (DOMAINS, libc::PROT_NONE)] {
        let file = control().volatile_file.fd();
        // SAFETY: the engine has reserved the range for this.
        unsafe { mapping::replace(&range, prot, libc::MAP_SHARED, file, range.start) }?;
        mapping::never_dump(&range);
    }
    Ok(0)
}

#[inline(always)]
pub fn tables() -> &'static Tables {
    // SAFETY: views are on, so the tables are mapped for good. They are valid as all zeros, and change
    // only through atomics and locks.
    unsafe { &*std::ptr::with_exposed_provenance(DOMAIN_TABLES.start) }
}

/// Gives the next id to a free place.
fn enrol(last: &AtomicU32, tenant: impl Fn(u32) -> &'static Tenant) -> Option<u32> {
    let next = || last.fetch_update(Relaxed, Relaxed, |id| (id < i32::MAX as u32).then(|| id + 1));
    let mut ids = (0..MOST).map_while(|_| next().ok()).map(|id| id + 1);
    ids.find(|&id| {
        id & PLACE != 0 && tenant(id).0.compare_exchange(0, id + 1, Release, Relaxed).is_ok()
    })
}

impl Tables {
    /// The place of a domain, which may hold another or none.
    #[inline]
    pub fn domain_at(&self, id: u32) -> &Domain {
        &self.domains[(id & PLACE) as usize]
    }

    #[inline]
    pub fn domain(&self, id: u32) -> Result<&Domain, Refusal> {
        let domain = self.domain_at(id);
        (domain.id.get() == Some(id)).then_some(domain).ok_or(Refusal::UnknownDomain(id))
    }

    /// The place of a view. That of no view has what holds for all threads.
    pub fn view_at(&self, id: u32) -> &View {
        &self.views[(id & PLACE) as usize]
    }

    pub fn view(&self, id: u32) -> Result<&View, Refusal> {
        let view = self.view_at(id);
        (view.id.get() == Some(id)).then_some(view).ok_or(Refusal::UnknownView(id))
    }

    pub fn new_domain(&'static self, maker: u32) -> Result<u32, Refusal> {
        let id = enrol(&self.last_domain, |id| &self.domain_at(id).id);
        id.inspect(|&id| self.domain_at(id).maker.store(maker, Relaxed))
            .ok_or(Refusal::TooMany("domains"))
    }

    pub fn new_view(&'static self) -> Result<u32, Refusal> {
        enrol(&self.last_view, |id| &self.view_at(id).id).ok_or(Refusal::TooMany("views"))
    }

    pub fn remove_view(&self, id: u32) {
        let (view, row) = (self.view_at(id), &self.grants[(id & PLACE) as usize]);
        view.id.set(None);
        view.private_stacks.store(false, Relaxed);
        view.private_heaps.store(false, Relaxed);
        // SAFETY: the row consists of atomics, for which zero means no privilege.
        unsafe { control().volatile_file.punch(&(input(row)..input(row) + size_of_val(row))) };
    }

    #[inline]
    fn grant(&self, view: u32, domain: u32) -> &AtomicU32 {
        &self.grants[(view & PLACE) as usize][(domain & PLACE) as usize]
    }

    #[inline]
    pub fn granted(&self, view: u32, domain: u32) -> u32 {
        let entry = self.view(view).map_or(0, |_| self.grant(view, domain).load(Acquire));
        if entry & !PLACE == domain & !PLACE { entry & ALL } else { 0 }
    }

    pub fn set_granted(&self, view: u32, domain: u32, privileges: u32) {
        self.grant(view, domain).store(domain & !PLACE | privileges, Release);
    }
}

impl Member {
    pub(super) fn view(&self) -> u32 {
        self.view.load(Relaxed)
    }

    /// What it may do in a domain while that lives.
    #[inline]
    pub(super) fn privileges(&self, domain: u32) -> u32 {
        let is_own = domain != GLOBAL && domain == self.own.load(Relaxed);
        match self.view() {
            MASTER => ALL,
            view if is_own => READ | WRITE | ALLOCATE | tables().granted(view, domain),
            view => tables().granted(view, domain),
        }
    }
}

#[inline]
pub fn member(local: &Local) -> &'static Member {
    &members()[local.smv().thread.get() as usize]
}
