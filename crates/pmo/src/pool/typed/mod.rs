//! The safe Rust interface to pools.
//!
//! Only strings, which never change, are lent. Any other value is decoded from a copy of its bytes, after
//! its object was found to be live and of the right layout, so whatever a pool holds, the worst
//! outcome is an error.
//!
//! | Module | Its job |
//! |---|---|
//! | `persistent`, `oid` | stored values, and handles |
//! | `reader`, `transaction`, `root` | reading and changing objects |
//! | `string`, `vec`, `deque`, `map` | collections |
//! | `ordered`, `key`, `tree`, `node`, `range` | the ordered map |
//! | `form`, `migrate` | types that change |

mod deque;
mod form;
mod key;
mod map;
mod migrate;
mod node;
mod oid;
mod ordered;
mod persistent;
mod range;
mod reader;
mod root;
mod string;
mod transaction;
mod tree;
mod vec;

pub use deque::PDeque;
pub use key::{KeyPrefix, OrderedKey};
pub use map::{MapKey, PMap};
pub use migrate::Migrate;
pub use oid::{Oid, Owned, PBox};
pub use ordered::{Entries, KeyRange, POrderedMap};
pub use persistent::{Persistent, derive};
pub use reader::Reader;
pub use string::{PBytes, PString};
pub use transaction::{Transaction, transaction};
pub use vec::PVec;
