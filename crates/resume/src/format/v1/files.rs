//! The records of the journal, and the manifest.

use serde::Deserialize;

use super::Path;

/// Seconds and nanoseconds.
pub type Time = (i64, i64);
/// A length and a checksum.
pub type Sample = (u64, u64);

#[derive(Deserialize)]
pub enum Record {
    Created(Path),
    Removed(Path, Remains),
    Renamed { from: Path, to: Path },
    Exchanged(Path, Path, u64),
    Length { path: Path, sample: Sample, modified: Time },
    Bytes { path: Path, offset: u64, data: serde_bytes::ByteBuf },
    Mode(Path, u32),
}

#[derive(Deserialize)]
pub enum Remains {
    Stashed(Path),
    Directory { mode: u32 },
    Link { target: Path },
    Fifo { mode: u32 },
}

#[derive(Deserialize)]
pub struct Manifest(pub Vec<(Path, Entry)>);

#[derive(Deserialize)]
pub enum Entry {
    Input { size: u64, modified: Time, changed: Time, checksum: Option<u64> },
    Output { sample: Sample, modified: Time, usage: Usage },
}

#[derive(Deserialize)]
pub enum Usage {
    Closed,
    Open,
    Mapped,
    MappedWhole,
}
