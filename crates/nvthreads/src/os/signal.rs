//! The kernel's signal structures and calls, which differ from glibc's.

#![allow(unsafe_code)]

use super::sys::{self, Errno, Outcome, input, output};

/// glibc reserves this signal for having all threads make a system call, so programs leave it alone.
pub const DOORBELL: i32 = 33;

pub const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// The signals that are never really blocked.
pub const RESERVED: u64 = bit(libc::SIGSEGV) | bit(libc::SIGSYS) | bit(DOORBELL);
pub const UNBLOCKABLE: u64 = bit(libc::SIGKILL) | bit(libc::SIGSTOP);

/// The signals that can have an action.
pub fn catchable() -> impl Iterator<Item = i32> {
    (1..=64).filter(|&signal| bit(signal) & UNBLOCKABLE == 0)
}

/// The kernel's `ucontext`, which is the start of glibc's.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Context {
    _flags: usize,
    _link: usize,
    pub stack: [usize; 3],
    pub machine: libc::mcontext_t,
    /// The kernel's mask once the handler returns.
    pub mask: u64,
}

/// The size of the kernel's signal set.
const SET: usize = 8;

/// `struct sigaction`. All zeros is the default action.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Action {
    pub handler: usize,
    pub flags: u64,
    pub restorer: usize,
    pub mask: u64,
}

impl Action {
    pub fn has(&self, flag: i32) -> bool {
        self.flags & u64::from(flag as u32) != 0
    }
}

/// `siginfo_t`, with the fields that signals from processes have.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Info {
    pub signal: i32,
    /// Unused by Linux, so the engine marks its own signals here.
    pub mark: i32,
    pub code: i32,
    _padding: i32,
    /// For a timer, its id.
    pub pid: i32,
    pub uid: u32,
    /// For SIGCHLD, the status.
    pub value: usize,
    _rest: [usize; 12],
}

const _: () = assert!(size_of::<Info>() == size_of::<libc::siginfo_t>());

impl Info {
    /// The doorbell.
    pub const DOORBELL: i32 = 0x6e76_0001;
    /// A signal for the program that is known to be meant for this thread.
    pub const ROUTED: i32 = 0x6e76_0002;

    pub fn new(signal: i32, code: i32, pid: i32) -> Self {
        // SAFETY: the call takes no memory.
        let uid = unsafe { sys::call(libc::SYS_getuid, []) }.unwrap_or_default() as u32;
        Self { signal, code, pid, uid, ..Self::default() }
    }

    pub fn of(self, signal: i32) -> Self {
        Self { signal, ..self }
    }

    /// Whether this went to a whole process group. The supervisor then has it too, and routes it.
    pub fn is_copy(&self, receiver: i32) -> bool {
        use libc::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH};
        let terminal = [SIGHUP, SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGWINCH];
        self.mark != Self::ROUTED
            && match self.code {
                // The kernel sends these two to the thread whose write failed, in its name.
                libc::SI_USER => {
                    self.pid != receiver || ![libc::SIGPIPE, libc::SIGXFSZ].contains(&self.signal)
                }
                libc::SI_KERNEL => terminal.contains(&self.signal),
                _ => false,
            }
    }

    /// Makes this pending for the calling process, whose id is `pid`, as a signal meant for it.
    pub fn queue_here(mut self, pid: i32) {
        self.mark = Self::ROUTED;
        let _ = self.queue(pid);
    }

    pub fn queue(&self, pid: i32) -> Outcome {
        let arguments = [pid as usize, pid as usize, self.signal as usize, input(self)];
        // SAFETY: the kernel only reads this.
        unsafe { sys::call(libc::SYS_rt_tgsigqueueinfo, arguments) }
    }
}

pub fn send_doorbell(pid: i32) {
    let doorbell =
        Info { signal: DOORBELL, mark: Info::DOORBELL, code: libc::SI_QUEUE, ..Info::default() };
    while doorbell.queue(pid) == Err(Errno(libc::EAGAIN)) {
        sys::yield_now();
    }
}

/// Sets the kernel's mask of this thread, and returns the old one.
pub fn set_mask(mask: u64) -> u64 {
    let mut old = 0_u64;
    let arguments = [libc::SIG_SETMASK as usize, input(&mask), output(&mut old), SET];
    // SAFETY: the kernel reads one set and writes the other.
    let _ = unsafe { sys::call(libc::SYS_rt_sigprocmask, arguments) };
    old
}

/// Runs `work` with every signal blocked, the doorbell too.
pub fn deaf<R>(work: impl FnOnce() -> R) -> R {
    let mask = set_mask(u64::MAX);
    let result = work();
    set_mask(mask);
    result
}

/// Returns the kernel's action, and sets it if one is given.
///
/// # Safety
///
/// Its handler must be fit to be called for `signal`.
pub unsafe fn set_action(signal: i32, action: Option<&Action>) -> Action {
    let mut old = Action::default();
    let arguments = [signal as usize, action.map_or(0, input), output(&mut old), SET];
    // SAFETY: the kernel reads one action and writes the other.
    let _ = unsafe { sys::call(libc::SYS_rt_sigaction, arguments) };
    old
}

/// Sets the kernel's alternate stack from base, flags and size, and returns the old one.
///
/// # Safety
///
/// The stack must be free for handlers to use.
pub unsafe fn set_stack(stack: [usize; 3]) -> [usize; 3] {
    let mut old = [0; 3];
    // SAFETY: the kernel reads one `stack_t` and writes the other.
    let _ = unsafe { sys::call(libc::SYS_sigaltstack, [input(&stack), output(&mut old)]) };
    old
}

/// Takes one of `signals`, which must be blocked.
pub fn wait_for(signals: u64) -> Outcome<Info> {
    let mut info = Info::default();
    // SAFETY: the kernel reads the set and writes the info.
    unsafe { sys::call(libc::SYS_rt_sigtimedwait, [input(&signals), output(&mut info), 0, SET]) }?;
    Ok(info)
}

/// Has `signal` take its default action on this process now.
pub fn die_of(signal: i32) {
    // SAFETY: the default action calls nothing.
    let action = unsafe { set_action(signal, Some(&Action::default())) };
    let mask = set_mask(!bit(signal));
    let _ = Info::new(signal, libc::SI_TKILL, sys::pid()).queue(sys::pid());
    // Only a stop returns, or the first process of a container.
    set_mask(mask);
    // SAFETY: this is the action that was there.
    unsafe { set_action(signal, Some(&action)) };
}
