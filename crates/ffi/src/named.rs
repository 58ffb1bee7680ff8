//! `nvthreads.h`, and the library's constructor.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;

use nvthreads::posix::{launch, named};

use crate::error::or;
use crate::export::export;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn construct() {
        launch::loaded();
    }
    construct
};

export! {
    fn nvmalloc(size: usize, name: *const c_char) -> *mut c_void = or(named::nvmalloc(size, name), null_mut());
    fn nvfind(name: *const c_char, size: *mut usize) -> *mut c_void = or(named::nvfind(name, size), null_mut());
    fn nvfree(object: *mut c_void) -> c_int = or(named::nvfree(object), -1);
    fn nvrecover(to: *mut c_void, size: usize, name: *const c_char) -> c_int = or(named::nvrecover(to, size, name), -1);
    fn nvthreads_crashed() -> bool = or(named::crashed(), false);
    fn nvcheckpoint() -> c_int = or(named::nvcheckpoint(), -1);
}
