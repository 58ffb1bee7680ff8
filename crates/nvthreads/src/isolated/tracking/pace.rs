//! How many pages a fault takes, and for how long they are kept.
//!
//! A fault and the later drop cost as much as comparing the page some dozens or hundreds of times.
//! Time is counted in the thread's releases, since each one compares.

use std::cell::Cell;
use std::ops::Range;

use crate::layout::PAGES;

/// The most pages that one fault takes.
pub(super) const WIDEST: usize = 128;

/// For how many idle releases a page is kept that is not known to be written again.
const FIRST_LIFE: u8 = 12;
/// The same for one that is written again, but too seldom to be worth keeping.
const SHORT_LIFE: u8 = 3;
/// The life of a page that will probably be written once. No other life is this long.
const UNTIL_WRITTEN: u8 = FIRST_LIFE + 1;

/// Pages that were last owned together, which the next fault may continue.
#[derive(Clone, Copy, Default)]
struct Stream {
    start: usize,
    end: usize,
    time: u32,
}

impl Stream {
    fn adjoins(self, page: usize) -> bool {
        page == self.end || page + 1 == self.start
    }
}

#[derive(Default)]
pub(super) struct Pace {
    releases: Cell<u32>,
    streams: [Cell<Stream>; 32],
    next_stream: Cell<usize>,
}

/// The number of comparisons that cost as much as a fault. Few pages stay in the caches.
#[inline]
pub fn break_even(owned: usize) -> u8 {
    match owned {
        ..256 => 128,
        256..2048 => 64,
        _ => 40,
    }
}

impl Pace {
    #[inline]
    pub fn tick(&self) {
        self.releases.set(self.releases.get().wrapping_add(1));
    }

    /// The time `ago` releases back. It is never 0.
    #[inline]
    pub fn time(&self, ago: u8) -> u32 {
        self.releases.get().wrapping_sub(ago.into()).max(1)
    }

    /// The life of a page that this thread last changed at `time`, or never if that is 0, and that
    /// is taken with `run` others. In a long run, taking and dropping it is four times as cheap.
    pub fn life(&self, time: u32, owned: usize, run: usize) -> u8 {
        let is_long = run >= 16;
        let break_even = break_even(owned) / if is_long { 4 } else { 1 };
        match self.time(0).wrapping_sub(time) {
            gap if time != 0 && gap < break_even.into() => break_even,
            _ if is_long => UNTIL_WRITTEN,
            _ if time == 0 => FIRST_LIFE,
            _ => SHORT_LIFE,
        }
    }

    /// The life of a page that has changed after `idle` releases.
    #[inline]
    pub fn next_life(life: u8, idle: u8, owned: usize) -> u8 {
        match life {
            UNTIL_WRITTEN => SHORT_LIFE,
            _ => life.max(idle.saturating_mul(4).min(break_even(owned))),
        }
    }

    /// Whether `page` is next to the pages that some fault took last.
    pub fn continues(&self, page: usize) -> bool {
        self.streams.iter().any(|stream| stream.get().adjoins(page))
    }

    /// The pages to take for a write to `page`. If it continues a run, that is up to twice as many
    /// as last time, but no more than will be written before they would be dropped.
    pub fn pages_for(&self, page: usize) -> Range<usize> {
        let now = self.time(0);
        let continued = self.streams.iter().find(|it| it.get().adjoins(page)).map(|stream| {
            let Stream { start, end, time } = stream.get();
            let in_time =
                (end - start) * usize::from(FIRST_LIFE) / (now.wrapping_sub(time) as usize + 1);
            let width = in_time.min(2 * (end - start)).clamp(1, WIDEST);
            let first = if page == end { page } else { start.saturating_sub(width) };
            (stream, first..if page == end { (page + width).min(PAGES) } else { start })
        });
        let (stream, pages) = continued.unwrap_or_else(|| {
            let oldest =
                self.next_stream.replace((self.next_stream.get() + 1) % self.streams.len());
            (&self.streams[oldest], page..page + 1)
        });
        stream.set(Stream { start: pages.start, end: pages.end, time: now });
        pages
    }
}
