//! Finding out what refers to what, in one pool and across a home.
//!
//! A *reference* is a field that a type declares as an ObjectID, or any other eight bytes of a
//! live object, at any alignment, whose upper half is the id of a pool. Both keep their target
//! alive, but only the first can be patched, so the second pins it.

mod graph;
mod outside;

pub(super) use graph::{Graph, Ids, Reference};
pub use outside::Unread;
pub(super) use outside::{Find, Neighbour, Outside};
