//! What the tracer needs of the agent's source. The rest is here only to be checked by the lints.

#[cfg(clippy)]
#[allow(dead_code, reason = "`main.rs` uses it")]
mod check;
#[cfg(clippy)]
mod entry;
#[cfg(clippy)]
mod kernel;
#[allow(dead_code, reason = "only the agent reads some fields")]
pub mod layout;
