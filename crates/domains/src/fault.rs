//! The one fault dispatcher.
//!
//! All of it may run in a signal handler: it allocates nothing and takes no lock.

use std::ops::Range;
use std::sync::OnceLock;

/// How many ranges can be claimed.
const MOST_CLAIMS: usize = 8;

static CLAIMS: [OnceLock<(Range<usize>, Resolver)>; MOST_CLAIMS] = [const { OnceLock::new() }; _];

/// The kind of a memory access.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// A load.
    Read,
    /// A store.
    Write,
    /// An instruction fetch.
    Execute,
}

/// An access that the CPU refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fault {
    /// The byte that was accessed.
    pub address: usize,
    /// How.
    pub access: Access,
}

/// Makes an access possible and returns true, or returns false if it is a real violation.
pub type Resolver = fn(Fault) -> bool;

/// There is no room for another claim.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TooManyClaims;

/// Sends faults within `range` to `resolver` from now on.
pub fn claim(range: Range<usize>, resolver: Resolver) -> Result<(), TooManyClaims> {
    let placed = CLAIMS.iter().any(|claim| claim.set((range.clone(), resolver)).is_ok());
    if placed { Ok(()) } else { Err(TooManyClaims) }
}

impl Fault {
    /// The page fault that a SIGSEGV handler was called for, if it was one.
    pub fn of(context: &libc::mcontext_t) -> Option<Self> {
        const PAGE_FAULT: i64 = 14;
        const WRITE: i64 = 1 << 1;
        const FETCH: i64 = 1 << 4;
        let register = |index: i32| context.gregs[index as usize];
        let access = match register(libc::REG_ERR) {
            code if code & FETCH != 0 => Access::Execute,
            code if code & WRITE != 0 => Access::Write,
            _ => Access::Read,
        };
        let address = register(libc::REG_CR2) as usize;
        (register(libc::REG_TRAPNO) == PAGE_FAULT).then_some(Self { address, access })
    }

    /// Offers the fault to those who claimed its address, and says whether to try the access again.
    pub fn resolve(self) -> bool {
        let mut claims = CLAIMS.iter().filter_map(OnceLock::get);
        claims.any(|(range, resolver)| range.contains(&self.address) && resolver(self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_goes_only_to_the_claimant_of_its_address() {
        claim(0x1000..0x2000, |fault| fault.access == Access::Write).unwrap();
        let resolve = |address, access| Fault { address, access }.resolve();
        assert!(resolve(0x1fff, Access::Write));
        assert!(!resolve(0x1fff, Access::Read));
        assert!(!resolve(0x2000, Access::Write));
    }
}
