//! One pool in this process's memory: all that readers and the writer share.

use std::ops::Range;
use std::path::PathBuf;

use super::header::heap_error;
use super::home::{Home, Label};
use super::memory::{Bounds, Mapping, Reuse};
use crate::heap::{BLOCK, Fault, Object};
use crate::store::Key;
use crate::{Error, Result};

pub(crate) struct Resident {
    pub(super) home: Home,
    pub(super) name: String,
    pub(super) directory: PathBuf,
    pub(super) label: Label,
    pub(super) mapping: Mapping,
    /// For attaching the pool again, and for reading its files.
    pub(super) key: Option<Key>,
    pub(super) bounds: Bounds,
    pub(super) reuse: Reuse,
}

impl Resident {
    pub fn id(&self) -> u32 {
        self.label.id
    }

    pub fn oid(&self, offset: u64) -> u64 {
        u64::from(self.id()) << 32 | offset
    }

    /// The offset that `oid` names, if objects can lie there.
    #[inline]
    pub fn offset(&self, oid: u64) -> Result<u64> {
        let (offset, size) = (oid & u64::from(u32::MAX), self.mapping.size());
        if (BLOCK..size).contains(&offset) {
            return Ok(offset);
        }
        Err(self.refuse(
            libc::EINVAL,
            format!(
                "ObjectID {oid:#x} is out of range: objects lie at offsets {BLOCK:#x} to {size:#x}"
            ),
        ))
    }

    /// `len` zeros, or an error if the process has no memory for them.
    pub fn buffer(&self, len: u64) -> Result<Vec<u8>> {
        zerocopy::FromZeros::new_vec_zeroed(len as usize).map_err(|_| self.fault(Fault::NoMemory))
    }

    #[cold]
    pub fn refuse(&self, errno: i32, why: impl std::fmt::Display) -> Error {
        Error::refused(errno, format!("pool {:?}: {why}", self.name))
    }

    #[cold]
    pub fn fault(&self, fault: Fault) -> Error {
        match fault {
            Fault::Full(bytes) => {
                let limit = self.label.limit;
                self.refuse(
                    libc::ENOMEM,
                    format!("no room for {bytes} more bytes within its limit of {limit}"),
                )
            }
            Fault::NoMemory => self.refuse(libc::ENOMEM, fault),
            Fault::NotLive(_) => self.refuse(libc::EINVAL, fault),
            _ => heap_error(&self.directory, fault),
        }
    }

    /// The object that was `found` at the start of `range`, if it has all of it.
    pub(super) fn enclose(&self, found: Option<Object>, range: Range<u64>) -> Result<Object> {
        let refusal = |fact: String| -> Error {
            let (len, oid) = (range.end - range.start, self.oid(range.start));
            let why = format!("the {len} bytes at {oid:#x} are not within one live object: {fact}");
            self.refuse(libc::EINVAL, why)
        };
        match found {
            Some(object) if range.end <= object.offset + object.size => Ok(object),
            Some(Object { offset, size, .. }) => {
                Err(refusal(format!("the one at {:#x} has {size} bytes", self.oid(offset))))
            }
            None => Err(refusal("none is there, or it was freed".into())),
        }
    }
}
