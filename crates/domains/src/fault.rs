//! What a page fault was. All of it may run in a signal handler.

use std::fmt;

/// The kind of a memory access.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// A load.
    Read,
    /// A store.
    Write,
    /// An instruction fetch.
    Execute,
}

/// An access that the CPU refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fault {
    /// The byte that was accessed.
    pub address: usize,
    /// How.
    pub access: Access,
}

/// The verb.
impl fmt::Display for Access {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Execute => "execute",
        })
    }
}

impl Fault {
    /// The page fault that a SIGSEGV handler was called for, if it was one.
    pub fn of(context: &libc::mcontext_t) -> Option<Self> {
        const PAGE_FAULT: i64 = 14;
        const WRITE: i64 = 1 << 1;
        const FETCH: i64 = 1 << 4;
        let register = |index: i32| context.gregs[index as usize];
        let access = match register(libc::REG_ERR) {
            code if code & FETCH != 0 => Access::Execute,
            code if code & WRITE != 0 => Access::Write,
            _ => Access::Read,
        };
        let address = register(libc::REG_CR2) as usize;
        (register(libc::REG_TRAPNO) == PAGE_FAULT).then_some(Self { address, access })
    }
}
