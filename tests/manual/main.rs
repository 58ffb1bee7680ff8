//! The README and docs/, held to the product: every example runs, and every link leads somewhere.
//!
//! A block names its *frame* after its language, as in "```c visits". The frame supplies what the
//! example takes for granted, and checks what it did.
//!
//! | Block | How it is tested |
//! |---|---|
//! | with a frame `frames/NAME.c` or `.cc` | That includes it as `"example"`, is linked with the library, and must exit 0. |
//! | with a frame `frames/NAME.sh` | That finds it in the file `example`, and must exit 0. |
//! | `c`, `cpp` or `sh`, with no frame | It is a whole program or script, and must exit 0. |
//! | `rust` | It must stand, line for line, in `rust.rs`, which runs it. |
//! | `sh slow` | It builds or tests for minutes, so only its syntax and paths are checked. |
//! | `text`, `ini`, `toml`, or no language | It is no example. |

mod examples;
#[path = "../harness/mod.rs"]
mod harness;
mod page;
mod references;
#[rustfmt::skip]
mod rust;

const TOP: &str = env!("CARGO_MANIFEST_DIR");
