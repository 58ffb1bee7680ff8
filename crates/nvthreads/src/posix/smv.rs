//! The functions of `smv.h`.

use std::ffi::{c_int, c_void};
use std::ptr::{null, with_exposed_provenance_mut};
use std::sync::{Once, OnceLock};

use libc::{pthread_attr_t, pthread_t};

use super::launch::{ensure_started, is_traced, too_late};
use super::named::Failure;
use super::{Stage, globals, locate, malloc, stage, thread};
use crate::heap::ALIGN;
use crate::isolated::smv::{self, Intent, NO_VIEW, Refusal, Setup, heap};
use crate::isolated::state::{Local, current, is_first_and_only};
use crate::options::Privacy;
use crate::os::{say, stop};
use crate::settings::settings;

/// The argument of `smv_main_init`.
static ALLOW_GLOBAL: OnceLock<bool> = OnceLock::new();
/// Whether the program's `malloc` is this library's.
static INTERPOSED: OnceLock<bool> = OnceLock::new();

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.errno(), refusal.to_string())
    }
}

/// Runs `work` for the calling thread, once there are views.
fn call<T>(work: impl FnOnce(&'static Local) -> Result<T, Refusal>) -> Result<T, Failure> {
    match current().filter(|_| smv::is_on()) {
        Some(local) => Ok(work(local)?),
        None if stage() == Stage::Detached => Err(Failure::new(
            libc::EPERM,
            "a forked child has only copies of the domains that it may read, and no views",
        )),
        None => Err(Refusal::NotInitialized.into()),
    }
}

fn status(work: impl FnOnce(&'static Local) -> Result<(), Refusal>) -> Result<c_int, Failure> {
    call(work).map(|()| 0)
}

fn turn_on(local: &Local, list_stacks: bool, list_heaps: bool) {
    INTERPOSED.get_or_init(malloc::is_interposed);
    let (first_stack, locate) = (globals::first_stack(), locate::locator());
    smv::turn_on(local, Setup { first_stack, list_stacks, list_heaps, locate });
}

fn check_allocator() -> Result<(), Failure> {
    let cause = "the program brings its own allocator, or loaded this library late, so its malloc \
                 cannot allocate in a domain";
    (INTERPOSED.get() != Some(&false))
        .then_some(())
        .ok_or_else(|| Failure::new(libc::ENOTSUP, cause))
}

/// Domains stay out of stores, which a program under `--persist heap` may not have meant.
fn warn_of_heap_mode(whose: &str) {
    if settings().heap {
        say(format_args!("what {whose} from malloc is in a domain from now on, and is not stored"));
    }
}

/// Carries out `--private-stacks` and `--private-heaps`, as the engine starts.
pub(super) fn make_private(stacks: Option<Privacy>, heaps: Option<Privacy>) {
    let Some(local) = current().filter(|_| stacks.or(heaps).is_some()) else { return };
    turn_on(local, stacks == Some(Privacy::Report), heaps == Some(Privacy::Report));
    let stacks = stacks.map_or(Ok(0), |_| private_stacks(NO_VIEW));
    if let Err(failure) = stacks.and_then(|_| heaps.map_or(Ok(0), |_| private_heaps(NO_VIEW))) {
        stop(format_args!("{}", failure.message));
    }
}

pub fn main_init(allow_global: bool) -> Result<c_int, Failure> {
    const CALL: &str = "smv_main_init";
    extern "C" fn begin_exit() {
        current().inspect(|local| local.smv().exiting.set(true));
    }
    if is_traced() {
        return Err(Failure::new(
            libc::ENOTSUP,
            "--persist process has ordinary threads and stores all memory, so it can have no views: \
             use --persist named",
        ));
    }
    ensure_started(None, CALL)?;
    let local = current().ok_or_else(Failure::in_child)?;
    if let Some(&before) = ALLOW_GLOBAL.get() {
        smv::check_master(local)?;
        let differs = "smv_main_init was called before, with the other value of allow_global";
        return (before == allow_global).then_some(0).ok_or(Failure::new(libc::EBUSY, differs));
    } else if !is_first_and_only(local) {
        return Err(too_late(CALL));
    }
    turn_on(local, false, false);
    if !allow_global {
        check_allocator()?;
        smv::close_globals(local, globals::of_program())?;
        warn_of_heap_mode("the first thread gets");
        // SAFETY: the handler only sets a flag.
        unsafe { libc::atexit(begin_exit) };
    }
    ALLOW_GLOBAL.get_or_init(|| allow_global);
    Ok(0)
}

pub fn create_domain() -> Result<u32, Failure> {
    call(smv::create_domain)
}

pub fn kill_domain(domain: u32) -> Result<c_int, Failure> {
    status(|local| smv::kill_domain(local, domain))
}

pub fn create_view() -> Result<u32, Failure> {
    call(smv::create_view)
}

pub fn kill_view(view: u32) -> Result<c_int, Failure> {
    status(|local| smv::kill_view(local, view))
}

pub fn change_privileges(domain: u32, view: u32, grant: u32, revoke: u32) -> Result<u32, Failure> {
    call(|local| smv::change_privileges(local, domain, view, grant, revoke))
}

pub fn privileges(domain: u32, view: u32) -> Result<u32, Failure> {
    call(|_| smv::privileges_of(domain, view))
}

pub fn domain_of(address: *const c_void) -> Result<u32, Failure> {
    let outside = || Failure::new(libc::ENOENT, format!("{address:p} is in no domain"));
    call(|_| Ok(smv::domain_of(address.addr())))?.ok_or_else(outside)
}

pub fn set_default(domain: u32) -> Result<c_int, Failure> {
    check_allocator().and_then(|()| status(|local| smv::set_default(local, domain)))
}

pub fn private_stacks(view: u32) -> Result<c_int, Failure> {
    if view == NO_VIEW && !globals::is_start_interposed() {
        let cause = "the program loaded this library late, so main's stack cannot be private";
        return Err(Failure::new(libc::ENOTSUP, cause));
    }
    status(|local| smv::make_stacks_private(local, view))
}

pub fn private_heaps(view: u32) -> Result<c_int, Failure> {
    check_allocator()?;
    status(|local| smv::make_heaps_private(local, view))
        .inspect(|_| warn_of_heap_mode("the view's threads get"))
}

pub fn allocate(domain: u32, size: usize) -> Result<*mut c_void, Failure> {
    call(|local| heap::allocate(local, domain, size, ALIGN))
        .map(|(at, _)| with_exposed_provenance_mut(at))
}

pub fn deallocate(block: *mut c_void) -> Result<c_int, Failure> {
    status(|local| match block.addr() {
        0 => Ok(()),
        address if smv::holds(address) => heap::free(local, address),
        address => Err(Refusal::NotABlock(address)),
    })
}

pub unsafe fn thread_create(
    view: u32,
    thread: *mut pthread_t,
    start: *const c_void,
    argument: *mut c_void,
) -> Result<c_int, Failure> {
    let local = call(|local| smv::check_view(local, view).map(|()| local))?;
    if thread.is_null() || start.is_null() {
        return Err(Failure::new(libc::EINVAL, "the thread's place or its function is NULL"));
    }
    local.smv().intent.set(Intent { view: Some(view), ..Intent::default() });
    let errno = thread::create(thread, null(), start, argument);
    local.smv().intent.take();
    let cause = || format!("cannot start a thread: {}", std::io::Error::from_raw_os_error(errno));
    (errno == 0).then_some(0).ok_or_else(|| Failure::new(errno, cause()))
}

/// Notes what stack the thread that is about to be started will have.
pub(super) unsafe fn note_stack(attributes: *const pthread_attr_t) {
    static WARNED: Once = Once::new();
    if stage() == Stage::Detached && smv::is_on() {
        let warning = "a forked child has no views, so its threads share all that it can reach";
        WARNED.call_once(|| say(format_args!("{warning}")));
    }
    let Some(local) = current().filter(|_| smv::is_on()) else { return };
    let stack = attributes.as_ref().map_or((0, 0), |given| super::thread::stack_of(given));
    local.smv().intent.set(Intent { stack, ..local.smv().intent.get() });
}
