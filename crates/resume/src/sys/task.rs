//! One traced thread.
//!
//! The requests that carry a signal do not go through nix, whose type has no real-time signals.

#![allow(unsafe_code)]

use std::io;

use libc::c_uint;
use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::checked;
use super::signals::SignalInfo;

const NT_X86_XSTATE: usize = 0x202;
const PTRACE_GET_RSEQ_CONFIGURATION: c_uint = 0x420f;

/// The kernel's `user_regs_struct`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, Serialize, Deserialize)]
#[repr(C)]
pub struct Regs {
    r15_to_rbx: [u64; 6],
    pub r11: u64,
    r10: u64,
    r9: u64,
    r8: u64,
    /// The result of a system call.
    pub rax: i64,
    pub rcx: u64,
    rdx: u64,
    rsi: u64,
    rdi: u64,
    /// The number of the system call that the thread is in, or -1.
    pub call: i64,
    pub rip: u64,
    cs: u64,
    flags: u64,
    pub rsp: u64,
    segments: [u64; 7],
}

const _: () = assert!(size_of::<Regs>() == size_of::<libc::user_regs_struct>());

impl Regs {
    /// The arguments of the system call.
    pub fn args(&self) -> [u64; 6] {
        [self.rdi, self.rsi, self.rdx, self.r10, self.r8, self.r9]
    }

    pub fn set_args(&mut self, args: [u64; 6]) {
        [self.rdi, self.rsi, self.rdx, self.r10, self.r8, self.r9] = args;
    }

    pub fn set_arg(&mut self, index: usize, value: u64) {
        let mut args = self.args();
        args[index] = value;
        self.set_args(args);
    }

    pub fn is_64_bit(&self) -> bool {
        self.cs == 0x33
    }

    /// Where `len` bytes fit on the stack without touching its red zone.
    pub fn spare_stack(&self, len: usize) -> u64 {
        (self.rsp - 128 - len as u64) & !15
    }
}

/// A thread, by its id in the tracer's namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Task(pub i32);

impl Task {
    /// Starts to trace it and all that it starts. They die with the tracer.
    pub fn seize(self) -> io::Result<()> {
        let options = Options::PTRACE_O_EXITKILL
            | Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEFORK
            | Options::PTRACE_O_TRACEVFORK
            | Options::PTRACE_O_TRACEEXEC
            | Options::PTRACE_O_TRACESECCOMP
            | Options::PTRACE_O_TRACESYSGOOD;
        Ok(ptrace::seize(self.pid(), options)?)
    }

    /// Makes it trap before it next runs an instruction of its own.
    pub fn interrupt(self) -> io::Result<()> {
        Ok(ptrace::interrupt(self.pid())?)
    }

    /// Lets it run, delivering `signal` unless that is 0.
    pub fn run(self, signal: i32) -> io::Result<()> {
        self.order(libc::PTRACE_CONT, signal)
    }

    /// Like `run`, but only up to the next entry to or exit from a system call.
    pub fn follow(self, signal: i32) -> io::Result<()> {
        self.order(libc::PTRACE_SYSCALL, signal)
    }

    /// Leaves it stopped by job control, until SIGCONT.
    pub fn listen(self) -> io::Result<()> {
        self.order(libc::PTRACE_LISTEN, 0)
    }

    pub fn regs(self) -> io::Result<Regs> {
        self.exchange(libc::PTRACE_GETREGS, 0, Regs::new_zeroed())
    }

    pub fn set_regs(self, regs: &Regs) -> io::Result<()> {
        self.exchange(libc::PTRACE_SETREGS, 0, *regs).map(drop)
    }

    /// Its vector and floating-point registers, as `xsave` lays them out on this machine.
    pub fn xsave(self) -> io::Result<Vec<u8>> {
        self.xsave_request(libc::PTRACE_GETREGSET, vec![0; 1 << 14])
    }

    pub fn set_xsave(self, area: Vec<u8>) -> io::Result<()> {
        self.xsave_request(libc::PTRACE_SETREGSET, area).map(drop)
    }

    /// Sets those of them that `fxsave` saves.
    pub fn set_fxsave(self, area: [u64; 64]) -> io::Result<()> {
        self.exchange(libc::PTRACE_SETFPREGS, 0, area).map(drop)
    }

    pub fn blocked(self) -> io::Result<u64> {
        self.exchange(libc::PTRACE_GETSIGMASK, 8, 0)
    }

    pub fn block(self, mask: u64) -> io::Result<()> {
        self.exchange(libc::PTRACE_SETSIGMASK, 8, mask).map(drop)
    }

    /// The number that comes with the event that it stopped at.
    pub fn message(self) -> io::Result<u64> {
        Ok(ptrace::getevent(self.pid())? as u64)
    }

    /// The signal that it is about to receive.
    pub fn signal(self) -> io::Result<SignalInfo> {
        self.exchange(libc::PTRACE_GETSIGINFO, 0, SignalInfo::new_zeroed())
    }

    /// Whether it is at a trap, and job control has stopped its process.
    pub fn is_in_group_stop(self) -> bool {
        self.signal().is_ok_and(|info| {
            info.code >> 8 == libc::PTRACE_EVENT_STOP && info.number != libc::SIGTRAP
        })
    }

    pub fn set_signal(self, info: SignalInfo) -> io::Result<()> {
        self.exchange(libc::PTRACE_SETSIGINFO, 0, info).map(drop)
    }

    /// The signals queued for the thread itself, or else for its whole process.
    pub fn pending(self, whole_process: bool) -> io::Result<Vec<SignalInfo>> {
        let mut queue = Vec::new();
        loop {
            let request = [queue.len() as u64, 1 << 32 | u64::from(whole_process)];
            let mut info = SignalInfo::new_zeroed();
            // SAFETY: the request is a `ptrace_peeksiginfo_args` for one signal, which `info` holds.
            let found = unsafe {
                libc::ptrace(libc::PTRACE_PEEKSIGINFO, self.0, request.as_ptr(), &raw mut info)
            };
            if checked(found)? == 0 {
                return Ok(queue);
            }
            queue.push(info);
        }
    }

    /// The address, length and signature of its restartable sequences; zeros if it has none.
    pub fn rseq(self) -> io::Result<[u64; 3]> {
        let [address, sizes, _] = self.exchange(PTRACE_GET_RSEQ_CONFIGURATION, 24, [0u64; 3])?;
        Ok([address, sizes & 0xffff_ffff, sizes >> 32])
    }

    pub(super) fn pid(self) -> Pid {
        Pid::from_raw(self.0)
    }

    fn order(self, request: c_uint, value: i32) -> io::Result<()> {
        // SAFETY: callers name requests that take a number and touch none of our memory.
        checked(unsafe { libc::ptrace(request, self.0, 0usize, value as usize) }).map(drop)
    }

    fn exchange<T: FromBytes>(self, request: c_uint, size: usize, mut value: T) -> io::Result<T> {
        // SAFETY: callers pass the type that the request reads or writes, and any bytes are a `T`.
        checked(unsafe { libc::ptrace(request, self.0, size, &raw mut value) })?;
        Ok(value)
    }

    fn xsave_request(self, request: c_uint, mut area: Vec<u8>) -> io::Result<Vec<u8>> {
        let mut span = libc::iovec { iov_base: area.as_mut_ptr().cast(), iov_len: area.len() };
        // SAFETY: the kernel stays within `span`, which is `area`.
        checked(unsafe { libc::ptrace(request, self.0, NT_X86_XSTATE, &raw mut span) })?;
        area.truncate(span.iov_len);
        Ok(area)
    }
}
