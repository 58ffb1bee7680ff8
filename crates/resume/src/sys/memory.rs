//! The memory of a traced process.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use storage::PAGE;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::task::Task;
use super::{checked, proc};

/// The most ranges that one call moves.
const BATCH: usize = libc::UIO_MAXIOV as usize;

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
    pub fn gather(self, ranges: &[Range<u64>], mut buffer: &mut [u8]) -> io::Result<()> {
        for batch in ranges.chunks(BATCH) {
            let part = buffer.split_off_mut(..total(batch)).expect("the buffer holds the ranges");
            let done = self.read_ranges(batch, part).unwrap_or(0) / PAGE;
            if done * PAGE < part.len() {
                let forced = self.forced()?;
                let addresses = batch.iter().flat_map(|range| range.clone().step_by(PAGE));
                for (address, page) in addresses.zip(part.chunks_mut(PAGE)).skip(done) {
                    match forced.read_exact_at(page, address) {
                        Err(error) if error.raw_os_error() == Some(libc::EIO) => page.fill(0),
                        outcome => outcome?,
                    }
                }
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
    fn forced(self) -> io::Result<File> {
        File::options().read(true).write(true).open(proc::path(self.0, "mem"))
    }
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
