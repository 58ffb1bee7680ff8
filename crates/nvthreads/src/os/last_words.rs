//! Why a run was stopped, for a Rust caller that gets it as an error and not on stderr.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};

const SIZE: usize = 4096;

/// The address of the page that takes them, or 0.
static DIVERTED: AtomicUsize = AtomicUsize::new(0);

fn page(address: usize) -> &'static [AtomicU8; SIZE] {
    // SAFETY: `LastWords` mapped it, and the processes that write to it never unmap it.
    unsafe { &*std::ptr::with_exposed_provenance(address) }
}

/// Keeps `message` if someone has asked for it, and says whether that is so.
pub(super) fn keep(message: std::fmt::Arguments<'_>) -> bool {
    use std::io::Write;
    let address = DIVERTED.load(Relaxed);
    if address != 0 && page(address)[0].load(Relaxed) == 0 {
        let mut text = [0; SIZE];
        let _ = write!(&mut text[..], "{message}");
        page(address).iter().zip(text).for_each(|(to, byte)| to.store(byte, Relaxed));
    }
    address != 0
}

/// A page that a process shares with the run that it forks.
#[cfg(feature = "runtime")]
pub struct LastWords(usize);

#[cfg(feature = "runtime")]
impl LastWords {
    pub fn new() -> std::io::Result<Self> {
        use super::mapping::{READ_WRITE, SHARED, reserve};
        Ok(Self(reserve(&(0..SIZE), READ_WRITE, SHARED)?))
    }

    /// Call in the child.
    pub fn divert(self) {
        DIVERTED.store(std::mem::ManuallyDrop::new(self).0, Relaxed);
    }

    pub fn text(&self) -> Option<String> {
        let bytes: Vec<_> = page(self.0)
            .iter()
            .map(|byte| byte.load(Relaxed))
            .take_while(|&byte| byte != 0)
            .collect();
        (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into())
    }
}

#[cfg(feature = "runtime")]
impl Drop for LastWords {
    fn drop(&mut self) {
        // SAFETY: the page is this value's own, and nothing borrows it.
        let _ = unsafe { super::sys::call(libc::SYS_munmap, [self.0, SIZE]) };
    }
}
