//! Typed named objects.

#![allow(unsafe_code)]

use std::alloc::Layout;

use pmo::derive::layout;
use pmo::heap::MAX_NAME;

use super::stored::{ATOMICALLY, UNDER_OWN_LOCKS};
use super::{Error, Runtime, Stored, StoredSlice, engine};
use crate::heap;
use crate::isolated::mirror;
use crate::isolated::state::current;

impl Runtime {
    /// The stored object of that name, or a new one that is all zeros.
    ///
    /// It changes through the locks that it holds. Fails if it was stored as another type.
    pub fn root<T: Stored>(&self, name: &str) -> Result<&'static T, Error> {
        let address = named(name, Layout::new::<T>(), T::LAYOUT, T::CHANGES)?;
        // SAFETY: the object suits a `T`, is never freed, and is only ever lent as a shared `T`.
        Ok(unsafe { &*address.cast() })
    }

    /// Like [`Runtime::root`], for a type such as `Mutex<[f64]>` with `length` elements.
    pub fn root_slice<T: StoredSlice + ?Sized>(
        &self,
        name: &str,
        length: usize,
    ) -> Result<&'static T, Error> {
        let memory = T::memory(length)
            .ok_or_else(|| Error::Refused(format!("{length} elements are too many")))?;
        let address = named(name, memory, layout("", &[T::LAYOUT, length as u64]), T::CHANGES)?;
        // SAFETY: as for `root`.
        Ok(unsafe { &*T::at(address, length) })
    }
}

fn named(name: &str, memory: Layout, fingerprint: u64, changes: u8) -> Result<*mut u8, Error> {
    if changes & ATOMICALLY != 0 && current().is_some() {
        return Err(Error::Refused(format!(
            "the root {name:?} has atomics, which need Builder::threads(Threads::Shared)"
        )));
    }
    if name.len() > MAX_NAME {
        return Err(Error::Refused(format!(
            "a name has at most {MAX_NAME} bytes, and this has {}",
            name.len()
        )));
    }
    let align = memory.align().max(heap::ALIGN);
    let found = engine().named(name.as_bytes(), memory.size(), align, fingerprint);
    let found = found.map_err(|fault| Error::Refused(fault.to_string()))?;
    let address = heap::address_of(&found.object);
    if found.layout != fingerprint
        || found.object.size != memory.size() as u64
        || !address.is_multiple_of(memory.align())
    {
        return Err(Error::Changed(name.into()));
    }
    let address = match current().filter(|_| changes == UNDER_OWN_LOCKS) {
        Some(local) => mirror::load(local, address..address + memory.size()),
        None => address,
    };
    Ok(std::ptr::with_exposed_provenance_mut(address))
}
