//! Who may touch which memory.
//!
//! Several layers protect pages in order to learn of accesses to them. A process has one SIGSEGV
//! handler, so they share the dispatcher in [`fault`].

pub mod fault;
