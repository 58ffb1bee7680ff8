//! Which mechanism protects a domain, and what it promises.

use crate::{Error, Result, host, interpose, keys};

/// To whom a domain is open once a thread has opened it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Guarantee {
    /// To that thread alone.
    PerThread,
    /// To all threads, until the last one that opened it has closed it. This is always available,
    /// and means the same on every machine.
    ProcessWide,
}

impl Guarantee {
    /// The strongest that a new domain can have in this process.
    pub fn best() -> Self {
        Backend::of(Self::PerThread).map_or(Self::ProcessWide, Backend::guarantee)
    }
}

/// A mechanism of protection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// The process's page tables: a system call for each change.
    PageTables,
    /// Protection keys: no system call while the domain has one of them.
    Keys,
    /// The page tables of threads that are processes, as in the isolated engine of nvthreads.
    Processes,
}

impl Backend {
    /// The one that gives `guarantee` here. The error, `ENOTSUP`, says what is missing.
    pub fn of(guarantee: Guarantee) -> Result<Self> {
        let missing = match guarantee {
            Guarantee::ProcessWide => return Ok(Self::PageTables),
            _ if host::running().is_some() => return Ok(Self::Processes),
            _ if !Self::hardware_has_keys() => "this CPU or kernel has no protection keys",
            _ if !interpose::is_in_effect() => {
                "new threads would inherit protection keys: link with libnvthreads.so instead of \
                 loading it later, or in Rust add `domains::interpose!()` to the program"
            }
            _ if !keys::start() => "other code holds too many of the protection keys",
            _ => return Ok(Self::Keys),
        };
        Err(Error::new(
            libc::ENOTSUP,
            format!("threads cannot have rights of their own: {missing}"),
        ))
    }

    /// What it promises.
    pub fn guarantee(self) -> Guarantee {
        if self == Self::PageTables { Guarantee::ProcessWide } else { Guarantee::PerThread }
    }

    /// Whether the CPU has protection keys and the kernel has turned them on.
    pub fn hardware_has_keys() -> bool {
        keys::register::exists()
    }
}
