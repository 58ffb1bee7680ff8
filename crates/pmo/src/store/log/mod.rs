//! The redo log: frames of items, each frame chained to the one before.

mod frame;
mod index;
mod item;
mod page;
mod scan;
mod writer;

pub(super) use frame::{Ending, Mark};
pub(super) use index::Index;
pub(super) use item::Item;
pub(super) use page::SharedPage;
pub(super) use scan::{Scan, commits_after, scan};
pub(super) use writer::Writer;
