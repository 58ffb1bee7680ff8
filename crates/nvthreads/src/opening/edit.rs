//! Reading and changing the committed heap, before the program runs.

use std::ops::Range;

use pmo::heap::{Pages, Read, Write};
use pmo::repair::Failure;
use pmo::store::Store;
use pmo::{PAGE, Result, diff};

/// The committed heap. Writes become diffs, and are not read back.
pub struct Edit<'a> {
    committed: &'a dyn Read<Error = Failure>,
    diffs: Vec<u8>,
}

pub fn edit<R>(
    store: &Store,
    work: impl FnOnce(&mut Edit<'_>) -> Result<R, Failure>,
) -> Result<(Vec<u8>, R), Failure> {
    let next_used = |page| store.next_used(page);
    let committed =
        Pages::new(|page, out: &mut [u8]| Ok::<_, Failure>(store.read(page, out)?), next_used);
    let mut edit = Edit { committed: &committed, diffs: Vec::new() };
    work(&mut edit).map(|result| (edit.diffs, result))
}

impl Read for Edit<'_> {
    type Error = Failure;

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), Failure> {
        self.committed.read(offset, out)
    }

    fn skip_zeros(&self, offset: u64) -> u64 {
        self.committed.skip_zeros(offset)
    }
}

impl Write for Edit<'_> {
    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Failure> {
        diff::encode_bytes(offset, bytes, &mut self.diffs);
        Ok(())
    }

    fn write_structure(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Failure> {
        self.write(offset, bytes)
    }

    fn discard(&mut self, range: Range<u64>) -> Result<(), Failure> {
        range.step_by(PAGE).try_for_each(|offset| self.write(offset, &[0; PAGE]))
    }
}
