//! A run without a store. Nothing is persistent, so whatever its locks put in the ring counts as kept.

use std::sync::atomic::Ordering::SeqCst;

use super::END;
use crate::isolated::state::{control, ring};
use crate::os::sys;
use crate::wait::Forever;

/// Returns how far the ring has been read by then, or `None` if the program ends first.
pub fn until_store_is_wanted() -> Option<u64> {
    let (ring, mut position, mut buffer) = (ring(), 0, Vec::new());
    let is_wanted = || control().store_wanted.load(SeqCst);
    loop {
        let wanted = is_wanted();
        while ring.pop(&mut position, &mut buffer).is_some() {}
        ring.free(position);
        ring.report_kept(position);
        ring.report_stable(position);
        if wanted || END.get().is_some() {
            return wanted.then_some(position);
        } else if position < ring.head() {
            // A thread is in the middle of its entry.
            sys::yield_now();
        }
        let _ = ring.rest(position, &Forever, || is_wanted() || END.get().is_some());
    }
}
