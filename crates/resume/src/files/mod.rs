//! Rolls the program's files back with its memory.
//!
//! Before a system call changes a file, [`calls`] has the [`journal`] record how to undo it. An
//! append needs no record, only the length at the commit, so plain writes run at full speed:
//! [`watch`] stops at them only on descriptors that may overwrite. The [`manifest`] of each commit
//! says what the files looked like, and [`rollback`] checks and restores that.

pub mod alter;
pub mod aside;
pub mod calls;
mod digests;
pub mod fingerprint;
pub mod found;
pub mod held;
mod inputs;
pub mod inventory;
pub mod journal;
pub mod kept;
pub mod made;
pub mod manifest;
mod neighbours;
pub mod patterns;
pub mod record;
pub mod rollback;
pub mod selection;
pub mod shelf;
mod stash;
pub mod survey;
pub mod temporary;
#[cfg(test)]
mod tests;
pub mod unsynced;
mod upgrade;
pub mod watch;
pub mod writing;
