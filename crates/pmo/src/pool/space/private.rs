//! Private domains: variables that only the threads of some views can reach.
//!
//! A domain is stored as a *mark*, a hash of its name or else its ordinal, with the name of each of
//! its variables. Who may reach it is not stored: in each run it starts closed to every view.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{SpaceId, Spaces};
use crate::{Error, Result, checksum};

/// What private domains need of whatever protects them.
#[doc(hidden)]
pub trait Views: Sync {
    /// A domain on which no view has privileges.
    fn create_domain(&self) -> Result<i32>;
    /// Ends a domain that covers nothing.
    fn kill_domain(&self, domain: i32) -> Result<()>;
    /// Gives pages the domain's privileges, in every thread.
    fn cover(&self, domain: i32, range: Range<usize>) -> Result<()>;
    /// Makes them ordinary memory again.
    fn uncover(&self, range: Range<usize>);
    /// Whether the calling thread may allocate and free in the domain.
    fn may_allocate(&self, domain: i32) -> bool;
    /// Whether it may end domains.
    fn is_master(&self) -> bool;
    /// Calls `work` once, while the calling thread reaches all that is covered. Calls may nest.
    fn with_all_open(&self, work: &mut dyn FnMut());
}

/// This run's domain for a space and mark, made if need be.
pub(super) fn domain(
    domains: &mut BTreeMap<(SpaceId, u64), i32>,
    views: &dyn Views,
    key: (SpaceId, u64),
) -> Result<i32> {
    let domain = domains.get(&key).map_or_else(|| views.create_domain(), |&domain| Ok(domain))?;
    domains.insert(key, domain);
    Ok(domain)
}

#[doc(hidden)]
impl Spaces {
    /// The current space's private domain `name`, with the variables that it had in earlier runs.
    /// Returns its number among the domains of the [`Views`]. Those with no name are told apart by
    /// the order in which a run asks for them.
    pub fn private_domain(&mut self, name: Option<&[u8]>) -> Result<i32> {
        self.refuse_child()?;
        let unnamed = self.unnamed_domains.entry(self.current).or_default();
        let mark = name.map_or(*unnamed + 1, |name| checksum::of(name) | 1 << 63);
        let domain = domain(&mut self.domains, self.views, (self.current, mark))?;
        *unnamed += u64::from(name.is_none());
        Ok(domain)
    }

    /// As [`allocate`](Self::allocate), in a private domain of the current space.
    pub fn allocate_private(&mut self, domain: i32, name: &[u8], size: u64) -> Result<usize> {
        let (mark, views) = (self.mark_of(domain)?, self.views);
        self.in_window().and_then(|_| self.may_change(mark))?;
        let (address, is_new) = self.allocate_marked(self.current, Some(name), size, mark)?;
        if is_new {
            let held = self.held.get_mut(&self.current).expect("it is in the window");
            let covered = held.cover(views, domain, name);
            covered.inspect_err(|_| drop(self.free(Some(name), None)))?;
        }
        Ok(address)
    }

    /// Frees the variables of a private domain of the current space, and ends it.
    pub fn kill_private_domain(&mut self, domain: i32) -> Result<()> {
        let mark = self.mark_of(domain)?;
        if !self.views.is_master() {
            return Err(Error::refused(libc::EPERM, "only the master thread can kill a domain"));
        }
        let inside = self.in_window()?.names.values().filter(|name| name.layout == mark);
        for name in inside.map(|name| name.name.clone()).collect::<Vec<_>>() {
            self.free(Some(&name), None)?;
        }
        self.views.kill_domain(domain)?;
        self.domains.remove(&(self.current, mark));
        Ok(())
    }

    fn mark_of(&self, domain: i32) -> Result<u64> {
        let mut own = self.domains.range((self.current, 0)..=(self.current, u64::MAX));
        own.find(|&(_, &other)| other == domain).map(|(key, _)| key.1).ok_or_else(|| {
            let why = format!("{domain} is no private domain of the current space");
            Error::refused(libc::EINVAL, why)
        })
    }

    /// Refuses a thread that may not allocate and free where variables have `mark`.
    pub(super) fn may_change(&self, mark: u64) -> Result<()> {
        match self.domains.get(&(self.current, mark)) {
            Some(&domain) if !self.views.may_allocate(domain) => {
                let why = format!("this thread may not allocate or free in domain {domain}");
                Err(Error::refused(libc::EACCES, why))
            }
            _ => Ok(()),
        }
    }
}
