//! Which mechanism a new domain gets.

use crate::{Backend, Error, Guarantee, Result, host, interpose, keys};

impl Guarantee {
    /// The strongest that a new domain can have in this process.
    pub fn best() -> Self {
        Backend::of(Self::PerThread).map_or(Self::ProcessWide, Backend::guarantee)
    }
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

    /// Whether the CPU has protection keys and the kernel has turned them on.
    pub fn hardware_has_keys() -> bool {
        keys::register::exists()
    }
}
