//! Pages that are lent to the keeper instead of being sent to it.
//!
//! The diff of a page that was zero is the page itself. So a thread that publishes many such pages
//! sends only an empty diff for each, and the keeper encodes the published page once the region is
//! kept. Whoever changes the page before that first makes a copy for the keeper.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use pmo::PAGE;
use pmo::diff::Page;

use super::frames;
use super::page::at;
use super::published::page_states;
use crate::layout::PUBLISHED;

const NONE: u32 = 0;
const LENT: u32 = u32::MAX;

pub(super) static ZERO: Page = [0; PAGE];

/// The keeper takes no page's lock, whose holder may have been killed.
///
/// | Word | The keeper reads |
/// |---|---|
/// | `NONE` | nothing |
/// | `LENT` | the published page |
/// | a frame | that frame |
pub(super) struct Loan(AtomicU32);

impl Loan {
    /// Lends the locked page, unless an earlier loan is still out.
    pub fn begin(&self) -> bool {
        self.0.compare_exchange(NONE, LENT, AcqRel, Acquire).is_ok()
    }

    /// Call before changing the locked page, which holds `bytes`.
    #[inline(always)]
    pub fn protect(&self, bytes: &Page) {
        if self.0.load(Acquire) == LENT {
            self.copy(bytes);
        }
    }

    #[cold]
    fn copy(&self, bytes: &Page) {
        let copy = frames::copy_of(bytes);
        if self.0.compare_exchange(LENT, copy, AcqRel, Acquire).is_err() {
            frames::free(copy);
        }
    }
}

/// Ends a loan. `read` gets the page as it was lent.
pub fn collect_loan<R>(page: usize, read: impl FnOnce(&Page) -> R) -> R {
    let loan = &page_states()[page].loan.0;
    if loan.load(Acquire) == LENT {
        // SAFETY: the page stays mapped, and a copy that may be torn is dropped.
        let bytes = unsafe { at(PUBLISHED, page).read() };
        // This fails if a thread has begun to change the page meanwhile.
        if loan.compare_exchange(LENT, NONE, AcqRel, Acquire).is_ok() {
            return read(&bytes);
        }
    }
    let copy = loan.swap(NONE, AcqRel);
    // SAFETY: the copy is the keeper's.
    let result = read(unsafe { &*frames::pointer(copy) });
    frames::free(copy);
    result
}
