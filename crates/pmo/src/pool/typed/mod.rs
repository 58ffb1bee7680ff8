//! The safe Rust interface to pools.
//!
//! No reference into a pool is ever handed out. A value is decoded from a copy of its bytes, after
//! its object was found to be live and of the right layout, so whatever a pool holds, the worst
//! outcome is an error.

mod map;
mod oid;
mod persistent;
mod reader;
mod string;
mod transaction;
mod vec;

pub use map::{MapKey, PMap};
pub use oid::{Oid, Owned, PBox};
pub use persistent::{Persistent, derive};
pub use reader::Reader;
pub use string::PString;
pub use transaction::{Transaction, transaction};
pub use vec::PVec;
