//! Names the code at an address, for the reports of views.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::with_exposed_provenance as pointer;
use std::sync::OnceLock;

/// glibc's `_dl_find_object`, which a signal handler may call. Versions before 2.35 have none.
type Find = unsafe extern "C" fn(usize, &mut Found) -> c_int;
static FIND: OnceLock<Option<Find>> = OnceLock::new();

#[repr(C)]
struct Found {
    _flags_and_range: [usize; 3],
    /// The start of a `link_map`: the object's base and its path.
    object: *const [usize; 2],
    _rest: [usize; 8],
}

pub(super) fn locator() -> fn(usize) -> Option<(&'static CStr, usize)> {
    // SAFETY: the symbol has this type, if it is there.
    FIND.get_or_init(|| unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"_dl_find_object".as_ptr());
        std::mem::transmute::<*mut c_void, Option<Find>>(symbol)
    });
    |address| {
        let mut found = Found { _flags_and_range: [0; _], object: std::ptr::null(), _rest: [0; _] };
        // SAFETY: glibc fills `found` and the map. The program has no path there, but in the vector.
        unsafe {
            (FIND.get().copied()??(address, &mut found) == 0).then_some(())?;
            let [base, path] = found.object.read();
            let path = Some(CStr::from_ptr(pointer(path))).filter(|path| !path.is_empty());
            let program = || CStr::from_ptr(pointer(libc::getauxval(libc::AT_EXECFN) as usize));
            Some((path.unwrap_or_else(program), base))
        }
    }
}
