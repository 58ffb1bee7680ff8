//! Write tracking by an asynchronous userfaultfd and `PAGEMAP_SCAN` (Linux 6.7).

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

/// The flags of the `userfaultfd` call: `UFFD_USER_MODE_ONLY` needs no privilege.
pub const USERFAULTFD_FLAGS: u64 = libc::O_CLOEXEC as u64 | 1;

const UFFDIO_API: libc::Ioctl = 0xc018_aa3f;
const UFFDIO_REGISTER: libc::Ioctl = 0xc020_aa00;
const UFFDIO_WRITEPROTECT: libc::Ioctl = 0xc018_aa06;
const PAGEMAP_SCAN: libc::Ioctl = 0xc060_6610;

/// What a scan tells about a run of pages.
#[allow(missing_docs, reason = "the kernel's `PAGE_IS_*`")]
pub mod page {
    pub const TRACKED: u64 = 1;
    pub const WRITTEN: u64 = 1 << 1;
    pub const FILE: u64 = 1 << 2;
    pub const PRESENT: u64 = 1 << 3;
    pub const SWAPPED: u64 = 1 << 4;
    pub const ZERO: u64 = 1 << 5;
    pub const HUGE: u64 = 1 << 6;
}

/// A userfaultfd that records writes and never stops the writer.
pub struct Tracker(OwnedFd);

impl Tracker {
    /// Sets up a new userfaultfd, of any process.
    pub fn new(userfaultfd: OwnedFd) -> io::Result<Self> {
        const ASYNC_AND_UNPOPULATED: u64 = 1 << 15 | 1 << 13;
        let mut api = [0xaa, ASYNC_AND_UNPOPULATED, 0];
        // SAFETY: `api` has the layout of `uffdio_api`.
        unsafe { ioctl(userfaultfd.as_fd(), UFFDIO_API, &mut api) }?;
        Ok(Self(userfaultfd))
    }

    /// One for this process.
    pub fn own() -> io::Result<Self> {
        // SAFETY: the call takes no memory.
        let fd = nix::errno::Errno::result(unsafe {
            libc::syscall(libc::SYS_userfaultfd, USERFAULTFD_FLAGS)
        })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Self::new(unsafe { OwnedFd::from_raw_fd(fd as i32) })
    }

    /// Makes a mapping [`page::TRACKED`].
    pub fn track(&self, range: &Range<u64>) -> io::Result<()> {
        const WRITE_PROTECT: u64 = 2;
        let mut request = [range.start, range.end - range.start, WRITE_PROTECT, 0];
        // SAFETY: `request` has the layout of `uffdio_register`.
        unsafe { ioctl(self.0.as_fd(), UFFDIO_REGISTER, &mut request) }.map(drop)
    }

    /// Makes tracked pages count as unwritten from now on.
    pub fn rearm(&self, range: &Range<u64>) -> io::Result<()> {
        self.protect(range, true)
    }

    /// Makes tracked pages count as written, so that writing to them costs nothing.
    pub fn disarm(&self, range: &Range<u64>) -> io::Result<()> {
        self.protect(range, false)
    }

    fn protect(&self, range: &Range<u64>, is_armed: bool) -> io::Result<()> {
        let mut request = [range.start, range.end - range.start, is_armed.into()];
        // SAFETY: `request` has the layout of `uffdio_writeprotect`.
        unsafe { ioctl(self.0.as_fd(), UFFDIO_WRITEPROTECT, &mut request) }.map(drop)
    }
}

/// The runs of pages in `range` that hold data of the process's own, each with its [`page`] bits.
/// With `rearm`, tracked pages count as unwritten from now on.
pub fn scan(
    pagemap: &File,
    range: Range<u64>,
    has_file: bool,
    rearm: bool,
) -> io::Result<Vec<(Range<u64>, u64)>> {
    // Telling the pages of a file from copies takes the kernel many times as long as the rest.
    let not_own = page::ZERO | if has_file { page::FILE } else { 0 };
    find(pagemap, range, 0, not_own, page::TRACKED | page::WRITTEN | page::SWAPPED, rearm)
}

/// Whether the first page in `range` that has none of the bits `without` is [`page::TRACKED`].
/// `None` if there is no such page.
pub fn is_tracked(pagemap: &File, range: &Range<u64>, without: u64) -> io::Result<Option<bool>> {
    let mut found = [0u64; 3];
    let (out, any) = (found.as_mut_ptr().expose_provenance() as u64, page::PRESENT | page::SWAPPED);
    let mut request =
        [96, 0, range.start, range.end, 0, out, 1, 1, without, without, any, page::TRACKED];
    // SAFETY: `request` has the layout of `pm_scan_arg`, and names `found` as one run.
    let count = unsafe { ioctl(pagemap.as_fd(), PAGEMAP_SCAN, &mut request) }?;
    Ok((count > 0).then_some(found[2] != 0))
}

/// The runs of populated pages in `range` that have all the [`page`] bits of `with` and none of
/// `without`, each with its bits of `told`.
pub fn find(
    pagemap: &File,
    range: Range<u64>,
    with: u64,
    without: u64,
    told: u64,
    rearm: bool,
) -> io::Result<Vec<(Range<u64>, u64)>> {
    let mut found = [[0u64; 3]; 512];
    let mut runs = Vec::new();
    let mut start = range.start;
    while start < range.end {
        let (out, room) = (found.as_mut_ptr().expose_provenance() as u64, found.len() as u64);
        let (flags, all, any) = (rearm.into(), with | without, page::PRESENT | page::SWAPPED);
        let mut request = [96, flags, start, range.end, 0, out, room, 0, without, all, any, told];
        // SAFETY: `request` has the layout of `pm_scan_arg`, and names `found` with its length.
        let count = unsafe { ioctl(pagemap.as_fd(), PAGEMAP_SCAN, &mut request) }?;
        let batch = &found[..count];
        runs.extend(batch.iter().map(|&[start, end, bits]| (start..end, bits)));
        // Some kernels report an end of the walk that lies before the last run.
        start = request[4].max(batch.last().map_or(0, |run| run[1]));
    }
    Ok(runs)
}

/// # Safety
///
/// `argument` must be what `request` takes.
unsafe fn ioctl(
    file: BorrowedFd<'_>,
    request: libc::Ioctl,
    argument: &mut [u64],
) -> io::Result<usize> {
    // SAFETY: the caller's promise.
    let count = unsafe { libc::ioctl(file.as_raw_fd(), request, argument.as_mut_ptr()) };
    usize::try_from(count).map_err(|_| io::Error::last_os_error())
}
