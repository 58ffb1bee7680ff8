//! Keeps a static build from loading the modules of the machine's glibc, which may be of any age.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};

unsafe extern "C" {
    fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
}

/// Has names of hosts and users looked up only by the services that are built in. Call it before
/// any thread starts.
pub fn use_own_services() {
    if cfg!(target_feature = "crt-static") {
        for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
            // SAFETY: both are C strings, and no look-up is under way.
            unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        }
    }
}
