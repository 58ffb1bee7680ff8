//! Lets a process make its common calls on files without waiting for the tracer.
//!
//! Once a process has made many, the tracer puts an *agent* into it, and leads the places that they
//! came from through that. The tracer hands out *permits*, each for a directory or a file. If a permit
//! covers a call, the agent leaves a *note* and makes the call itself. Any other call goes on to the
//! tracer as before, and may earn a permit for the next.
//!
//! The program never meets the agent. A thread is taken out of it before it handles a signal or
//! stops, and the agent is taken out of the process before each commit.
//!
//! | Module | Its job |
//! |---|---|
//! | `inside` | The agent itself, and the memory that it shares |
//! | [`desk`] | The tracer's side of that memory |
//! | [`equip`] | Put an agent into a process, and take it out |
//! | [`evict`] | Take a thread out of the agent |
//! | `site` | Lead one call through the agent |

pub mod desk;
pub mod equip;
pub mod evict;
mod inside;
mod site;

pub use self::inside::layout;

/// The machine code, which `build.rs` makes of `inside`.
const CODE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent"));

/// The addresses of the labels that `inside/entry.rs` lists.
fn labels() -> [u64; 6] {
    let offsets: [u64; 6] = zerocopy::FromBytes::read_from_prefix(CODE).expect("it is longer").0;
    offsets.map(|offset| *crate::trace::filter::EXEMPT + offset)
}
