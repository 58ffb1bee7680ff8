//! The report of a forbidden access. It is written in a signal handler, so nothing here allocates.
#![allow(unsafe_code)]

use std::fmt::{self, Arguments, Display};
use std::io::{self, Write};

use crate::fault::Fault;
use crate::registry::{Title, text};
use crate::thread;

/// A forbidden access. It displays as one line, and allocates nothing to do so:
///
/// `violation: thread 41 "worker" in view 2 may not write domain 3 at 0x7f31c0de1000`
pub struct Violation<'a> {
    /// The access.
    pub fault: Fault,
    /// The thread's id.
    pub thread: i32,
    /// The thread's name, which ends at a zero byte if it has one.
    pub thread_name: &'a [u8],
    /// What follows the word "view", if the thread is in one.
    pub view: Option<&'a dyn Display>,
    /// What follows the word "domain".
    pub domain: &'a dyn Display,
}

impl Display for Violation<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "violation: thread {} {:?}", self.thread, text(self.thread_name))?;
        self.view.iter().try_for_each(|view| write!(out, " in view {view}"))?;
        let Fault { address, access } = self.fault;
        write!(out, " may not {access} domain {} at {address:#x}", self.domain)
    }
}

/// Reports the calling thread's access to a domain.
#[inline(never)]
pub(crate) fn report(fault: Fault, domain: usize) {
    let mut name = [0_u8; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    let (thread, domain) = (thread::kernel_id(), &Title(domain));
    say(format_args!("{}", Violation { fault, thread, thread_name: &name, view: None, domain }));
}

/// Ends the program, since a domain is open that it believes closed, and no caller can be told.
#[cold]
pub(crate) fn stuck_open(domain: usize, cause: &io::Error) -> ! {
    say(format_args!("cannot close domain {}: {}", Title(domain), cause.kind()));
    std::process::abort()
}

/// One write, so that the lines of two threads do not mix.
fn say(message: Arguments<'_>) {
    let mut line = io::Cursor::new([0; 512]);
    let _ = writeln!(line, "nvthreads: {message}");
    // SAFETY: the kernel reads what was written of the buffer.
    unsafe { libc::syscall(libc::SYS_write, 2, line.get_ref().as_ptr(), line.position()) };
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fault::Access;

    #[test]
    fn a_report_names_all_that_is_known() {
        let fault = Fault { address: 0x7000, access: Access::Execute };
        let thread_name = &"größe".as_bytes()[..5];
        let violation = Violation { fault, thread: 41, thread_name, view: Some(&2), domain: &3 };
        assert_eq!(
            violation.to_string(),
            "violation: thread 41 \"grö\" in view 2 may not execute domain 3 at 0x7000"
        );
    }
}
