//! System V shared memory, semaphores and message queues, and the messages of POSIX queues.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use libc::*;
use serde::{Deserialize, Serialize};

use super::checked;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    Memory,
    Semaphores,
    Queue,
}

/// An object, by the id that the kernel gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Object(pub Kind, pub i32);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Status {
    pub key: i32,
    pub creator: u32,
    pub mode: u16,
    /// The bytes of memory, the number of semaphores, or the bytes that a queue can hold.
    pub size: u64,
}

impl Status {
    /// Whether shared memory has been removed, and lasts only while it is attached.
    pub fn is_removed(&self) -> bool {
        self.mode & 0o1000 != 0
    }
}

impl Object {
    /// Finds or, by `flags`, makes one.
    pub fn get(kind: Kind, key: i32, size: u64, flags: i32) -> io::Result<Self> {
        // SAFETY: the calls take no memory.
        let id = unsafe {
            match kind {
                Kind::Memory => shmget(key, size as usize, flags),
                Kind::Semaphores => semget(key, size as i32, flags),
                Kind::Queue => msgget(key, flags),
            }
        };
        Ok(Self(kind, checked(id)?))
    }

    pub fn status(self) -> io::Result<Status> {
        let words = self.control(IPC_STAT)?;
        // Each kind's structure begins with an `ipc_perm`.
        let size = words[[6, 10, 11][self.0 as usize]];
        let (key, creator) = (words[0] as i32, (words[1] >> 32) as u32);
        Ok(Status { key, creator, mode: (words[2] >> 32) as u16, size })
    }

    /// The second in which it was made, or last given other settings.
    pub fn changed(self) -> io::Result<i64> {
        Ok(self.control(IPC_STAT)?[[9, 8, 8][self.0 as usize]] as i64)
    }

    pub fn remove(self) -> io::Result<()> {
        self.control(IPC_RMID).map(drop)
    }

    fn control(self, command: i32) -> io::Result<[u64; 16]> {
        let mut words = [0u64; 16];
        // SAFETY: `words` is as large as the structure of any kind.
        checked(unsafe {
            match self.0 {
                Kind::Memory => shmctl(self.1, command, words.as_mut_ptr().cast()),
                Kind::Semaphores => semctl(self.1, 0, command, words.as_mut_ptr()),
                Kind::Queue => msgctl(self.1, command, words.as_mut_ptr().cast()),
            }
        })?;
        Ok(words)
    }

    /// The values of a set of semaphores. With `new`, sets them.
    pub fn values(self, new: Option<&[u16]>) -> io::Result<Vec<u16>> {
        let mut values = new.unwrap_or_default().to_vec();
        values.resize(self.status()?.size as usize, 0);
        let command = if new.is_some() { SETALL } else { GETALL };
        // SAFETY: `values` has a place for each semaphore of the set, whose size cannot change.
        checked(unsafe { semctl(self.1, 0, command, values.as_mut_ptr()) })?;
        Ok(values)
    }

    /// Takes the first message of a queue: eight bytes of type, and the text.
    pub fn receive(self) -> io::Result<Option<Vec<u8>>> {
        let mut message = vec![0u8; 8 + self.status()?.size as usize];
        let (buffer, room) = (message.as_mut_ptr().cast(), message.len() - 8);
        // SAFETY: the buffer holds a type and `room` bytes.
        match checked(unsafe { msgrcv(self.1, buffer, room, 0, IPC_NOWAIT) }) {
            Err(error) if error.raw_os_error() == Some(ENOMSG) => Ok(None),
            len => Ok(Some(message[..8 + len? as usize].into())),
        }
    }

    pub fn send(self, message: &[u8]) -> io::Result<()> {
        let len = message.len().checked_sub(8).ok_or(io::ErrorKind::InvalidInput)?;
        // SAFETY: the message holds a type and `len` bytes.
        checked(unsafe { msgsnd(self.1, message.as_ptr().cast(), len, IPC_NOWAIT) }).map(drop)
    }

    /// Maps shared memory into this process.
    pub fn attach(self) -> io::Result<Attached> {
        let len = self.status()?.size.next_multiple_of(storage::PAGE as u64);
        // SAFETY: the kernel chooses a free address.
        let start = checked(unsafe { shmat(self.1, std::ptr::null(), 0) } as isize)? as u64;
        Ok(Attached(start..start + len))
    }
}

/// The addresses of attached memory.
pub struct Attached(Range<u64>);

impl Attached {
    pub fn range(&self) -> Range<u64> {
        self.0.clone()
    }

    /// A byte for each page, whose lowest bit tells whether it is in memory.
    pub fn residence(&self) -> io::Result<Vec<u8>> {
        let len = (self.0.end - self.0.start) as usize;
        let mut pages = vec![0; len / storage::PAGE];
        // SAFETY: `pages` has a byte for each page.
        checked(unsafe { mincore(self.0.start as *mut _, len, pages.as_mut_ptr()) })?;
        Ok(pages)
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        // SAFETY: no reference into the memory is ever formed.
        unsafe { shmdt(self.0.start as *const _) };
    }
}

/// The most messages of a POSIX queue, and the most bytes in one.
pub fn queue_limits(queue: &File) -> io::Result<[i64; 2]> {
    let mut attributes = [0i64; 8];
    // SAFETY: `attributes` has the layout of `mq_attr`.
    checked(unsafe { mq_getattr(queue.as_raw_fd(), attributes.as_mut_ptr().cast()) })?;
    Ok([attributes[1], attributes[2]])
}

/// Takes the first message of a POSIX queue, with its priority.
pub fn dequeue(queue: &File, room: usize) -> io::Result<(u32, Vec<u8>)> {
    let (mut bytes, mut priority) = (vec![0u8; room], 0);
    // SAFETY: the call is told the size of `bytes`.
    let len =
        unsafe { mq_receive(queue.as_raw_fd(), bytes.as_mut_ptr().cast(), room, &mut priority) };
    bytes.truncate(checked(len)? as usize);
    Ok((priority, bytes))
}

pub fn enqueue(queue: &File, priority: u32, bytes: &[u8]) -> io::Result<()> {
    // SAFETY: the call is told the size of `bytes`.
    checked(unsafe { mq_send(queue.as_raw_fd(), bytes.as_ptr().cast(), bytes.len(), priority) })
        .map(drop)
}
