//! Asking the kernel which pages of a view may differ from the pool's last commit.
//!
//! A page that was ever written is private, and the page map shows that on any kernel. Where
//! asynchronous userfaultfd write-protection is allowed, private pages that no longer change are
//! protected, and drop out of the answer until they are written again.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::mm::{UserfaultfdFlags, userfaultfd};
use zerocopy::IntoBytes;

use super::View;
use crate::{PAGE, ranges};

const BYTES: u64 = PAGE as u64;

// From linux/fs.h and linux/userfaultfd.h, whose structures here are all arrays of 64-bit words.
const PAGEMAP_SCAN: u32 = 0xc060_6610;
const PAGE_IS_WRITTEN: u64 = 1 << 1;
const PAGE_IS_FILE: u64 = 1 << 2;
const PAGE_IS_PRESENT_OR_SWAPPED: u64 = 1 << 3 | 1 << 4;
const UFFD_USER_MODE_ONLY: u32 = 1;
const UFFDIO_API: u32 = 0xc018_aa3f;
const UFFDIO_REGISTER: u32 = 0xc020_aa00;
const UFFDIO_WRITEPROTECT: u32 = 0xc018_aa06;
const UFFD_FEATURE_WP_ASYNC: u64 = 1 << 15;

/// The runs of pages that are private and, if some are `protected`, not among those.
///
/// `None` if the page map cannot tell: there is no /proc, or the isolated engine has made the view
/// shared memory. The first page is always private and never protected, and so shows whether it can.
pub(in crate::pool) fn private_pages(view: &View, protected: bool) -> Option<Vec<Range<u64>>> {
    // Unlike the process's, the thread's page map also works once the main thread has ended.
    let map = File::open("/proc/thread-self/pagemap").ok()?;
    let runs = scan(&map, view, protected).or_else(|_| read(&map, view)).ok()?;
    (runs.first()?.start == 0).then_some(runs)
}

/// Linux 6.7 and later skip what is not populated.
fn scan(map: &File, view: &View, protected: bool) -> io::Result<Vec<Range<u64>>> {
    let base = view.address() as u64;
    let (mut start, file_end) = (base, base + view.file_end().clamp(BYTES, view.size()));
    let (mut runs, mut found) = (Vec::new(), [[0u64; 3]; 256]);
    while start < base + view.size() {
        // Asking whether a page is a file's costs a cache miss, so ask only where it can be.
        let (end, file) =
            if start < file_end { (file_end, PAGE_IS_FILE) } else { (base + view.size(), 0) };
        let required = file | if protected { PAGE_IS_WRITTEN } else { 0 };
        let (out, room) = (found.as_mut_ptr().expose_provenance() as u64, found.len() as u64);
        let (inverted, any) = (file, PAGE_IS_PRESENT_OR_SWAPPED);
        let mut request = [96, 0, start, end, 0, out, room, 0, inverted, required, any, 0];
        // SAFETY: this is a `pm_scan_arg`, which points to room for 256 `page_region`s.
        let count = unsafe { ioctl(map.as_fd(), PAGEMAP_SCAN, &mut request) }?;
        runs.extend(
            found[..count].iter().map(|[from, to, _]| (from - base) / BYTES..(to - base) / BYTES),
        );
        start = request[4];
    }
    Ok(runs)
}

fn read(map: &File, view: &View) -> io::Result<Vec<Range<u64>>> {
    let (first, pages) = (view.address() as u64 / BYTES, view.size() / BYTES);
    let (mut written, mut entries) = (Vec::new(), vec![0u64; pages.min(8192) as usize]);
    for start in (0..pages).step_by(entries.len()) {
        entries.truncate((pages - start) as usize);
        map.read_exact_at(entries.as_mut_bytes(), (first + start) * 8)?;
        // Bit 63 is "present", 62 "swapped", and 61 "a file's or shared".
        let private =
            (start..).zip(&entries).filter(|&(_, entry)| entry >> 62 != 0 && entry >> 61 & 1 == 0);
        private.for_each(|(page, _)| ranges::push(&mut written, page));
    }
    Ok(written)
}

/// Write-protects pages in such a way that the kernel lifts the protection by itself.
pub(in crate::pool) struct Protector(OwnedFd);

impl Protector {
    /// `None` where the kernel or a container forbids it, or a tracer may be using the same bits.
    pub fn new() -> Option<Self> {
        (procfs::process::Process::myself().ok()?.status().ok()?.tracerpid == 0).then_some(())?;
        let flags =
            UserfaultfdFlags::CLOEXEC | UserfaultfdFlags::from_bits_retain(UFFD_USER_MODE_ONLY);
        // SAFETY: with asynchronous protection alone, no fault ever waits for this descriptor.
        let file = unsafe { userfaultfd(flags) }.ok()?;
        // SAFETY: this is a `uffdio_api`.
        unsafe { ioctl(file.as_fd(), UFFDIO_API, &mut [0xaa, UFFD_FEATURE_WP_ASYNC, 0]) }.ok()?;
        Some(Self(file))
    }

    /// Protects `pages` of `view`. A page that stays unprotected only costs time.
    pub fn protect(&self, view: &View, pages: &[Range<u64>]) -> io::Result<()> {
        let base = view.address() as u64;
        // SAFETY: this is a `uffdio_register` for write-protection, which changes no contents.
        unsafe { ioctl(self.0.as_fd(), UFFDIO_REGISTER, &mut [base, view.size(), 2, 0]) }?;
        pages.iter().try_for_each(|run| {
            let mut request = [base + run.start * BYTES, (run.end - run.start) * BYTES, 1];
            // SAFETY: this is a `uffdio_writeprotect`.
            unsafe { ioctl(self.0.as_fd(), UFFDIO_WRITEPROTECT, &mut request) }.map(drop)
        })
    }
}

/// # Safety
///
/// `argument` must be what `request` takes.
unsafe fn ioctl(file: BorrowedFd<'_>, request: u32, argument: &mut [u64]) -> io::Result<usize> {
    // SAFETY: the caller's promise.
    let count = unsafe { libc::ioctl(file.as_raw_fd(), request as _, argument.as_mut_ptr()) };
    usize::try_from(count).map_err(|_| io::Error::last_os_error())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering;

    use super::*;

    #[test]
    fn both_ways_of_asking_find_the_written_pages() {
        let mut view = View::reserve(64 << 20).unwrap();
        let image = tempfile::tempfile().unwrap();
        image.set_len(1 << 20).unwrap();
        view.advise_huge_pages(false);
        view.map(&image, BYTES..1 << 20).unwrap();
        view.size.store(64 << 20, Ordering::Relaxed);
        view.get(5 * BYTES, &mut [0]);
        let pages = || [0, 7].into_iter().chain((9000..11000).step_by(2));
        pages().for_each(|page| view.put(page * BYTES, &[1]));
        let expected: Vec<_> = pages().map(|page| page..page + 1).collect();
        assert_eq!(read(&File::open("/proc/self/pagemap").unwrap(), &view).unwrap(), expected);
        assert_eq!(private_pages(&view, false).unwrap(), expected);
    }
}
