//! The pools that this process has attached. A forked child starts with none.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use super::attachment::Attachment;
use super::fork::PerProcess;
use super::memory::{Pin, Table};
use super::references::Neighbour;

#[derive(Default)]
pub(super) struct Process {
    /// Held while a pool is being attached.
    pub attaching: std::sync::Mutex<()>,
    pools: RwLock<Pools>,
    /// The pools that C holds, each with the number of its attaches; 0 if it was only followed.
    pub handles: Mutex<HashMap<u32, (Arc<Attachment>, usize)>>,
    pub marker: Mutex<Weak<Pin>>,
}

#[derive(Default)]
struct Pools {
    by_id: BTreeMap<u32, Weak<Attachment>>,
    by_address: BTreeMap<usize, u32>,
}

impl Process {
    pub fn current() -> &'static Self {
        static CURRENT: PerProcess<Process> = PerProcess::new();
        CURRENT.get()
    }

    /// False in a forked child, for its parent's state.
    pub fn is_current(&self) -> bool {
        std::ptr::eq(self, Self::current())
    }

    pub fn neighbour(id: u32) -> Option<Arc<dyn Neighbour>> {
        Some(Self::current().find(id)?)
    }

    /// The attached pool with `id`. If it is being detached, waits until it is gone.
    pub fn find(&self, id: u32) -> Option<Arc<Attachment>> {
        loop {
            let attachment = self.pools.read().by_id.get(&id)?.upgrade();
            match attachment {
                Some(attachment) => return Some(attachment),
                None => std::thread::sleep(std::time::Duration::from_micros(100)),
            }
        }
    }

    /// The attached pool that starts last at or before `address`.
    pub fn before(&self, address: usize) -> Option<Arc<Attachment>> {
        let pools = self.pools.read();
        pools.by_id.get(pools.by_address.range(..=address).next_back()?.1)?.upgrade()
    }

    pub fn insert(&self, attachment: &Arc<Attachment>) {
        let (id, mapping) = (attachment.label.id, &attachment.mapping);
        let mut pools = self.pools.write();
        pools.by_id.insert(id, Arc::downgrade(attachment));
        pools.by_address.insert(mapping.address(), id);
        attachment.listed.store(true, std::sync::atomic::Ordering::Relaxed);
        Table::publish(id, mapping.address(), mapping.size());
    }

    pub fn remove(&self, id: u32, address: usize) {
        let mut pools = self.pools.write();
        pools.by_id.remove(&id);
        pools.by_address.remove(&address);
    }
}
