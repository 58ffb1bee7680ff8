//! The pools that this process has attached. A forked child starts with none.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{
    Arc, Mutex, MutexGuard, Once, OnceLock, PoisonError, RwLock, RwLockReadGuard, Weak,
};

use super::attachment::Attachment;
use super::home::OpenFiles;
use super::memory::{Pin, Protector, Table};
use super::raw::Handles;

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

#[derive(Default)]
pub(super) struct Process {
    /// Held while a pool is being attached.
    pub attaching: Mutex<()>,
    pools: RwLock<Pools>,
    pub files: Mutex<OpenFiles>,
    pub handles: Mutex<Handles>,
    pub protector: OnceLock<Option<Protector>>,
    pub marker: Mutex<Weak<Pin>>,
}

#[derive(Default)]
struct Pools {
    by_id: BTreeMap<u32, Weak<Attachment>>,
    by_address: BTreeMap<usize, u32>,
}

/// A panic leaves nothing that these locks guard half changed.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn after_fork_in_child() {
    // The parent's state is abandoned, since other threads may have held its locks.
    CURRENT.store(ptr::null_mut(), Ordering::Release);
    Table::withdraw_all();
}

impl Process {
    pub fn current() -> &'static Self {
        static FORK_HANDLER: Once = Once::new();
        if CURRENT.load(Ordering::Acquire).is_null() {
            FORK_HANDLER.call_once(|| {
                // SAFETY: the handler only stores to atomics.
                unsafe { libc::pthread_atfork(None, None, Some(after_fork_in_child)) };
            });
            let new = Box::into_raw(Box::default());
            let none = ptr::null_mut();
            if CURRENT.compare_exchange(none, new, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: another thread was first, so nobody has seen this box.
                drop(unsafe { Box::from_raw(new) });
            }
        }
        // SAFETY: it points to a leaked box, and is null again only in a child's first moment.
        unsafe { &*CURRENT.load(Ordering::Acquire) }
    }

    /// False in a forked child, for its parent's state.
    pub fn is_current(&self) -> bool {
        ptr::eq(self, CURRENT.load(Ordering::Acquire))
    }

    /// The attached pool with `id`. If it is being detached, waits until it is gone.
    pub fn find(&self, id: u32) -> Option<Arc<Attachment>> {
        loop {
            let attachment = self.pools().by_id.get(&id)?.upgrade();
            match attachment {
                Some(attachment) => return Some(attachment),
                None => std::thread::sleep(std::time::Duration::from_micros(100)),
            }
        }
    }

    /// The attached pool that starts last at or before `address`.
    pub fn before(&self, address: usize) -> Option<Arc<Attachment>> {
        let pools = self.pools();
        pools.by_id.get(pools.by_address.range(..=address).next_back()?.1)?.upgrade()
    }

    pub fn insert(&self, attachment: &Arc<Attachment>) {
        let (id, view) = (attachment.label.id, &attachment.view);
        let mut pools = self.pools.write().unwrap_or_else(PoisonError::into_inner);
        pools.by_id.insert(id, Arc::downgrade(attachment));
        pools.by_address.insert(view.address(), id);
        Table::publish(id, view.address(), view.size());
    }

    pub fn remove(&self, id: u32, address: usize) {
        let mut pools = self.pools.write().unwrap_or_else(PoisonError::into_inner);
        pools.by_id.remove(&id);
        pools.by_address.remove(&address);
    }

    fn pools(&self) -> RwLockReadGuard<'_, Pools> {
        self.pools.read().unwrap_or_else(PoisonError::into_inner)
    }
}
