//! The C interface: `libnvthreads.so`. Every export only forwards.

#![allow(unsafe_code)]

mod error;
