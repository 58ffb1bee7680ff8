//! The back end with protection keys: the protocol of `sharing`, on the real machine.
//!
//! Keys are taken from the kernel as they are needed. The register's bits for all other keys are
//! never changed. Signal handlers run all of this, so nothing allocates.
#![allow(unsafe_code)]

mod doorbell;
pub mod register;

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub use doorbell::DOORBELL;

use self::register::Frame;
use crate::context::{Context, bit, set_mask};
use crate::fault::{Access, Fault};
use crate::pages::checked;
use crate::sharing::{AtomicU32 as Admission, Caller, Holder, Keys, Locked};
use crate::thread::{self, Thread};
use crate::{Backend, Rights, registry};

/// One instruction can need two domains at once.
const FEWEST: usize = 2;

static KEYS: OnceLock<Keys> = OnceLock::new();
/// The register's bits for our keys.
static OURS: AtomicU32 = AtomicU32::new(0);

/// The calling thread, and in a signal handler that is about to return, its frame.
struct Machine<'a> {
    thread: Option<&'static Thread>,
    holder: &'a Holder,
    frame: Option<Frame>,
}

/// Calls `work` if the back end has started.
#[inline]
fn with<R>(frame: Option<Frame>, work: impl FnOnce(&'static Keys, &Machine<'_>) -> R) -> Option<R> {
    let (keys, thread, idle) = (KEYS.get()?, thread::known(), Holder::default());
    Some(work(keys, &Machine { thread, holder: thread.map_or(&idle, |it| &it.holder), frame }))
}

fn allocate() -> Option<usize> {
    const DISABLE_ACCESS: usize = 1;
    // SAFETY: the call takes no memory.
    checked(unsafe { libc::syscall(libc::SYS_pkey_alloc, 0, DISABLE_ACCESS) })
        .ok()
        .map(|key| key as _)
}

fn adopt(key: usize) {
    OURS.fetch_or(0b11 << (2 * key), Relaxed);
}

/// Takes the first keys unless that was done, and says whether there are enough.
pub fn start() -> bool {
    let _one_at_a_time = registry::lock();
    if are_in_use() {
        return true;
    }
    let first = [(); FEWEST].map(|()| allocate());
    if first.contains(&None) {
        for key in first.into_iter().flatten() {
            // SAFETY: no page has the key.
            unsafe { libc::syscall(libc::SYS_pkey_free, key) };
        }
        return false;
    }
    let keys = Keys::default();
    for key in first.into_iter().flatten() {
        adopt(key);
        keys.add(key);
    }
    KEYS.set(keys).is_ok()
}

#[inline]
pub fn are_in_use() -> bool {
    KEYS.get().is_some()
}

/// Makes the calling thread's register match its rights, on the domains whose keys it holds.
#[inline]
pub fn refresh() {
    with(None, |keys, machine| keys.settle(machine));
}

/// The same for a signal handler's return. All signals must be blocked until then.
pub fn refresh_frame(frame: Frame) {
    with(Some(frame), |keys, machine| keys.settle(machine));
}

/// Lets the calling thread use its rights on `domain`, in system calls too.
#[inline]
pub fn open(domain: usize) -> io::Result<()> {
    let opened = with(None, |keys, machine| {
        if keys.join(machine, domain) {
            return Ok(());
        }
        let mask = set_mask(!0);
        let admitted = keys.lock(machine).admit(machine, domain);
        // The key may have come from another domain that this thread has open, and will fault on.
        set_mask(mask & !bit(libc::SIGSEGV));
        admitted
    });
    opened.unwrap_or(Ok(()))
}

/// Makes the pages of a domain that is ending inaccessible.
pub fn release(domain: usize) -> io::Result<()> {
    let paused = pause();
    let released = with(None, |keys, machine| {
        let released = paused.locked.iter().try_for_each(|locked| locked.release(machine, domain));
        keys.settle(machine);
        released
    });
    released.unwrap_or(Ok(()))
}

/// For the handler of SIGSEGV: if the thread has the right to the access, makes it possible.
pub fn resolve(domain: usize, fault: Fault, code: i32, context: &mut Context) -> bool {
    const DENIED_BY_KEY: i32 = 4;
    let needed = match fault.access {
        _ if registry::slot(domain).backend() != Backend::Keys => return false,
        Access::Read => Rights::Read,
        Access::Write => Rights::Write,
        Access::Execute => return false,
    };
    let resolved = with(Some(Frame::of(context)), |keys, machine| {
        if machine.rights(domain) < needed {
            return false;
        } else if code == DENIED_BY_KEY && keys.join(machine, domain) {
            return true;
        }
        let locked = keys.lock(machine);
        // Another thread may just have brought the key. If instead someone has unmapped the pages,
        // this fails, where joining would fault for ever.
        let key = machine.admission(domain).load(Relaxed) as usize;
        (key == 0 || machine.protect(domain, Some(key)).is_ok())
            && locked.admit(machine, domain).is_ok()
    });
    resolved == Some(true)
}

/// While this lives, no key moves, and its thread takes no signal.
pub struct Paused {
    locked: Option<Locked<'static>>,
    mask: Option<u64>,
}

pub fn pause() -> Paused {
    let mask = are_in_use().then(|| set_mask(!0));
    Paused { locked: mask.and_then(|_| with(None, |keys, machine| keys.lock(machine))), mask }
}

impl Drop for Paused {
    fn drop(&mut self) {
        self.locked = None;
        self.mask.map(set_mask);
    }
}

impl Caller for Machine<'_> {
    #[inline]
    fn holder(&self) -> &Holder {
        self.holder
    }

    fn holders(&self) -> impl Iterator<Item = &Holder> {
        thread::all().map(|thread| &thread.holder)
    }

    #[inline]
    fn rights(&self, domain: usize) -> Rights {
        self.thread.map_or(Rights::None, |thread| thread.request(domain).rights())
    }

    #[inline]
    fn admission(&self, domain: usize) -> &Admission {
        &registry::slot(domain).key
    }

    #[inline]
    fn load(&self, register: u32) {
        match self.frame {
            Some(frame) => frame.write(OURS.load(Relaxed), register),
            None => register::write(OURS.load(Relaxed), register),
        }
    }

    fn protect(&self, domain: usize, key: Option<usize>) -> io::Result<()> {
        let range = registry::slot(domain).range();
        let protection = key.map_or(Rights::None, |_| Rights::Write).protection();
        let (call, key) = (libc::SYS_pkey_mprotect, key.unwrap_or(0));
        // SAFETY: no contents change, and whoever made the domain expects accesses to fault.
        checked(unsafe { libc::syscall(call, range.start, range.len(), protection, key) }).map(drop)
    }

    fn allocate(&self) -> Option<usize> {
        allocate().inspect(|&key| adopt(key))
    }

    fn ring(&self, index: usize) -> bool {
        let thread = thread::at(index);
        let id = thread.id();
        let rung = doorbell::ring(id);
        // It ended by a bare system call, with no destructors. Its record stays taken.
        if rung.as_ref().is_err_and(|cause| cause.raw_os_error() == Some(libc::ESRCH))
            && thread.id() == id
        {
            thread.holder.forget();
        }
        rung.is_ok()
    }

    fn pause(&self, round: u32) {
        if round < 20 {
            return std::thread::yield_now();
        }
        let time = libc::timespec { tv_sec: 0, tv_nsec: 20_000 };
        // SAFETY: the kernel reads the time. Unlike libc's call, this is no point of cancellation.
        unsafe { libc::syscall(libc::SYS_nanosleep, &raw const time, 0) };
    }
}
