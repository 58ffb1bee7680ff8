//! The C interface: `libnvthreads.so`. Every export only forwards.
//!
//! | Module | Its job |
//! |---|---|
//! | `named`, `pools` and `upkeep`, `spaces`, `views` | `nvthreads.h`, `pmo.h`, `petamem.h`, `smv.h` |
//! | `malloc`, `pthread`, `openmp`, `loader`, `process` | stand-ins for functions of glibc, libstdc++ and libgomp |
//! | `pmemobj`, `locks` | `libpmemobj.h`; its locks and those of `pmo.h` |
//! | `export`, `error`, `allocator` | how to export, to fail and to allocate |
//!
//! An export is declared in a header or is such a stand-in, and `tests/install` sees to that.

#![allow(unsafe_code)]

mod allocator;
mod error;
mod export;
mod loader;
mod locks;
mod malloc;
mod named;
mod openmp;
mod pmemobj;
mod pools;
mod process;
mod pthread;
mod spaces;
mod upkeep;
mod views;

pmo::domains::interpose!(@all_but_pthread_create);
