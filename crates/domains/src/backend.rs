//! Which mechanism protects a domain, and what it promises.

/// To whom a domain is open once a thread has opened it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Guarantee {
    /// To that thread alone.
    PerThread,
    /// To all threads, until the last one that opened it has closed it. This is always available,
    /// and means the same on every machine.
    ProcessWide,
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
    /// What it promises.
    pub fn guarantee(self) -> Guarantee {
        if self == Self::PageTables { Guarantee::ProcessWide } else { Guarantee::PerThread }
    }
}
