//! Domains, rights and guards.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::AtomicU8;
use std::{fmt, io};

use crate::pages::{self, Mapping, PAGE};
use crate::registry::{self, Title};
use crate::thread::{self, Request};
use crate::{Backend, Error, Guarantee, Result, Rights, host, keys, life, signal, violation};

/// Memory that is closed to each thread until that thread opens it, and is left out of core dumps.
///
/// A new thread has no rights, and a thread's rights end with it. Signal handlers have the rights
/// of their thread, but must not change rights while the thread may be doing so itself.
pub struct Domain {
    index: usize,
    range: Range<usize>,
    backend: Backend,
    _memory: Option<Mapping>,
}

/// Keeps a domain open to the thread that made the guard.
#[must_use = "dropping the guard closes the domain again"]
pub struct Guard<'a> {
    domain: &'a Domain,
    rights: Rights,
    thread: PhantomData<*const ()>,
}

impl Domain {
    /// A domain of at least `len` zero bytes. Violation reports call it `name`.
    ///
    /// `ENOTSUP` if `guarantee` cannot be given; [`Guarantee::best`] always can.
    pub fn new(name: &str, len: usize, guarantee: Guarantee) -> Result<Self> {
        let memory = Mapping::zeros(len).map_err(Error::io("map a domain"))?;
        // SAFETY: the mapping is new, and is dropped after the domain.
        let mut domain = unsafe { Self::over(name, memory.0.clone(), guarantee) }?;
        domain._memory = Some(memory);
        Ok(domain)
    }

    /// Makes a domain of whole pages that are already mapped. Dropping it leaves them closed.
    ///
    /// # Safety
    ///
    /// The pages must stay mapped, and in no other domain, until it is dropped. Nothing else may map
    /// over them or change their protection, and no reference but [`Domain::bytes`] may point there.
    pub unsafe fn over(name: &str, range: Range<usize>, guarantee: Guarantee) -> Result<Self> {
        if range.is_empty() || !(range.start | range.end).is_multiple_of(PAGE) {
            return Err(Error::new(libc::EINVAL, format!("{range:#x?} is not whole pages")));
        }
        let backend = Backend::of(guarantee)?;
        life::watch().ok_or(Error::new(libc::EAGAIN, "no key for thread-specific data is left"))?;
        signal::take_over(backend == Backend::Keys);
        let index = pages::keep_out_of_core_dumps(&range)
            .and_then(|()| pages::protect(&range, Rights::None))
            .and_then(|()| registry::lock().insert(name, &range, backend))
            .map_err(Error::io("protect a domain"))?;
        Ok(Self { index, range, backend, _memory: None })
    }

    /// Its memory. An access without the right to it is a violation.
    pub fn bytes(&self) -> &[AtomicU8] {
        let start = std::ptr::with_exposed_provenance(self.range.start);
        // SAFETY: the pages are mapped while `self` lives, and any byte is a valid atomic.
        unsafe { std::slice::from_raw_parts(start, self.range.len()) }
    }

    /// Says that only the first `len` bytes are in use, until the next such call. The rest may then
    /// stay closed to everyone, which makes opening a large and mostly empty domain cheaper.
    pub fn use_only(&self, len: usize) -> Result<()> {
        if self.backend != Backend::PageTables {
            return Ok(());
        }
        let end = self.range.start + len.min(self.range.len()).next_multiple_of(PAGE);
        registry::lock().use_until(self.index, end).map_err(Error::io("resize a domain"))
    }

    /// What protects it, and so which guarantee it has.
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// What the calling thread can do now. In a process-wide domain, that is what any thread may.
    pub fn rights(&self) -> Rights {
        match self.backend {
            Backend::PageTables => registry::slot(self.index).openers.rights(),
            _ => thread::known().map_or(Rights::None, |thread| thread.request(self.index).rights()),
        }
    }

    /// Gives the calling thread `rights` until it sets others. Its guards add to them.
    #[inline]
    pub fn set(&self, rights: Rights) -> Result<()> {
        self.change(|request| request.standing = rights).map_err(|cause| self.failure(&cause))
    }

    /// Gives the calling thread at least `rights` while the guard lives. Guards may end in any order.
    ///
    /// # Panics
    ///
    /// If the thread has 32,767 such guards on this domain already.
    #[inline]
    pub fn open(&self, rights: Rights) -> Result<Guard<'_>> {
        self.count_guards(rights, |count| {
            assert!(count < Request::MOST_GUARDS, "too many guards on one domain");
            count + 1
        })
        .map_err(|cause| self.failure(&cause))?;
        Ok(Guard { domain: self, rights, thread: PhantomData })
    }

    #[inline]
    fn count_guards(&self, rights: Rights, count: impl FnOnce(u16) -> u16) -> io::Result<()> {
        let Some(kind) = (rights as usize).checked_sub(1) else { return Ok(()) };
        self.change(|request| request.guards[kind] = count(request.guards[kind]))
    }

    #[inline]
    fn change(&self, edit: impl FnOnce(&mut Request)) -> io::Result<()> {
        let thread = life::current();
        let old = thread.request(self.index);
        let mut new = old;
        edit(&mut new);
        thread.set_request(self.index, new);
        self.enforce(old.rights(), new.rights())
            .inspect_err(|_| thread.set_request(self.index, old))
    }

    fn enforce(&self, old: Rights, new: Rights) -> io::Result<()> {
        match self.backend {
            // Lessening rights needs no key, and so cannot fail.
            Backend::Keys if new < old || new == Rights::None => {
                keys::refresh();
                Ok(())
            }
            Backend::Keys => keys::open(self.index),
            Backend::PageTables if old == new => Ok(()),
            Backend::PageTables => registry::lock().change(self.index, old, new),
            Backend::Processes => match host::running() {
                Some(_) if old == new => Ok(()),
                Some(host) => (host.protect_here)(&self.range, new.protection()),
                // A forked child has ordinary threads, and got the domain closed.
                None if new < old || new == Rights::None => Ok(()),
                None => Err(io::Error::from_raw_os_error(libc::ENOTSUP)),
            },
        }
    }

    #[cold]
    fn failure(&self, cause: &io::Error) -> Error {
        let message = format!("cannot change the rights on domain {}: {cause}", Title(self.index));
        Error::new(cause.raw_os_error().unwrap_or(libc::EIO), message)
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        let mut registry = registry::lock();
        let closed = match self.backend {
            Backend::Keys => keys::release(self.index),
            _ => pages::protect(&self.range, Rights::None),
        };
        closed.unwrap_or_else(|cause| violation::stuck_open(self.index, &cause));
        registry.remove(self.index);
    }
}

impl fmt::Debug for Domain {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "domain {}", Title(self.index))
    }
}

impl Drop for Guard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.domain
            .count_guards(self.rights, |count| count.saturating_sub(1))
            .unwrap_or_else(|cause| violation::stuck_open(self.domain.index, &cause));
    }
}
