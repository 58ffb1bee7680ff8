//! Writing a file on tmpfs through a mapping, since two system calls cost as much as a small commit.
#![allow(unsafe_code)]

use std::ops::Range;
use std::{fs, ptr};

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};

use crate::PAGE;

/// How much is mapped at a time.
const STRETCH: u64 = 256 << 10;

/// A part of a file, mapped shared, whose pages all exist. The file must not be cut meanwhile.
pub(super) struct Stretch {
    address: usize,
    range: Range<u64>,
}

impl Stretch {
    /// One from the page of `offset` on. `None` if the file ends there, or space is short.
    pub fn new(file: &fs::File, offset: u64) -> Option<Self> {
        let page = |offset: u64| offset - offset % PAGE as u64;
        let range = page(offset)..page(file.metadata().ok()?.len().min(offset + STRETCH));
        let len = range.end.checked_sub(range.start)? as usize;
        let open = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice.
        let start =
            unsafe { mmap(ptr::null_mut(), len, open, MapFlags::SHARED, file, range.start) }
                .ok()?;
        let stretch = Self { address: start.expose_provenance(), range };
        // Where a store would be SIGBUS, this fails. So it does before Linux 5.14.
        // SAFETY: the range is our mapping, and its contents stay.
        unsafe { madvise(start, len, Advice::LinuxPopulateWrite) }.ok().map(|()| stretch)
    }

    /// Stores `bytes` at `offset` of the file if all of them lie within it, and says whether they do.
    #[inline]
    pub fn store(&mut self, offset: u64, bytes: &[u8]) -> bool {
        let fits = self.range.start <= offset && offset + bytes.len() as u64 <= self.range.end;
        if fits {
            let to = self.address + (offset - self.range.start) as usize;
            // SAFETY: the bytes are within our mapping, into which no reference points.
            unsafe {
                bytes
                    .as_ptr()
                    .copy_to_nonoverlapping(ptr::with_exposed_provenance_mut(to), bytes.len())
            };
        }
        fits
    }
}

impl Drop for Stretch {
    fn drop(&mut self) {
        let len = (self.range.end - self.range.start) as usize;
        // SAFETY: this is our mapping, into which no reference points.
        let _ = unsafe { munmap(ptr::with_exposed_provenance_mut(self.address), len) };
    }
}

#[test]
fn only_what_the_file_has_is_mapped() {
    use std::os::unix::fs::FileExt;
    let (file, page) = (tempfile::tempfile().unwrap(), PAGE as u64);
    file.set_len(2 * page + 9).unwrap();
    assert!(Stretch::new(&file, 2 * page).is_none() && Stretch::new(&file, 9 * page).is_none());
    let Some(mut stretch) = Stretch::new(&file, page + 5) else {
        return eprintln!("SKIPPED a mapped write: this kernel cannot populate a mapping");
    };
    let stored = [page - 1, page + 5, 2 * page - 1].map(|offset| stretch.store(offset, b"ab"));
    let mut found = [0; 4];
    file.read_exact_at(&mut found, page + 4).unwrap();
    assert_eq!((stored, &found), ([false, true, false], b"\0ab\0"));
}
