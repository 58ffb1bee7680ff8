//! The memory of a traced process.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use parking_lot::Mutex;
use storage::PAGE;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::task::Task;
use super::{checked, parallel, proc};

/// The most ranges that one call moves.
const BATCH: usize = libc::UIO_MAXIOV as usize;
/// The bytes that one thread gathers at a time.
const SHARE: u64 = 512 << 10;

/// The address space of a thread.
#[derive(Clone, Copy)]
pub struct Memory(pub Task);

impl Memory {
    pub fn read<T: FromBytes + IntoBytes>(self, address: u64) -> io::Result<T> {
        let mut value = T::new_zeroed();
        self.read_into(address, value.as_mut_bytes())?;
        Ok(value)
    }

    pub fn read_bytes(self, address: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.read_into(address, &mut bytes)?;
        Ok(bytes)
    }

    /// A C string of at most `PATH_MAX` bytes, without its terminator.
    pub fn read_string(self, mut address: u64) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < libc::PATH_MAX as usize {
            let piece = self.read_bytes(address, (PAGE - address as usize % PAGE).min(256))?;
            address += piece.len() as u64;
            text.extend(piece.iter().take_while(|&&byte| byte != 0));
            if piece.contains(&0) {
                return Ok(text);
            }
        }
        Err(io::Error::from_raw_os_error(libc::ENAMETOOLONG))
    }

    /// Writes whatever the protection of the memory is.
    pub fn write<T: IntoBytes + Immutable + ?Sized>(self, at: u64, value: &T) -> io::Result<()> {
        let bytes = value.as_bytes();
        self.scatter(bytes, std::slice::from_ref(&(at..at + bytes.len() as u64)))
    }

    /// Fills `buffer` from `ranges` of whole pages, whatever their protection. A page with nothing
    /// behind it, such as one past the end of its file, reads as zeros.
    ///
    /// The quick way pins pages, and so copies those that a fork has left shared. `may_share`
    /// avoids it.
    pub fn gather(
        self,
        ranges: &[Range<u64>],
        mut buffer: &mut [u8],
        may_share: bool,
    ) -> io::Result<()> {
        let pieces = ranges.iter().flat_map(|range| storage::ranges::pieces(range.clone(), SHARE));
        let (pieces, mut parts) = (Vec::from_iter(pieces), Vec::new());
        let mut rest = &pieces[..];
        while !rest.is_empty() {
            let mut len = 0;
            let is_last = |piece: &Range<u64>| {
                len += piece.end - piece.start;
                len >= SHARE
            };
            let count = rest.iter().position(is_last).map_or(rest.len(), |last| last + 1);
            let batch = rest.split_off(..count).expect("it has that many");
            let part = buffer.split_off_mut(..total(batch)).expect("the buffer holds the ranges");
            parts.push((batch, Mutex::new(part)));
        }
        let is_read =
            parallel::map(&parts, if may_share { usize::MAX } else { 2 }, |(batch, part)| {
                !may_share && self.read_ranges(batch, &mut part.lock()).ok() == Some(total(batch))
            });
        // Some kernels let only the tracing thread read against a page's protection.
        let mut unread = parts.into_iter().zip(is_read).filter(|part| !part.1).peekable();
        let Some(forced) = unread.peek().map(|_| self.forced()).transpose()? else { return Ok(()) };
        for ((batch, part), _) in unread {
            let mut part = part.into_inner();
            for range in batch {
                let piece = part.split_off_mut(..(range.end - range.start) as usize);
                read_or_zeros(&forced, range.start, piece.expect("the part holds its ranges"))?;
            }
        }
        Ok(())
    }

    /// Spreads `bytes` over `ranges`, whatever their protection.
    pub fn scatter(self, mut bytes: &[u8], ranges: &[Range<u64>]) -> io::Result<()> {
        for batch in ranges.chunks(BATCH) {
            let mut part = bytes.split_off(..total(batch)).expect("the bytes fill the ranges");
            let local = libc::iovec { iov_base: part.as_ptr() as *mut _, iov_len: part.len() };
            let remote = spans(batch);
            // SAFETY: the call only reads `part` and the two lists.
            let done = unsafe {
                libc::process_vm_writev(self.0.0, &local, 1, remote.as_ptr(), remote.len() as _, 0)
            };
            if done != part.len() as isize {
                let forced = self.forced()?;
                for range in batch {
                    let (piece, rest) = part.split_at((range.end - range.start) as usize);
                    forced.write_all_at(piece, range.start)?;
                    part = rest;
                }
            }
        }
        Ok(())
    }

    fn read_into(self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        let range = address..address.saturating_add(buffer.len() as u64);
        if self.read_ranges(&[range], buffer)? < buffer.len() {
            return Err(io::Error::from_raw_os_error(libc::EFAULT));
        }
        Ok(())
    }

    fn read_ranges(self, ranges: &[Range<u64>], buffer: &mut [u8]) -> io::Result<usize> {
        let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let remote = spans(ranges);
        // SAFETY: the call writes only to `buffer`.
        let done = unsafe {
            libc::process_vm_readv(self.0.0, &local, 1, remote.as_ptr(), remote.len() as _, 0)
        };
        Ok(checked(done)? as usize)
    }

    /// The slower way in, which ignores page protection.
    pub fn forced(self) -> io::Result<File> {
        File::options().read(true).write(true).open(proc::path(self.0, "mem"))
    }
}

fn read_or_zeros(memory: &File, mut address: u64, mut pages: &mut [u8]) -> io::Result<()> {
    while !pages.is_empty() {
        let len = match memory.read_at(pages, address) {
            Ok(0) => return Err(io::Error::from_raw_os_error(libc::ESRCH)),
            Err(error) if error.raw_os_error() == Some(libc::EIO) => {
                pages[..PAGE].fill(0);
                PAGE
            }
            len => len?,
        };
        (address, pages) = (address + len as u64, &mut pages[len..]);
    }
    Ok(())
}

/// Whether the kernel lets a process have code that is in no file.
pub fn try_writing_code() -> io::Result<()> {
    memmap2::MmapMut::map_anon(PAGE)?.make_exec().map(drop)
}

/// The device that `/proc/ID/maps` shows for a mapping of the file at `path`.
pub fn device_in_maps(path: &std::path::Path) -> io::Result<(i32, i32)> {
    let mapping = memmap2::MmapOptions::new().len(PAGE).map_raw_read_only(&File::open(path)?)?;
    let (address, maps) = (mapping.as_ptr() as u64, proc::maps(proc::own(), false)?);
    let found = maps.iter().find(|map| (map.address.0..map.address.1).contains(&address));
    found.map(|map| map.dev).ok_or(io::ErrorKind::NotFound.into())
}

/// Adds `range` to an ascending list, joining it to the last one if they touch.
pub fn push_range(ranges: &mut Vec<Range<u64>>, range: Range<u64>) {
    match ranges.last_mut() {
        Some(last) if last.end == range.start => last.end = range.end,
        _ if range.is_empty() => {}
        _ => ranges.push(range),
    }
}

fn total(ranges: &[Range<u64>]) -> usize {
    ranges.iter().map(|range| (range.end - range.start) as usize).sum()
}

fn spans(ranges: &[Range<u64>]) -> Vec<libc::iovec> {
    let span = |range: &Range<u64>| libc::iovec {
        iov_base: range.start as *mut _,
        iov_len: (range.end - range.start) as usize,
    };
    ranges.iter().map(span).collect()
}
