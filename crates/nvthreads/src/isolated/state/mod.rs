//! What all other parts of the engine build on: the calling thread, the other threads, and the ring.

mod areas;
mod arrears;
mod control;
mod local;
mod threads;

pub use areas::{Areas, Use, world};
pub use arrears::Arrears;
pub use control::{control, ring};
pub use local::{Local, current, local, renew};
pub use threads::*;
