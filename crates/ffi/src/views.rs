//! `smv.h`, and the start of `main`. Ids and privileges are C's `int`, for which -1 is a failure.

use std::arch::naked_asm;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use nvthreads::posix::{smv, start_main};

use crate::error::or;
use crate::export::export;

type Value = *mut c_void;

const FAILED: u32 = u32::MAX;

export! {
    fn smv_main_init(allow_global: bool) -> c_int = or(smv::main_init(allow_global), -1);
    fn smv_create() -> u32 = or(smv::create_view(), FAILED);
    fn smv_kill(view: u32) -> c_int = or(smv::kill_view(view), -1);
    fn smv_private_stacks(view: u32) -> c_int = or(smv::private_stacks(view), -1);
    fn smv_private_heaps(view: u32) -> c_int = or(smv::private_heaps(view), -1);
    fn smvthread_create(view: u32, thread: *mut libc::pthread_t, start: Value, argument: Value) -> c_int =
        or(smv::thread_create(view, thread, start, argument), -1);

    fn memdom_create() -> u32 = or(smv::create_domain(), FAILED);
    fn memdom_kill(domain: u32) -> c_int = or(smv::kill_domain(domain), -1);
    fn memdom_alloc(domain: u32, size: usize) -> Value = or(smv::allocate(domain, size), null_mut());
    fn memdom_free(block: Value) -> c_int = or(smv::deallocate(block), -1);
    fn memdom_of(address: Value) -> u32 = or(smv::domain_of(address), FAILED);
    fn memdom_set_default(domain: u32) -> c_int = or(smv::set_default(domain), -1);
    fn memdom_priv_grant(domain: u32, view: u32, bits: u32) -> u32 = or(smv::change_privileges(domain, view, bits, 0), FAILED);
    fn memdom_priv_revoke(domain: u32, view: u32, bits: u32) -> u32 = or(smv::change_privileges(domain, view, 0, bits), FAILED);
    fn memdom_priv_get(domain: u32, view: u32) -> u32 = or(smv::privileges(domain, view), FAILED);
}

/// Goes on at the next page down, with its seventh argument. It never returns, and ends a backtrace.
#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn __libc_start_main() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_undefined rip",
        "mov rax, [rsp + 8]",
        "and rsp, -{page}",
        "push rax",
        "push rax",
        "call {start_main}",
        "ud2",
        ".cfi_endproc",
        page = const pmo::PAGE,
        start_main = sym start_main,
    )
}
