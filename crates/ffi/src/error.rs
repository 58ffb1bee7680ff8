//! How a C caller learns of a failure: `errno`, and a sentence from `nvthreads_errmsg`.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::fmt::Display;

use nvthreads::posix::named::Failure;
use pmo::Error;

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// Records a failure of the calling thread.
fn fail(errno: c_int, cause: impl Display) {
    let text = CString::new(cause.to_string().replace('\0', "\\0")).unwrap_or_default();
    // A thread that is already destroying its locals still gets errno.
    let _ = MESSAGE.try_with(|message| message.replace(text));
    set_errno(errno);
}

pub fn set_errno(errno: c_int) {
    // SAFETY: libc returns the address of this thread's errno.
    unsafe { *libc::__errno_location() = errno };
}

/// What the engine returned, or else `failed` after recording why.
pub fn or<T>(result: Result<T, Failure>, failed: T) -> T {
    result.map_err(|failure| fail(failure.errno, failure.message)).unwrap_or(failed)
}

/// What a call on pools returns, or else null or 0 after recording why.
pub fn value<T: Default>(call: impl FnOnce() -> pmo::Result<T>) -> T {
    call().inspect_err(|error| fail(error.errno(), error)).unwrap_or_default()
}

/// Like [`value`], and a failure is -1.
pub fn number(call: impl FnOnce() -> pmo::Result<c_int>) -> c_int {
    value(|| call().map(Some)).unwrap_or(-1)
}

/// 0 or -1.
pub fn status(call: impl FnOnce() -> pmo::Result<()>) -> c_int {
    number(|| call().map(|()| 0))
}

/// 0, or the failure's number, as pthread's calls return it.
pub fn errno(call: impl FnOnce() -> pmo::Result<()>) -> c_int {
    call()
        .inspect_err(|error| fail(error.errno(), error))
        .map_or_else(|error| error.errno(), |()| 0)
}

pub fn invalid(message: impl Into<String>) -> Error {
    Error::refused(libc::EINVAL, message)
}

/// The calling thread's last failure, valid until its next one.
#[unsafe(no_mangle)]
pub extern "C" fn nvthreads_errmsg() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
