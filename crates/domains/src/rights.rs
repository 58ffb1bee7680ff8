//! What a thread may do.

/// What a thread may do in a domain. Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rights {
    /// Nothing.
    None,
    /// Load.
    Read,
    /// Load and store.
    Write,
}

impl Rights {
    pub(crate) fn protection(self) -> i32 {
        [libc::PROT_NONE, libc::PROT_READ, libc::PROT_READ | libc::PROT_WRITE][self as usize]
    }
}
