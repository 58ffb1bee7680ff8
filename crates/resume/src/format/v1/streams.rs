//! What the command and the image hold of an inherited descriptor.

use serde::Deserialize;

use super::Path;
use super::files::Sample;

#[derive(Deserialize)]
pub enum Saved {
    Plain {
        is_piped_output: bool,
    },
    Ordinary(Path),
    Piped {
        len: u64,
        checksum: u64,
        has_ended: bool,
    },
    Input {
        identity: Identity,
        position: u64,
    },
    /// The contents are a space and a length.
    Output {
        name: Path,
        before: Sample,
        contents: Option<(u32, u64)>,
        position: u64,
    },
}

#[derive(Deserialize)]
pub enum Identity {
    Checksum(u64),
    Name(Path),
}
