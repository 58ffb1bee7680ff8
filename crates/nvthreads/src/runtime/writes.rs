//! What guards write to the mirror, and when that becomes persistent.
//!
//! It does at the unlock. Only an explicit checkpoint can commit a value whose lock is still held, so
//! only for those is there a list of such values.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::commit::NONE;
use crate::isolated::mirror;
use crate::isolated::state::current;
use crate::os::sys;
use crate::settings::settings;

struct Held {
    value: Range<usize>,
    /// The holder's thread pointer.
    holder: usize,
    /// The holder has started a thread since, which may be writing the value.
    is_lent: bool,
}

static HELD: Mutex<Vec<Held>> = Mutex::new(Vec::new());

/// `None` unless isolated threads commit explicitly.
#[inline]
fn held() -> Option<MutexGuard<'static, Vec<Held>>> {
    let is_kept = current().is_some() && settings().explicit;
    is_kept.then(|| HELD.lock().unwrap_or_else(PoisonError::into_inner))
}

/// The value of a guard, once that has lent it mutably.
#[derive(Default)]
pub(super) struct Written(Option<Range<usize>>);

impl Written {
    #[inline]
    pub fn begin<T: ?Sized>(&mut self, value: &T) {
        let start = std::ptr::from_ref(value).addr();
        if self.0.is_none() && mirror::contains(start) {
            let value = self.0.insert(start..start + size_of_val(value)).clone();
            if let Some(mut held) = held() {
                held.push(Held { value, holder: sys::thread_pointer(), is_lent: false });
            }
        }
    }

    /// Call before the lock is released.
    #[inline]
    pub fn end(&mut self) {
        let Some((value, local)) = self.0.take().zip(current()) else { return };
        if let Some(mut held) = held() {
            held.retain(|other| other.value != value);
            // Another thread's checkpoint may have written a part of it through.
            local.acquire(NONE);
        }
        mirror::write_through(local, &value, true);
    }
}

/// The calling thread is about to start another.
pub(super) fn lend() {
    let mut held = held();
    let own = held.iter_mut().flat_map(|held| held.iter_mut());
    own.filter(|it| it.holder == sys::thread_pointer()).for_each(|it| it.is_lent = true);
}

/// Lets the next explicit checkpoint have the values that the calling thread holds, and with
/// `lent_too` those that it may have been lent.
pub(super) fn publish_held(lent_too: bool) {
    let Some((held, local)) = held().filter(|held| !held.is_empty()).zip(current()) else { return };
    local.acquire(NONE);
    let chosen = |it: &&Held| it.holder == sys::thread_pointer() || lent_too && it.is_lent;
    held.iter().filter(chosen).for_each(|it| mirror::write_through(local, &it.value, false));
    local.show();
}
