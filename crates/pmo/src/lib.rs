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
//! let phone = pool.read(|view| view.get(book)?.phones.get(view, "Ada")?.unwrap().get(view))?;
//! assert_eq!(phone, "555 0100");
//! # Ok::<(), pmo::Error>(())
//! ```
//!
//! What these pages show is stable. The hidden modules are the layers beneath, which the engines of
//! nvthreads share with pools, and may change:
//!
//! | Module | Its job |
//! |---|---|
//! | `storage` | the one way to the disk, and a simulator of power cuts |
//! | `directory` | a store's identity and lock |
//! | `diff`, `checksum` | what changed in a page; whether bytes are intact |
//! | `store` | pages that change by atomic commits: log, image, recovery, encryption |
//! | `heap` | the allocator |
//! | [`pool`] | pools, ObjectIDs and transactions; [`Spaces`] |

#[doc(hidden)]
pub mod checksum;
#[doc(hidden)]
pub mod diff;
#[doc(hidden)]
pub mod directory;
mod error;
#[doc(hidden)]
pub mod fuzz;
#[doc(hidden)]
pub mod heap;
#[doc(hidden)]
pub mod markers;
pub mod pool;
mod random;
mod ranges;
#[doc(hidden)]
pub mod storage;
#[doc(hidden)]
pub mod store;

pub use domains;
pub use error::{Error, Result};
pub use pmo_derive::Persistent;
#[doc(hidden)]
pub use pool::typed::derive;
pub use pool::typed::{
    MapKey, Oid, Owned, PBox, PMap, PString, PVec, Persistent, Reader, Transaction, transaction,
};
pub use pool::{Home, Pool, SpaceId, Spaces};
#[doc(inline)]
pub use store::{Key, Progress, State};

/// The unit of tracking, diffing and checksumming, in bytes.
#[doc(hidden)]
pub const PAGE: usize = 4096;
