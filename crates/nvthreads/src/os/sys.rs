//! The only instructions from which a system call reaches the kernel without passing the gate.
//!
//! They set no `errno`, allocate nothing and take no lock, so signal handlers may use them.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

std::arch::global_asm!(
    ".pushsection .text.nvthreads_open,\"ax\",@progbits",
    ".globl nvthreads_open_syscall, nvthreads_open_stack, nvthreads_open_exit",
    ".globl nvthreads_open_resume, nvthreads_open_restore, nvthreads_open_end",
    ".hidden nvthreads_open_syscall, nvthreads_open_stack, nvthreads_open_exit",
    ".hidden nvthreads_open_resume, nvthreads_open_restore, nvthreads_open_end",
    "nvthreads_open_syscall:",
    ".cfi_startproc",
    "mov rax, rdi",
    "mov rdi, [rsi]",
    "mov rdx, [rsi + 16]",
    "mov r10, [rsi + 24]",
    "mov r8, [rsi + 32]",
    "mov r9, [rsi + 40]",
    "mov rsi, [rsi + 8]",
    "syscall",
    "ret",
    ".cfi_endproc",
    "nvthreads_open_stack:",
    "push rbp",
    "mov rbp, rsp",
    "mov rsp, rdx",
    "call rsi",
    "leave",
    "ret",
    "nvthreads_open_exit:",
    "mov dword ptr [rdi], 0",
    "mov esi, {wake}",
    "mov edx, 0x7fffffff",
    "mov eax, {futex}",
    "syscall",
    "xor edi, edi",
    "mov eax, {exit}",
    "syscall",
    "nvthreads_open_resume:",
    "mov rsp, rdi",
    // Unwinders know a signal frame by exactly these bytes: `mov rax, 15` and `syscall`.
    "nvthreads_open_restore:",
    ".byte 0x48, 0xc7, 0xc0, 0x0f, 0x00, 0x00, 0x00, 0x0f, 0x05",
    "ud2",
    "nvthreads_open_end:",
    ".popsection",
    wake = const libc::FUTEX_WAKE,
    futex = const libc::SYS_futex,
    exit = const libc::SYS_exit,
);

// A signal handler that cancels the thread unwinds out of a system call.
unsafe extern "C-unwind" {
    fn nvthreads_open_syscall(number: i64, arguments: &[usize; 6]) -> isize;
}

unsafe extern "C" {
    fn nvthreads_open_stack(data: *mut c_void, run: extern "C" fn(*mut c_void), top: usize);
    fn nvthreads_open_exit(word: &AtomicU32) -> !;
    fn nvthreads_open_resume(context: usize) -> !;
    fn nvthreads_open_restore();
    fn nvthreads_open_end();
}

/// A failure of a system call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub i32);

/// The result of a system call.
pub type Outcome<T = usize> = Result<T, Errno>;

impl From<Errno> for io::Error {
    fn from(errno: Errno) -> Self {
        Self::from_raw_os_error(errno.0)
    }
}

/// Makes a system call. Missing arguments are zero.
///
/// # Safety
///
/// As for the call itself.
#[inline]
pub unsafe fn call<const N: usize>(number: i64, given: [usize; N]) -> Outcome {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
    // SAFETY: the caller vouches for the call.
    match unsafe { nvthreads_open_syscall(number, &arguments) } {
        failure @ -4095..0 => Err(Errno(-failure as i32)),
        result => Ok(result as usize),
    }
}

/// An address, as an argument of a system call that reads there.
pub fn input<T: ?Sized>(value: &T) -> usize {
    std::ptr::from_ref(value).cast::<u8>().expose_provenance()
}

/// An address, as an argument of a system call that writes there.
pub fn output<T: ?Sized>(value: &mut T) -> usize {
    std::ptr::from_mut(value).cast::<u8>().expose_provenance()
}

/// Sends every other system call of this process to its SIGSYS handler.
pub fn close_gate() -> Outcome {
    const SET_SYSCALL_USER_DISPATCH: usize = 59;
    let open =
        nvthreads_open_syscall as *const () as usize..nvthreads_open_end as *const () as usize;
    // SAFETY: without a selector, the kernel is given no memory.
    unsafe { call(libc::SYS_prctl, [SET_SYSCALL_USER_DISPATCH, 1, open.start, open.len()]) }
}

