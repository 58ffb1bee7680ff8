//! Memory that survives crashes, on ordinary disks.
//!
//! Programs use *pools*: named heaps of typed objects, changed by transactions.
//!
//! ```
//! use pmo::{PMap, PString, Persistent, Pool};
//!
//! #[derive(Persistent)]
//! struct Book { edits: u64, phones: PMap<str, PString> }
//!
//! # let scratch = tempfile::tempdir().unwrap();
//! # let home = pmo::Home::at(scratch.path())?;
//! let pool = Pool::options().home(&home).open("address book")?; // or `Pool::open`, in PMO_HOME
//! let book = pool.root(|tx| Ok(Book { edits: 0, phones: PMap::new(tx)? }))?;
//! pool.transaction(|tx| {
//!     tx.update(book, |tx, book| {
//!         book.edits += 1;
//!         let phone = PString::new(tx, "555 0100")?;
//!         let old = book.phones.insert(tx, "Ada", &phone)?;
//!         tx.dispose(old)
//!     })
//! })?;
//! let phone = pool.read(|it| it.get(book)?.phones.get(it, "Ada")?.unwrap().get(it))?;
//! assert_eq!(phone, "555 0100");
//! # Ok::<(), pmo::Error>(())
//! ```
//!
//! What these pages show is stable. The hidden modules are the layers beneath, which the engines of
//! nvthreads share with pools, and may change:
//!
//! | Module | Its job |
//! |---|---|
//! | `diff` | what changed in a page |
//! | `store` | pages that change by atomic commits: log, image, recovery, encryption |
//! | `heap` | the allocator |
//! | `repair` | a heap in a store that has lost pages |
//! | [`pool`] | pools, ObjectIDs and transactions; [`Spaces`] |

#[doc(hidden)]
pub mod diff;
#[doc(hidden)]
pub mod heap;
pub mod pool;
mod random;
#[doc(hidden)]
pub mod repair;
#[doc(hidden)]
pub mod store;

/// The bodies of the fuzz targets.
#[doc(hidden)]
pub mod fuzz {
    pub use storage::fuzz::*;

    #[cfg(any(test, fuzzing))]
    pub use crate::{
        heap::fuzz::allocator,
        pool::fuzz::{packed, pool, registry},
        store::fuzz::{damage, header, log, spare},
    };
}

pub use domains;
pub use pmo_derive::Persistent;
#[doc(hidden)]
pub use pool::typed::derive;
pub use pool::typed::{
    Entries, KeyPrefix, KeyRange, MapKey, Migrate, Oid, OrderedKey, Owned, PBox, PBytes, PDeque,
    PMap, POrderedMap, PString, PVec, Persistent, Reader, Transaction, transaction,
};
pub use pool::{Home, Pool, SpaceId, Spaces};
use storage::ranges;
#[doc(hidden)]
pub use storage::{self, PAGE, checksum, directory, markers};
#[doc(inline)]
pub use storage::{Error, Result};
#[doc(inline)]
pub use store::{Key, Progress, State};
