//! GCC's OpenMP runtime. libgomp synchronizes with bare futexes in memory of its own, which work as
//! they are. These wrappers add the releases and acquires that persistent memory needs.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::real::{find, real};
use super::{Patience, Stage, stage};
use crate::isolated::state::current;
use crate::isolated::sync::mutex::{self, Type};
use crate::isolated::sync::{barrier, foreign};
use crate::os::stop;
use crate::{engine, shared};

/// No entry point takes more, and all take integers and pointers. Those that take fewer ignore the rest.
pub type Arguments = [usize; 11];

/// One of libgomp's functions.
pub struct Entry {
    name: &'static str,
    address: AtomicUsize,
}

impl Entry {
    /// `name` ends in a zero byte.
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicUsize::new(0) }
    }

    unsafe fn call(&self, [a, b, c, d, e, f, g, h, i, j, k]: Arguments) -> usize {
        if self.address.load(Relaxed) == 0 {
            self.address.store(find(self.name), Relaxed);
        }
        type W = usize;
        type Function = unsafe extern "C-unwind" fn(W, W, W, W, W, W, W, W, W, W, W) -> W;
        let function = std::mem::transmute::<usize, Function>(self.address.load(Relaxed));
        function(a, b, c, d, e, f, g, h, i, j, k)
    }
}

/// All of OpenMP's implicit synchronization passes through the trail at this address.
fn everyone() -> usize {
    (&raw const BODIES).addr()
}

type Body = unsafe extern "C-unwind" fn(*mut c_void);

#[repr(C)]
struct Team {
    /// `GOMP_parallel_reductions` looks at the first word of the data.
    first_word: usize,
    body: Body,
    data: *mut c_void,
}

thread_local! {
    static TEAM: Cell<usize> = const { Cell::new(0) };
}

/// Starts a team: the first two arguments are the body and its data.
pub unsafe fn parallel(entry: &Entry, mut arguments: Arguments) -> usize {
    unsafe extern "C-unwind" fn member(team: *mut c_void) {
        let outer = TEAM.replace(team.addr());
        let team = &*team.cast::<Team>();
        between(|| (team.body)(team.data));
        TEAM.set(outer);
    }
    let data: *mut c_void = std::ptr::with_exposed_provenance_mut(arguments[1]);
    let first_word =
        if entry.name.contains("reductions") { data.cast::<usize>().read() } else { 0 };
    let team = Team { first_word, body: std::mem::transmute::<usize, Body>(arguments[0]), data };
    arguments[..2]
        .copy_from_slice(&[member as *const () as usize, (&raw const team).expose_provenance()]);
    exchange(entry, arguments)
}

fn between(work: impl FnOnce()) {
    foreign::acquire(everyone());
    work();
    foreign::release(everyone());
}

/// Anything at which the thread may hand work over, or wait for other threads' work.
pub unsafe fn exchange(entry: &Entry, arguments: Arguments) -> usize {
    foreign::release(everyone());
    let result = entry.call(arguments);
    shared::note_commit_point();
    foreign::acquire(everyone());
    foreign::settle();
    result
}

/// A barrier. libgomp's comes first, since threads run tasks while they wait in it.
pub unsafe fn barrier(entry: &Entry, arguments: Arguments) -> usize {
    let Some(local) = current().filter(|_| TEAM.get() != 0) else {
        return exchange(entry, arguments);
    };
    local.show();
    let result = entry.call(arguments);
    barrier::wait(TEAM.get(), real!(omp_get_num_threads() -> c_int) as u32);
    foreign::acquire(everyone());
    result
}

/// The start of a critical, atomic or ordered block, whose name is `lock`.
pub unsafe fn enter(entry: &Entry, lock: usize, arguments: Arguments) -> usize {
    shared::current().inspect(|thread| thread.enter());
    let result = entry.call(arguments);
    foreign::locked(lock);
    result
}

pub unsafe fn leave(entry: &Entry, lock: usize, arguments: Arguments) -> usize {
    foreign::unlocking(lock);
    let result = entry.call(arguments);
    engine::unlocked();
    result
}

/// libgomp copies a task's data and passes nothing else, so each task body gets a stub of its own.
const STUBS: usize = 4096;
const STUB_SIZE: usize = 16;
static BODIES: [AtomicUsize; STUBS] = [const { AtomicUsize::new(0) }; _];

#[unsafe(naked)]
extern "C" fn stubs() {
    std::arch::naked_asm!(
        ".set nvthreads_stub, 0",
        ".rept {count}",
        "mov esi, offset nvthreads_stub",
        ".byte 0xe9",
        ".long {run} - . - 4",
        ".skip {size} - 10, 0xcc",
        ".set nvthreads_stub, nvthreads_stub + 1",
        ".endr",
        count = const STUBS,
        size = const STUB_SIZE,
        run = sym run_task,
    )
}

unsafe extern "C-unwind" fn run_task(data: *mut c_void, stub: u32) {
    between(|| std::mem::transmute::<usize, Body>(BODIES[stub as usize].load(Relaxed))(data));
}

/// Makes tasks: the first argument is the body.
pub unsafe fn task(entry: &Entry, mut arguments: Arguments) -> usize {
    if current().is_some() {
        let body = arguments[0];
        let is_its = |place: &AtomicUsize| {
            place
                .compare_exchange(0, body, Relaxed, Relaxed)
                .err()
                .is_none_or(|other| other == body)
        };
        let stub =
            (0..STUBS).map(|step| (body / 16 + step) % STUBS).find(|&stub| is_its(&BODIES[stub]));
        let stub = stub.unwrap_or_else(|| {
            stop(format_args!("the program has more than {STUBS} OpenMP task constructs"))
        });
        arguments[0] = stubs as *const () as usize + stub * STUB_SIZE;
    }
    exchange(entry, arguments)
}

/// Takes an `omp_lock_t`, which may be in persistent memory, by its token. Returns whether it did.
pub unsafe fn set_lock(entry: &Entry, patience: Patience, arguments: Arguments) -> usize {
    if stage() == Stage::Off {
        return entry.call(arguments);
    }
    let kind = Type { recursive: entry.name.contains("nest"), ..Type::default() };
    match engine::locking(|| patience.apply(|wait| mutex::lock(arguments[0], kind, &wait))) {
        0 => mutex::depth(arguments[0]),
        _ => 0,
    }
}

pub unsafe fn unset_lock(entry: &Entry, arguments: Arguments) -> usize {
    let kind = Type { recursive: entry.name.contains("nest"), ..Type::default() };
    if stage() == Stage::Off || mutex::unlock(arguments[0], kind).is_none() {
        return entry.call(arguments);
    }
    engine::unlocked();
    0
}
