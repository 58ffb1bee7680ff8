//! Threads made by glibc alone.
//!
//! Starting one of `std`'s takes a global lock. The engine may start in a forked child of a program
//! with other threads, such as a test harness, where that lock can be held for good.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io;

type Work = Box<dyn FnOnce() + Send>;

/// It is detached when dropped.
pub struct Thread(libc::pthread_t);

impl Thread {
    /// A panic in `work` aborts the process.
    pub fn spawn(work: Work) -> io::Result<Self> {
        extern "C" fn run(work: *mut c_void) -> *mut c_void {
            // SAFETY: `spawn` passes a box that it has given up.
            let work = unsafe { Box::from_raw(work.cast::<Work>()) };
            work();
            std::ptr::null_mut()
        }
        let (mut thread, work) = (0, Box::into_raw(Box::new(work)));
        // SAFETY: the box goes to the new thread, or is taken back if there is none.
        unsafe {
            match libc::pthread_create(&mut thread, std::ptr::null(), run, work.cast()) {
                0 => Ok(Self(thread)),
                errno => {
                    drop(Box::from_raw(work));
                    Err(io::Error::from_raw_os_error(errno))
                }
            }
        }
    }

    #[cfg(feature = "runtime")]
    pub fn id(&self) -> usize {
        self.0 as usize
    }

    #[cfg(feature = "runtime")]
    pub fn join(self) {
        let thread = std::mem::ManuallyDrop::new(self);
        // SAFETY: it has been neither joined nor detached.
        let result = unsafe { libc::pthread_join(thread.0, std::ptr::null_mut()) };
        // A panic could be caught, and a scope would then end before its thread.
        if result != 0 {
            super::report::stop(format_args!("a thread joins itself"));
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // SAFETY: it has been neither joined nor detached.
        unsafe { libc::pthread_detach(self.0) };
    }
}
