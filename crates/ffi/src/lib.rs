//! The C interface: `libnvthreads.so`. Every export only forwards.

#![allow(unsafe_code)]

mod allocator;
mod error;
mod export;
mod malloc;
mod named;
mod openmp;
mod pools;
mod pthread;
mod spaces;
mod upkeep;
mod views;

pmo::domains::interpose!(@all_but_pthread_create);
