//! Requests about open files for which rustix and nix have no wrapper.

#![allow(unsafe_code)]

use std::cmp::Ordering;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::checked;
use super::task::Task;

/// More than any request or option that the engine names reads or writes.
const ROOM: usize = 256;

/// Orders two descriptors by their open file descriptions. Containers forbid asking.
pub fn compare((first, a): (Task, i32), (second, b): (Task, i32)) -> io::Result<Ordering> {
    const FILE: i32 = 0;
    // SAFETY: the call takes no memory.
    Ok(match checked(unsafe { libc::syscall(libc::SYS_kcmp, first.0, second.0, FILE, a, b) })? {
        0 => Ordering::Equal,
        1 => Ordering::Less,
        _ => Ordering::Greater,
    })
}

/// What `poll` says of `file` at this moment.
pub fn readiness(file: impl AsFd) -> io::Result<PollFlags> {
    let mut request = [PollFd::new(&file, PollFlags::IN | PollFlags::OUT | PollFlags::RDHUP)];
    poll(&mut request, Some(&Timespec::default()))?;
    Ok(request[0].revents())
}

/// An `ioctl` whose argument is a small value without pointers. Returns it as the kernel left it.
pub fn exchange<T>(file: impl AsFd, request: libc::Ioctl, value: T) -> io::Result<T>
where
    T: FromBytes + IntoBytes + Immutable,
{
    let mut buffer = [0u8; ROOM];
    value.write_to_prefix(&mut buffer).expect("it is small");
    // SAFETY: the requests that callers name stay within the buffer.
    checked(unsafe { libc::ioctl(file.as_fd().as_raw_fd(), request, buffer.as_mut_ptr()) })?;
    Ok(T::read_from_prefix(&buffer).expect("it is small").0)
}

/// The process, or the negated group, that gets the signals of `file`. With `new`, sets it.
pub fn owner(file: impl AsFd, new: Option<i32>) -> io::Result<i32> {
    let command = if new.is_some() { libc::F_SETOWN } else { libc::F_GETOWN };
    // SAFETY: neither command takes memory.
    checked(unsafe { libc::fcntl(file.as_fd().as_raw_fd(), command, new.unwrap_or(0)) })
}

/// The first 16 bytes of a socket's option.
pub fn option(socket: impl AsFd, level: i32, name: i32) -> io::Result<[u64; 2]> {
    let (mut value, mut len, fd) = ([0u64; 2], 16, socket.as_fd().as_raw_fd());
    // SAFETY: the call is told the size of `value`.
    checked(unsafe { libc::getsockopt(fd, level, name, value.as_mut_ptr().cast(), &mut len) })?;
    Ok(value)
}

pub fn set_option(socket: impl AsFd, level: i32, name: i32, value: [u64; 2]) -> io::Result<()> {
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the call is told the size of `value`.
    checked(unsafe { libc::setsockopt(fd, level, name, value.as_ptr().cast(), 16) }).map(drop)
}

/// The bytes of a socket's own address, or of its peer's.
pub fn address(socket: impl AsFd, of_peer: bool) -> io::Result<Vec<u8>> {
    let (mut bytes, mut len) = (vec![0u8; ROOM], ROOM as u32);
    let ask = if of_peer { libc::getpeername } else { libc::getsockname };
    // SAFETY: the call is told the size of `bytes`.
    checked(unsafe { ask(socket.as_fd().as_raw_fd(), bytes.as_mut_ptr().cast(), &mut len) })?;
    bytes.truncate(len as usize);
    Ok(bytes)
}

pub fn bind(socket: impl AsFd, address: &[u8]) -> io::Result<()> {
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the call is told the size of `address`.
    checked(unsafe { libc::bind(fd, address.as_ptr().cast(), address.len() as u32) }).map(drop)
}

pub fn connect(socket: impl AsFd, address: &[u8]) -> io::Result<()> {
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the call is told the size of `address`.
    checked(unsafe { libc::connect(fd, address.as_ptr().cast(), address.len() as u32) }).map(drop)
}

/// Opens with exactly these flags, which `File::options` would not.
pub fn open(path: &std::path::Path, flags: i32) -> io::Result<std::fs::File> {
    let flags =
        rustix::fs::OFlags::from_bits_retain((flags | libc::O_CLOEXEC | libc::O_NOCTTY) as u32);
    Ok(rustix::fs::open(path, flags, rustix::fs::Mode::from_raw_mode(0o600))?.into())
}

/// Where the write began that holds unread byte `index` of a Unix stream. A peek into memory that
/// ends before that byte counts only the writes that fit whole.
pub fn start_of_write(socket: impl AsFd, index: usize) -> usize {
    let mut room = vec![0u8; index];
    let mut parts = [(room.as_mut_ptr(), index), (std::ptr::null_mut(), 1)]
        .map(|(start, iov_len)| libc::iovec { iov_base: start.cast(), iov_len });
    // SAFETY: zeros are a valid header, `room` is ours, and the kernel refuses the null address.
    let got = unsafe {
        let header = &mut std::mem::zeroed::<libc::msghdr>();
        (header.msg_iov, header.msg_iovlen) = (parts.as_mut_ptr(), parts.len() as _);
        libc::recvmsg(socket.as_fd().as_raw_fd(), header, libc::MSG_PEEK | libc::MSG_DONTWAIT)
    };
    got.try_into().unwrap_or(0)
}

/// The answer of `statx` about `path`, as words.
pub fn examine(path: &std::path::Path, wanted: u32) -> io::Result<[u64; 32]> {
    let path = std::ffi::CString::new(path.as_os_str().as_encoded_bytes())?;
    let mut answer = [0u64; 32];
    // SAFETY: the path ends in a zero, and `answer` is as long as a `struct statx`.
    checked(unsafe {
        libc::syscall(libc::SYS_statx, libc::AT_FDCWD, path.as_ptr(), 0, wanted, &raw mut answer)
    })?;
    Ok(answer)
}
