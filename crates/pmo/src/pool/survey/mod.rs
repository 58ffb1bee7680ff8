//! Reports on pools: garbage and dangling ObjectIDs; which space is movable, pinned and free.

mod collect;
mod space;

pub use collect::{CollectOptions, Collection, Dangling, Garbage};
pub use space::BlockUse;
