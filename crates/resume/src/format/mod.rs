//! The records of released versions of the store, as types of their own that never change.
//!
//! These import no type of the engine. Beside each live type, a `From` converts the old record.

pub mod v1;
