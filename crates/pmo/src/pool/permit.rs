//! Opening a guarded pool to a thread.

use domains::{Domain, Guard, Rights};

use super::Pool;
use super::attachment::Attachment;
use crate::Result;
use crate::storage::Access;

pub(super) fn rights_for(access: Access) -> Rights {
    if access == Access::Write { Rights::Write } else { Rights::Read }
}

impl Attachment {
    /// The pool's domain, if the attach allows `rights` on it.
    pub(super) fn domain_for(&self, rights: Rights) -> Result<&Domain> {
        match self.mapping.domain() {
            None => Err(self.refuse(libc::EINVAL, "it is not attached as a guarded pool")),
            Some(_) if rights == Rights::Write && self.writer.get().is_none() => {
                Err(self.refuse(libc::EACCES, "it is attached for reading only"))
            }
            Some(domain) => Ok(domain),
        }
    }

    /// Refuses a thread to which the pool is closed.
    #[inline]
    pub(super) fn permitted(&self, access: Access) -> Result<()> {
        if self.mapping.domain().is_none_or(|domain| domain.rights() >= rights_for(access)) {
            return Ok(());
        }
        let purpose = if access == Access::Write { "writing" } else { "reading" };
        let why = format!("it is guarded, and this thread has not opened it for {purpose}");
        Err(self.refuse(libc::EACCES, why))
    }
}

impl Pool {
    /// Opens a [guarded](super::Options::guarded) pool to the calling thread while the guard lives.
    ///
    /// A read or transaction opens its own pools by itself. This lets one follow ObjectIDs into
    /// this pool from another, and saves a run of them the cost of opening it each time.
    pub fn permit(&self, rights: Rights) -> Result<Guard<'_>> {
        Ok(self.attachment.domain_for(rights)?.open(rights)?)
    }
}
