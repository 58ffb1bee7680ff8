//! Finding out what refers to what, in one pool and across a home.
//!
//! A *reference* is a field that a type declares as an ObjectID, or any other eight bytes of a
//! live object, at any alignment, whose upper half is the id of a pool. Both keep their target
//! alive, but only the first can be patched, so the second pins it.
//!
//! | Module | Its job |
//! |---|---|
//! | `graph` | the objects and references of one pool |
//! | `outside` | the references that other pools hold |
//! | `collect` | garbage and dangling ObjectIDs |
//! | `space` | which of a pool's space is movable, pinned and free |

mod collect;
mod graph;
mod outside;
mod space;

pub use collect::{CollectOptions, Collection, Dangling, Garbage};
pub(super) use graph::Ids;
pub(super) use outside::Outside;
pub use outside::Unread;
pub use space::BlockUse;
