//! How a C function is exported.

/// Exports each function under its name. Cancellation and C++ exceptions may unwind through them.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe)]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) $(-> $result)? {
            // SAFETY: the C caller keeps the contract of the function of this name.
            unsafe { $body }
        }
    )*};
}

pub(crate) use export;
