//! Calls that end the program or change its mappings. The gate sees those of isolated threads, and
//! these functions do the same for shared ones.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::malloc::is_ours;
use super::real::real;
use super::set_errno;
use crate::os::{READ_WRITE, say, sys};
use crate::program::Program;
use crate::{heap, relaunch, shared};

/// Strings, and then null.
pub type List = *const *const c_char;

unsafe extern "C" {
    static environ: List;
}

pub unsafe fn environment() -> List {
    environ
}

/// What follows the null that ends `list`, as for `execle`.
pub unsafe fn after(list: List) -> List {
    *list.add(strings(list).count() + 1).cast()
}

unsafe fn strings(list: List) -> impl Iterator<Item = &'static CStr> {
    let pointers = (0..).map_while(move |index| (!list.is_null()).then(|| *list.add(index)));
    pointers.take_while(|text| !text.is_null()).map(|text| CStr::from_ptr(text))
}

pub fn exit_at_once(status: c_int) -> ! {
    shared::end(status & 0xff == 0);
    sys::exit(status as usize)
}

fn fail(errno: c_int) -> c_int {
    set_errno(errno);
    -1
}

/// Runs `execute` with an environment. If `find` names the file, there is no way back.
unsafe fn exec(
    find: impl FnOnce() -> std::io::Result<PathBuf>,
    given: List,
    execute: impl FnOnce(List) -> c_int,
) -> c_int {
    if !shared::is_owner() {
        return execute(given);
    }
    let path = match find() {
        Ok(path) => path,
        Err(cause) => return fail(cause.raw_os_error().unwrap_or(libc::ENOEXEC)),
    };
    let given = strings(given).map(|text| text.to_bytes().to_vec()).collect();
    let variables = shared::exec(path.as_os_str().as_bytes(), given);
    let variables: Vec<_> = variables.into_iter().flat_map(CString::new).collect();
    let pointers: Vec<_> =
        variables.iter().map(|it| it.as_ptr()).chain([std::ptr::null()]).collect();
    execute(pointers.as_ptr());
    let cause = std::io::Error::last_os_error();
    say(format_args!("the program could not execute {}: {cause}", path.display()));
    sys::exit(126)
}

unsafe fn text<'a>(path: *const c_char) -> &'a OsStr {
    OsStr::from_bytes(CStr::from_ptr(path).to_bytes())
}

pub unsafe fn execve(path: *const c_char, arguments: List, given: List) -> c_int {
    let find = || relaunch::find(libc::AT_FDCWD, text(path));
    exec(find, given, |variables| real!(execve(path, arguments, variables) -> c_int))
}

pub unsafe fn execvpe(name: *const c_char, arguments: List, given: List) -> c_int {
    let find = || Program::find(text(name)).map(|it| it.path).map_err(|failure| failure.cause);
    exec(find, given, |variables| real!(execvpe(name, arguments, variables) -> c_int))
}

pub unsafe fn fexecve(fd: c_int, arguments: List, given: List) -> c_int {
    let find = || relaunch::find(fd, OsStr::new(""));
    exec(find, given, |variables| real!(fexecve(fd, arguments, variables) -> c_int))
}

pub unsafe fn execveat(
    fd: c_int,
    path: *const c_char,
    arguments: List,
    given: List,
    flags: c_int,
) -> c_int {
    let find = || relaunch::find(fd, text(path));
    exec(find, given, |variables| real!(execveat(fd, path, arguments, variables, flags) -> c_int))
}

/// Pages that the kernel drops would not show as written.
pub unsafe fn madvise(address: *mut c_void, length: usize, advice: c_int) -> c_int {
    let drops = [libc::MADV_DONTNEED, libc::MADV_DONTNEED_LOCKED].contains(&advice);
    match advice {
        _ if !is_ours(address) || !shared::is_owner() => {}
        _ if drops && address.addr().is_multiple_of(pmo::PAGE) => {
            heap::zero(address.addr(), length.next_multiple_of(pmo::PAGE));
            return 0;
        }
        libc::MADV_FREE => return 0,
        _ => {}
    }
    libc::syscall(libc::SYS_madvise, address, length, advice) as c_int
}

/// A commit must be able to read every page, and the allocator to write it again.
pub unsafe fn mprotect(address: *mut c_void, length: usize, prot: c_int) -> c_int {
    if is_ours(address) && prot & READ_WRITE != READ_WRITE && shared::is_owner() {
        say(format_args!(
            "refused to protect the persistent memory at {address:p}; \
             a program that does so with memory from malloc needs --persist named or process"
        ));
        return fail(libc::EACCES);
    }
    libc::syscall(libc::SYS_mprotect, address, length, prot) as c_int
}

/// It would fill the terabytes that the engine reserves.
pub unsafe fn mlockall(flags: c_int) -> c_int {
    if shared::is_owner() {
        say(format_args!("refused to lock all memory, which only --persist process supports"));
        return fail(libc::ENOMEM);
    }
    libc::syscall(libc::SYS_mlockall, flags) as c_int
}
