//! Running a closure under the engine in a child process, and bringing its result back.

#![allow(unsafe_code)]

use std::error::Error as StdError;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitStatus;
use std::sync::Mutex;

use rustix::process::{Pid, WaitOptions};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Error;
use crate::options::{Options, Threads};
use crate::os::last_words::LastWords;
use crate::os::{FAILURE, explain_end, sys};
use crate::settings::{Stage, settings, stage};
use crate::{engine, isolated, shared};

/// Tells `nvthreads run` that the program starts the engine itself.
#[used]
#[unsafe(link_section = ".nvthreads")]
static MARK: u8 = 1;

/// The exit status of a Rust program that panics.
const PANICKED: usize = 101;

/// What the latest panic in the run said.
static PANIC: Mutex<String> = Mutex::new(String::new());

pub(super) fn run<T: Serialize + DeserializeOwned>(
    options: Options,
    work: impl FnOnce() -> Result<T, Box<dyn StdError>>,
) -> Result<T, Error> {
    if stage() != Stage::Off {
        return Err(Error::Refused("a run cannot be started within another".into()));
    } else if pmo::Spaces::are_open() {
        return Err(Error::Refused("a run cannot be started while spaces are open".into()));
    }
    std::hint::black_box(&MARK);
    let flags = rustix::fs::MemfdFlags::CLOEXEC;
    let mut result =
        File::from(rustix::fs::memfd_create("nvthreads-result", flags).map_err(io::Error::from)?);
    let (last_words, parent) = (LastWords::new()?, sys::pid());
    let Some(child) = fork()? else {
        sys::die_with(parent);
        last_words.divert();
        if options.threads == Some(Threads::Shared) {
            shared::end_at_exit();
        }
        engine::start(options, false, None);
        finish(catch_unwind(AssertUnwindSafe(|| record_panics_of(work))), &result)
    };
    let waited =
        rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty()));
    let status = waited.map_err(io::Error::from)?.map_or(0, |(_, status)| status.as_raw());
    let status = ExitStatus::from_raw(status);
    match (status.code().map(|code| code as usize), last_words.text()) {
        (Some(0 | 1 | FAILURE), Some(text)) => return Err(Error::Stopped(text)),
        (Some(PANICKED), Some(text)) => return Err(Error::Panicked(text)),
        (Some(0 | 1), _) => {}
        _ => return Err(Error::Ended(status)),
    }
    let mut bytes = Vec::new();
    result.rewind().and_then(|()| result.read_to_end(&mut bytes))?;
    match postcard::from_bytes::<Result<T, String>>(&bytes) {
        Ok(result) => result.map_err(Error::Failed),
        Err(_) if bytes.is_empty() => Err(Error::Ended(status)),
        Err(cause) => Err(Error::Refused(format!("the run's result cannot be decoded: {cause}"))),
    }
}

/// `None` in the child. Holding the standard streams keeps another thread from taking their locks with it.
fn fork() -> io::Result<Option<Pid>> {
    let (mut out, _errors) = (io::stdout().lock(), io::stderr().lock());
    let _ = out.flush();
    // SAFETY: glibc leaves `malloc` usable in the child. A lock that another thread holds stays
    // locked there, which can block the closure but not corrupt it.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

fn record_panics_of<R>(work: impl FnOnce() -> R) -> R {
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if let Ok(mut text) = PANIC.lock() {
            *text = panic.to_string();
        }
        usual(panic);
    }));
    work()
}

fn finish<T: Serialize>(
    outcome: std::thread::Result<Result<T, Box<dyn StdError>>>,
    mut file: &File,
) -> ! {
    let Ok(result) = outcome else { end_in_panic() };
    let result = result.map_err(|error| error.to_string());
    let encoded = postcard::to_stdvec(&result).or_else(|cause| {
        postcard::to_stdvec(&Err::<T, _>(format!("the run's result cannot be encoded: {cause}")))
    });
    let _ = (file.write_all(&encoded.unwrap_or_default()), io::stdout().flush());
    // The caller's exit handlers are not this process's to run.
    match stage() {
        Stage::Shared => shared::end(result.is_ok() || !settings().explicit),
        _ => isolated::note_exit(),
    }
    // SAFETY: nothing runs after this.
    unsafe { libc::_exit(result.is_err().into()) }
}

/// Ends the run as a crash, so that what the panic left half done is not kept.
pub(super) fn end_in_panic() -> ! {
    let _ = io::stdout().flush();
    let text = PANIC.lock().map(|text| text.clone()).unwrap_or_default();
    explain_end(format_args!("{text}"));
    sys::exit(PANICKED)
}
