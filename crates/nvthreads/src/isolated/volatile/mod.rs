//! Volatile memory, which all threads share although they are processes.
//!
//! Every private writable mapping is really a shared mapping of one memory file, at the offset that
//! is its address. All of the arena is mapped so from the start, which makes an anonymous `mmap` a
//! matter of bookkeeping. Any other change to the address space is ordered in every thread.

mod advice;
mod calls;
mod first_write;
mod remap;
mod share;

pub use advice::{DROPPING, drop_unforked_files, follow_in_child};
pub use calls::{Space, is_shared_with_others};
pub use first_write::{before_write, resolve};
pub use share::{copy_for_child, copy_range, share, survey};
