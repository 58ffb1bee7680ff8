//! Rust ignores SIGPIPE before `main`, and resets it for every program that it starts. A program
//! under `run` must find it as the caller of `run` left it.

#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

static INHERITED: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = remember;

extern "C" fn remember() {
    // SAFETY: ignoring a signal installs no handler, and is what Rust is about to do anyway.
    INHERITED.store(unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) }, Ordering::Relaxed);
}

/// Gives this process the setting that it started with, so that `export | head` ends quietly.
pub fn restore() {
    // SAFETY: a setting that survived exec is SIG_DFL or SIG_IGN, never a handler.
    unsafe { libc::signal(libc::SIGPIPE, INHERITED.load(Ordering::Relaxed)) };
}

/// Makes `command` start with the setting that this process started with.
pub fn hand_on(command: &mut Command) {
    let before_exec = || {
        restore();
        Ok(())
    };
    // SAFETY: the closure makes one async-signal-safe call.
    unsafe { command.pre_exec(before_exec) };
}
