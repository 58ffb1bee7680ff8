//! Whose a space is, and who else may enter it. It lies in the space's header, where a pool has its
//! layouts, so it commits, is copied and is rolled back with the space.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::{Error, Result};

const VERSION: u64 = 1;
const MOST_GRANTS: usize = 250;

/// A program: the start of the SHA-256 of its executable's canonical path.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Program(pub [u8; 16]);

impl Program {
    pub fn at(executable: &Path) -> Result<Self> {
        let path = executable.canonicalize().map_err(Error::io(executable, "find the program"))?;
        Ok(Self::named(path.as_os_str().as_bytes()))
    }

    /// The one that is running, even if its file has been replaced since.
    pub fn own() -> Result<Self> {
        let link = Path::new("/proc/self/exe");
        let path = link.read_link().map_err(Error::io(link, "find the program"))?;
        let bytes = path.as_os_str().as_bytes();
        Ok(Self::named(
            bytes.strip_suffix(b" (deleted)").filter(|_| !path.exists()).unwrap_or(bytes),
        ))
    }

    fn named(path: &[u8]) -> Self {
        let digest = ring::digest::digest(&ring::digest::SHA256, path);
        Self(std::array::from_fn(|index| digest.as_ref()[index]))
    }
}

#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Ownership {
    version: u64,
    /// 0 for a main space, and else nanoseconds since 1970.
    pub made: u64,
    pub owner: Program,
    /// Zeros are free places.
    grants: [Program; MOST_GRANTS],
}

impl Ownership {
    pub const OFFSET: u64 = 64;

    pub fn new(owner: Program, is_main: bool) -> Self {
        const { assert!(Self::OFFSET + size_of::<Self>() as u64 <= crate::heap::OWNER_HEADER.end) };
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let made = if is_main { 0 } else { now.max(1) };
        Self { version: VERSION, made, owner, ..Self::new_zeroed() }
    }

    /// `None` for a space whose making a crash cut short.
    pub fn read(path: &Path, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Option<Self>> {
        let mut ownership = Self::new_zeroed();
        fill(ownership.as_mut_bytes())?;
        match ownership.version {
            0 => Ok(None),
            VERSION => Ok(Some(ownership)),
            found => Err(Error::Newer { path: path.into(), found: found as u32, supported: 1 }),
        }
    }

    pub fn admits(&self, program: Program) -> bool {
        self.owner == program || self.grants.contains(&program)
    }

    pub fn is_shared(&self) -> bool {
        self.grants.iter().any(|&grant| grant != Program::new_zeroed())
    }

    pub fn set_grant(&mut self, program: Program, granted: bool) -> Result<()> {
        let free = Program::new_zeroed();
        self.grants.iter_mut().filter(|grant| **grant == program).for_each(|grant| *grant = free);
        if granted && program != self.owner {
            let full = || {
                Error::refused(libc::ENOSPC, format!("a space has at most {MOST_GRANTS} grants"))
            };
            *self.grants.iter_mut().find(|grant| **grant == free).ok_or_else(full)? = program;
        }
        Ok(())
    }
}
