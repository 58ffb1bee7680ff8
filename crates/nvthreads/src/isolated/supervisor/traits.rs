//! What `exec` keeps of the thread that calls it. The supervisor takes that on in the thread's place.

#![allow(unsafe_code)]

use libc::*;

use crate::os::{input, output, say, sys};

/// The kinds of resource limit.
const LIMITS: usize = 16;
const IO_PRIORITY_OF_PROCESS: usize = 1;
const ASK_PERSONALITY: usize = 0xffff_ffff;

#[derive(Clone, Copy)]
pub struct Traits {
    /// The first version of `struct sched_attr`: the policy, niceness and priority.
    scheduling: [u64; 6],
    processors: [u64; 128],
    io_priority: usize,
    personality: usize,
    no_new_privileges: usize,
    limits: [[u64; 2]; LIMITS],
}

impl Traits {
    pub fn of_caller() -> Self {
        let (mut scheduling, mut processors, mut limits) = ([0; _], [0; _], [[0; 2]; _]);
        // SAFETY: the kernel writes no more than the sizes that it is given, or one limit.
        unsafe {
            let size = size_of_val(&scheduling);
            let _ = sys::call(SYS_sched_getattr, [0, output(&mut scheduling), size]);
            let size = size_of_val(&processors);
            let _ = sys::call(SYS_sched_getaffinity, [0, size, output(&mut processors)]);
            for (kind, limit) in limits.iter_mut().enumerate() {
                let _ = sys::call(SYS_getrlimit, [kind, output(limit)]);
            }
            let ask = |number, what| sys::call(number, [what]).unwrap_or(0);
            Self {
                scheduling,
                processors,
                io_priority: ask(SYS_ioprio_get, IO_PRIORITY_OF_PROCESS),
                personality: ask(SYS_personality, ASK_PERSONALITY),
                no_new_privileges: ask(SYS_prctl, PR_GET_NO_NEW_PRIVS as usize),
                limits,
            }
        }
    }

    /// Gives the caller those that it does not have, and says which it cannot have.
    pub fn assume(&self) {
        let own = Self::of_caller();
        let set = |what: &str, differs: bool, number, arguments: [usize; 3]| {
            // SAFETY: the kernel only reads fields of `self`.
            if differs && unsafe { sys::call(number, arguments) }.is_err() {
                say(format_args!("the program that is executed cannot keep the {what}"));
            }
        };
        let differs = self.scheduling != own.scheduling;
        set("priority", differs, SYS_sched_setattr, [0, input(&self.scheduling), 0]);
        let arguments = [0, size_of_val(&self.processors), input(&self.processors)];
        set("affinity", self.processors != own.processors, SYS_sched_setaffinity, arguments);
        let arguments = [IO_PRIORITY_OF_PROCESS, 0, self.io_priority];
        set("I/O priority", self.io_priority != own.io_priority, SYS_ioprio_set, arguments);
        let differs = self.personality != own.personality;
        set("personality", differs, SYS_personality, [self.personality, 0, 0]);
        let differs = self.no_new_privileges != own.no_new_privileges;
        set("ban on new privileges", differs, SYS_prctl, [PR_SET_NO_NEW_PRIVS as usize, 1, 0]);
        for (kind, limit) in self.limits.iter().enumerate() {
            let differs = *limit != own.limits[kind];
            set("resource limits", differs, SYS_setrlimit, [kind, input(limit), 0]);
        }
    }
}
