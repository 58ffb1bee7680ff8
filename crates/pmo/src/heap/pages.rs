//! A heap read through a cache of a store's pages, for work done outside the program.

use std::cell::RefCell;
use std::ops::Range;

use super::{Fault, Read};
use crate::PAGE;
use crate::diff::Page;

/// The cache holds at most this many pages, each in the place given by its number.
const CACHED: usize = 1 << 16;

/// A heap whose pages come from `fetch(first_page, out)`.
///
/// `next_used(page)` gives the first page from `page` on that may hold other than zeros.
pub struct Pages<F, N> {
    fetch: F,
    next_used: N,
    cache: RefCell<Cache>,
}

#[derive(Default)]
struct Cache(Vec<Option<(u64, Box<Page>)>>);

impl<F, N> Pages<F, N> {
    /// Reads nothing yet.
    pub fn new<E>(fetch: F, next_used: N) -> Self
    where
        F: Fn(u64, &mut [u8]) -> Result<(), E>,
        N: Fn(u64) -> Option<u64>,
    {
        Self { fetch, next_used, cache: RefCell::default() }
    }
}

impl<E, F, N> Read for Pages<F, N>
where
    E: From<Fault>,
    F: Fn(u64, &mut [u8]) -> Result<(), E>,
    N: Fn(u64) -> Option<u64>,
{
    type Error = E;

    fn read(&self, mut offset: u64, mut out: &mut [u8]) -> Result<(), E> {
        let cache = &mut self.cache.borrow_mut().0;
        while !out.is_empty() {
            let (page, start) = (offset / PAGE as u64, offset as usize % PAGE);
            let whole = if start == 0 { out.len() - out.len() % PAGE } else { 0 };
            let length = if whole > PAGE { whole } else { out.len().min(PAGE - start) };
            let piece;
            (piece, out) = out.split_at_mut(length);
            offset += length as u64;
            if length > PAGE {
                (self.fetch)(page, piece)?;
                continue;
            }
            let index = page as usize % CACHED;
            cache.resize(cache.len().max(index + 1), None);
            let wanted: Range<usize> = start..start + length;
            match &mut cache[index] {
                Some((cached, bytes)) if *cached == page => piece.copy_from_slice(&bytes[wanted]),
                place => {
                    let mut bytes = Box::new([0; PAGE]);
                    (self.fetch)(page, &mut bytes[..])?;
                    piece.copy_from_slice(&bytes[wanted]);
                    *place = Some((page, bytes));
                }
            }
        }
        Ok(())
    }

    fn skip_zeros(&self, offset: u64) -> u64 {
        let page = (self.next_used)(offset / PAGE as u64);
        page.map_or(u64::MAX, |page| offset.max(page * PAGE as u64))
    }
}
