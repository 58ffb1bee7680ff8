//! Messages on stderr, written without allocating.

#![allow(unsafe_code)]

use std::fmt::{Arguments, Write};

use super::sys::{self, input};

/// The exit status of a program that the engine stopped or could not start.
pub const FAILURE: usize = 125;

/// Keeps a message of ordinary length in one write, so that those of two threads do not mix.
struct Line {
    bytes: [u8; 1024],
    length: usize,
}

impl Line {
    fn flush(&mut self) {
        let length = std::mem::take(&mut self.length);
        // SAFETY: the kernel reads within `bytes`.
        let _ = unsafe { sys::call(libc::SYS_write, [2, input(&self.bytes), length]) };
    }
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        for byte in text.bytes() {
            if self.length == self.bytes.len() {
                self.flush();
            }
            self.bytes[self.length] = byte;
            self.length += 1;
        }
        Ok(())
    }
}

#[cold]
#[inline(never)]
pub fn say(message: Arguments<'_>) {
    let mut line = Line { bytes: [0; _], length: 0 };
    let _ = writeln!(line, "nvthreads: {message}");
    line.flush();
}

/// Stops the program as a crash would: what was finished is kept, and the rest is not.
#[cold]
pub fn stop(message: Arguments<'_>) -> ! {
    explain_end(message);
    sys::exit(FAILURE)
}

/// Says why the run is about to end.
#[cold]
pub fn explain_end(message: Arguments<'_>) {
    if !super::last_words::keep(message) {
        say(message);
    }
}
