//! How a C caller learns of a failure: `errno`, and a sentence from `nvthreads_errmsg`.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::fmt::Display;

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// Records a failure of the calling thread.
pub fn fail(errno: c_int, cause: impl Display) {
    let text = CString::new(cause.to_string().replace('\0', "\\0")).unwrap_or_default();
    // A thread that is already destroying its locals still gets errno.
    let _ = MESSAGE.try_with(|message| message.replace(text));
    // SAFETY: libc returns the address of this thread's errno.
    unsafe { *libc::__errno_location() = errno };
}

/// The calling thread's last failure, valid until its next one.
#[unsafe(no_mangle)]
pub extern "C" fn nvthreads_errmsg() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
