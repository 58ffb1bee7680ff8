//! The handle by which Rust holds a pool.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::attachment::Attachment;
use crate::Result;

/// An attached pool, which threads may share. Dropping the last handle on a pool detaches it.
pub struct Pool {
    pub(super) attachment: Arc<Attachment>,
    /// The pools that ObjectIDs led to from here.
    pub(super) followed: Mutex<BTreeMap<u32, Arc<Attachment>>>,
}

impl Pool {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.attachment.name
    }

    /// The upper half of its ObjectIDs.
    pub fn id(&self) -> u32 {
        self.attachment.id()
    }

    /// Like dropping it, but reports a failure to close its files. Every commit stays either way.
    pub fn detach(self) -> Result<()> {
        Arc::into_inner(self.attachment).map_or(Ok(()), |mut pool| pool.close())
    }
}

impl std::fmt::Debug for Pool {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Pool").field(&self.attachment.directory).finish()
    }
}
