//! Keeps a copy of a job elsewhere, and continues from that. `docs/mirror.md` has the format.
//!
//! | Module | Its job |
//! |---|---|
//! | [`directory`] | Its objects as the files of a directory |
//! | [`mark`] | The record that names one whole commit, and fences writers |
//! | [`pack`], [`index`] | The objects with the data, and which of them has each block |
//! | [`upload`] | Send one commit |
//! | [`sender`] | The thread that does so beside the job |
//! | [`fetch`], [`placing`] | Bring the store and the files back |

pub mod directory;
pub mod fetch;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod index;
mod mark;
mod pack;
mod placing;
pub mod sender;
mod upload;
