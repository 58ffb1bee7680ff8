//! Bringing a pool's last commit into a new mapping.
//!
//! The image of a plain pool is mapped, and only what the log changes is copied over it. An
//! encrypted pool is decrypted into memory, and a small one is not worth a mapping.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::Ordering;

use super::Mapping;
use super::guarded::{HUGE_PAGE, WORTH_HUGE_PAGES};
use crate::diff::Page;
use crate::heap::BLOCK;
use crate::pool::header::Header;
use crate::pool::heap_error;
use crate::storage::{Packed, is_tmpfs};
use crate::store::{Contents, IMAGE, Progress};
use crate::{Error, PAGE, Result};

const BYTES: u64 = PAGE as u64;
/// A shorter run of the image is copied.
const WORTH_MAPPING: u64 = 1 << 20;
/// Pages are copied in pieces that stay in the cache while they are checked.
const PIECE: u64 = 256 << 10;

/// What a mapping is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::pool) enum Placement {
    Plain,
    /// It is copied, into huge pages if it has the size.
    Guarded,
    /// It has the pages of ordinary memory, and may be huge and nearly empty.
    Space,
}

/// Calls `copied` with each page that is private to the mapping and may be other than zero.
pub(in crate::pool) fn load(
    contents: &Contents,
    (directory, limit): (&Path, u64),
    (placement, verify): (Placement, Option<Progress>),
    mut copied: impl FnMut(u64, &Page),
) -> Result<Mapping> {
    let failed = |action| Error::io(directory, action);
    let end = contents.extent() * BYTES;
    if contents.next_used(limit / BYTES).is_some() || contents.image_pages() * BYTES > limit {
        return Err(Error::damaged(directory, "it has pages beyond its limit"));
    }
    let guarded = placement == Placement::Guarded;
    let mapping =
        if guarded { Mapping::aligned(limit, HUGE_PAGE) } else { Mapping::reserve(limit) };
    let mut mapping =
        mapping.map_err(failed("reserve its addresses (a lower limit needs fewer)"))?;
    if guarded {
        mapping.advise_huge_pages(end >= WORTH_HUGE_PAGES);
    } else if end < 4 * HUGE_PAGE && placement == Placement::Plain {
        mapping.advise_huge_pages(false);
    }
    // A pager that copies would take the holes of a mapped image too.
    let copies = guarded || (placement == Placement::Space && (super::Pager::current().copies)());
    let mut mapped = Vec::new();
    if contents.is_encrypted() {
        mapping.keep_out_of_core_dumps().map_err(failed("keep it out of core dumps"))?;
    } else if !copies && contents.image_pages() * BYTES > WORTH_MAPPING {
        let (path, origin) = match Packed::at(directory)? {
            Some(packed) => (directory.into(), packed.image_offset()),
            None => (directory.join(IMAGE), 0),
        };
        let image = File::open(path).map_err(failed("open its image"))?;
        mapped = mappable(contents, directory, &image)?;
        mapped
            .iter()
            .try_for_each(|run| mapping.map((&image, origin), run.clone()))
            .map_err(failed("map its image"))?;
        contents.discarded().into_iter().for_each(|pages| {
            mapping.drop_pages(limit.min(pages.start * BYTES)..limit.min(pages.end * BYTES));
        });
    }
    match verify {
        Some(progress) if !mapped.is_empty() => contents.verify(&progress)?,
        Some(_) => contents.verify_the_rest()?,
        None => {}
    }

    let (in_log, runs) = (contents.in_log(), mapped.clone());
    let is_mapped = |page: u64| crate::ranges::contains(&runs, page * BYTES);
    let mut lay_over = |mapping: &Mapping, number: u64, page: &Page| {
        // A store into a mapped page reads it first, and a bad sector would raise SIGBUS.
        if is_mapped(number) && !contents.is_readable(number) {
            mapping.drop_pages(number * BYTES..(number + 1) * BYTES);
        }
        mapping.put(number * BYTES, page);
        copied(number, page);
    };
    for number in contents.mended_pages().into_iter().filter(|&it| is_mapped(it) && !in_log(it)) {
        let mut page = [[0; PAGE]];
        contents.read_image(&[number], &mut page)?;
        lay_over(&mapping, number, &page[0]);
    }
    contents.each_logged_page(|number, page| {
        lay_over(&mapping, number, page);
        Ok(())
    })?;
    let mut start = 0;
    for run in mapped.into_iter().chain(std::iter::once(end..end)) {
        copy_image(contents, &mut mapping, start..run.start, &mut copied)?;
        start = run.end;
    }
    let size = Header::size(&mapping, limit).map_err(|fault| heap_error(directory, fault))?;
    mapping.size.store(size, Ordering::Release);
    // `private_pages` expects the first page to be private.
    mapping.put(Header::SIZE, &size.to_le_bytes());
    Ok(mapping)
}

fn copy_image(
    contents: &Contents,
    mapping: &mut Mapping,
    range: Range<u64>,
    copied: &mut impl FnMut(u64, &Page),
) -> Result<()> {
    let runs = contents.stored_runs(range.start / BYTES..range.end / BYTES)?;
    let stored: u64 = runs.iter().map(|run| (run.end - run.start) * BYTES).sum();
    if contents.is_encrypted() && stored >= 4 * HUGE_PAGE && 2 * stored >= range.end - range.start {
        mapping.advise_huge_pages(true);
    }
    for run in runs {
        for first in run.clone().step_by((PIECE / BYTES) as usize) {
            let numbers: Vec<u64> = (first..run.end.min(first + PIECE / BYTES)).collect();
            let pages = mapping
                .bytes(first * BYTES..(first + numbers.len() as u64) * BYTES)
                .as_chunks_mut()
                .0;
            contents.read_image(&numbers, pages)?;
            numbers.iter().zip(pages).for_each(|(&number, page)| copied(number, page));
        }
    }
    Ok(())
}

/// The runs of the image to map. On tmpfs, even reading a mapped hole takes space, and is SIGBUS
/// if there is none, so holes are left out.
fn mappable(contents: &Contents, directory: &Path, image: &File) -> Result<Vec<Range<u64>>> {
    let end = contents.image_pages() * BYTES;
    if !is_tmpfs(image) {
        return Ok(Vec::from_iter(Some(BLOCK..end)));
    }
    let metadata = image.metadata().map_err(Error::io(directory, "inspect its image"))?;
    // Huge pages hide holes from the count of blocks.
    let counted = metadata.blksize() == BYTES;
    let holes = metadata.len().saturating_sub(metadata.blocks() * 512);
    let (mut runs, mut offset, mut passed) = (Vec::new(), 0, 0);
    while offset < end {
        // Looking for a hole takes time for all the data before it, so stop after the last one.
        let data = if counted && passed >= holes {
            Some(offset..end)
        } else {
            contents.next_image_data(offset)?
        };
        let Some(data) = data else { break };
        passed += data.start - offset;
        offset = data.end;
        let run = data.start.max(BLOCK)..data.end.min(end);
        if run.end >= run.start + WORTH_MAPPING {
            runs.push(run);
        }
    }
    Ok(runs)
}