/// Where the engine's signal handlers return to.
pub fn restorer() -> usize {
    nvthreads_open_restore as *const () as usize
}

/// Continues from a signal frame's context, abandoning the caller's frames.
///
/// # Safety
///
/// `context` must be the address of such a context, which it must be sound to continue from.
pub unsafe fn resume(context: usize) -> ! {
    // SAFETY: the caller vouches for the context.
    unsafe { nvthreads_open_resume(context) }
}

/// Runs `work` on another stack.
///
/// # Safety
///
/// `stack` must be writable, aligned, large enough and not otherwise in use.
pub unsafe fn on_stack<R, F: FnOnce() -> R>(stack: Range<usize>, work: F) -> R {
    extern "C" fn run<R, F: FnOnce() -> R>(data: *mut c_void) {
        // SAFETY: `on_stack` passes its own pair, which it leaves alone until this returns.
        let (work, result) = unsafe { &mut *data.cast::<(Option<F>, Option<R>)>() };
        *result = work.take().map(|work| work());
    }
    let mut pair = (Some(work), None);
    // SAFETY: the caller vouches for the stack.
    unsafe { nvthreads_open_stack((&raw mut pair).cast(), run::<R, F>, stack.end) };
    pair.1.expect("the work ran")
}

/// Zeroes `word`, wakes its waiters and ends the process, without touching the stack again.
pub fn exit_and_wake(word: &AtomicU32) -> ! {
    // SAFETY: this only stores to an atomic.
    unsafe { nvthreads_open_exit(word) }
}

/// Ends this process at once.
pub fn exit(status: usize) -> ! {
    loop {
        // SAFETY: the call takes no memory.
        let _ = unsafe { call(libc::SYS_exit_group, [status]) };
    }
}

/// The kernel's id of this process.
pub fn pid() -> i32 {
    // SAFETY: the call takes no memory.
    unsafe { call(libc::SYS_getpid, []) }.map_or(0, |pid| pid as i32)
}

pub fn kill(pid: i32, signal: i32) -> Outcome {
    // SAFETY: the call takes no memory.
    unsafe { call(libc::SYS_kill, [pid as usize, signal as usize]) }
}

pub fn yield_now() {
    // SAFETY: the call takes no memory.
    let _ = unsafe { call(libc::SYS_sched_yield, []) };
}

/// Makes this process die with its parent, which must be `parent`.
pub fn die_with(parent: i32) {
    // SAFETY: neither call takes memory.
    let now = unsafe {
        let _ = call(libc::SYS_prctl, [libc::PR_SET_PDEATHSIG as usize, libc::SIGKILL as usize]);
        call(libc::SYS_getppid, [])
    };
    if now != Ok(parent as usize) {
        let _ = kill(pid(), libc::SIGKILL);
    }
}

/// The address of the thread's control block, which is its `pthread_t`.
#[inline]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the x86-64 ABI keeps the thread pointer at `fs:0`.
    unsafe { std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, pure)) };
    pointer
}

/// The clock of a process's processor time.
pub const fn clock_of(pid: i32) -> libc::clockid_t {
    !pid << 3 | 2
}

/// The reading of a clock, or zero if there is no such clock.
pub fn now(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call fills `time`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// How long the calling thread has run. libc would make this call through the gate.
pub fn processor_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    let arguments = [libc::CLOCK_THREAD_CPUTIME_ID as usize, output(&mut time)];
    // SAFETY: the call fills `time`.
    let _ = unsafe { call(libc::SYS_clock_gettime, arguments) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub fn timespec(time: Duration) -> libc::timespec {
    let tv_sec = time.as_secs().try_into().unwrap_or(i64::MAX);
    libc::timespec { tv_sec, tv_nsec: time.subsec_nanos().into() }
}

/// `None` for nanoseconds out of range. A time before the epoch counts as the epoch.
pub fn duration(time: libc::timespec) -> Option<Duration> {
    let nanos = u32::try_from(time.tv_nsec).ok().filter(|&nanos| nanos < 1_000_000_000)?;
    let seconds = u64::try_from(time.tv_sec);
    Some(seconds.map_or(Duration::ZERO, |seconds| Duration::new(seconds, nanos)))
}
