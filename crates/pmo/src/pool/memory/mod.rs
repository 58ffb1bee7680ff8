//! A pool in memory: its mapping, and which of its pages were written.

mod load;
mod pin;
mod table;
mod view;
mod written;

pub(super) use load::load;
pub(super) use pin::Pin;
pub use table::Slot;
pub(super) use table::Table;
pub(super) use view::View;
pub(super) use written::{Protector, private_pages};
