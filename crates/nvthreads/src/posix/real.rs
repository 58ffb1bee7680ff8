//! The definitions that this library's own have displaced.

use std::ffi::{CStr, CString, c_void};
use std::sync::OnceLock;

use crate::os::{objects, stop};

/// The next definition of a function, looked up on first use.
macro_rules! real {
    ($name:ident($($argument:expr),*) -> $result:ty) => {{
        static ADDRESS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        let mut address = ADDRESS.load(std::sync::atomic::Ordering::Relaxed);
        if address == 0 {
            address = $crate::posix::real::find(concat!(stringify!($name), "\0"));
            ADDRESS.store(address, std::sync::atomic::Ordering::Relaxed);
        }
        let function: unsafe extern "C-unwind" fn($($crate::posix::real::any!($argument)),*) -> $result =
            std::mem::transmute_copy(&address);
        function($($argument),*)
    }};
}

macro_rules! any {
    ($argument:expr) => {
        _
    };
}

pub(super) use {any, real};

/// The definitions whose symbols have been made to lead to this library.
pub(super) static DISPLACED: OnceLock<Vec<(CString, usize)>> = OnceLock::new();

/// `name` ends in a zero byte.
#[cold]
pub(super) fn find(name: &str) -> usize {
    let symbol = CStr::from_bytes_with_nul(name.as_bytes()).unwrap_or_default();
    if let Some(known) = DISPLACED.get().into_iter().flatten().find(|it| *it.0 == *symbol) {
        return known.1;
    }
    let next = next(symbol);
    let found = Some(next).filter(|next| !next.is_null()).or_else(|| elsewhere(symbol));
    found.map_or_else(
        || stop(format_args!("no library defines {symbol:?}")),
        |found| found.expose_provenance(),
    )
}

/// The next definition in the global scope, or null.
pub(super) fn next(symbol: &CStr) -> *mut c_void {
    let name = symbol.to_str().unwrap_or_default();
    // SAFETY: these only look the symbol up.
    unsafe {
        // Without a version, older loaders return the condition variables of LinuxThreads.
        let versioned = name.starts_with("pthread_cond_") && !name.contains("clock");
        match versioned {
            true => libc::dlvsym(libc::RTLD_NEXT, symbol.as_ptr(), c"GLIBC_2.3.2".as_ptr()),
            false => libc::dlsym(libc::RTLD_NEXT, symbol.as_ptr()),
        }
    }
}

/// A plugin's runtime is outside the global scope, and the linker drops one that seems unused.
fn elsewhere(symbol: &CStr) -> Option<*mut c_void> {
    let loaded = objects::loaded().into_iter().map(|object| (object.path, libc::RTLD_NOLOAD));
    let runtime =
        if symbol.to_bytes().starts_with(b"__cxa") { c"libstdc++.so.6" } else { c"libgomp.so.1" };
    let own = objects::own().code;
    let found = loaded.chain([(runtime.into(), 0)]).find_map(|(path, flags)| {
        // SAFETY: this opens what is loaded already, or a compiler's runtime.
        let found = unsafe {
            let handle = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | flags);
            (!handle.is_null()).then(|| libc::dlsym(handle, symbol.as_ptr()))?
        };
        (!found.is_null() && !own.contains(&found.addr())).then_some(found)
    });
    super::malloc::exempt_runtimes();
    found
}
