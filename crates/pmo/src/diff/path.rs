//! The choice of instruction set, made at run time.

#![allow(unsafe_code)]

use super::lanes::{Avx2, Avx512, Portable, Racing};
use super::{Changed, Changes, Conflict, MAX_RECORD, Page, Record, kernels};

/// An implementation of the page diff that this CPU can run. All give the same bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Path(Kind);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Avx512(Avx512),
    Avx2(Avx2),
    Portable,
}

/// Calls a kernel compiled for the path's instruction set.
macro_rules! dispatch {
    ($path:expr, $kernel:ident($($argument:ident: $type:ty),*) -> $result:ty) => {{
        #[target_feature(enable = "avx512bw,avx512dq,avx2,bmi1,popcnt")]
        fn avx512(lanes: Avx512, $($argument: $type),*) -> $result {
            kernels::$kernel(lanes, $($argument),*)
        }
        #[target_feature(enable = "avx2,bmi1,popcnt")]
        fn avx2(lanes: Avx2, $($argument: $type),*) -> $result {
            kernels::$kernel(lanes, $($argument),*)
        }
        fn portable($($argument: $type),*) -> $result {
            kernels::$kernel(Portable, $($argument),*)
        }
        match $path.0 {
            // SAFETY: `lanes` proves that the CPU has these features.
            Kind::Avx512(lanes) => unsafe { avx512(lanes, $($argument),*) },
            // SAFETY: as above.
            Kind::Avx2(lanes) => unsafe { avx2(lanes, $($argument),*) },
            Kind::Portable => portable($($argument),*),
        }
    }};
}

impl Path {
    /// The fastest path.
    #[inline]
    pub fn best() -> Self {
        let vector = Avx512::detect().map(Kind::Avx512).or_else(|| Avx2::detect().map(Kind::Avx2));
        Self(vector.unwrap_or(Kind::Portable))
    }

    /// Every path that this CPU can run, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        [Avx512::detect().map(Kind::Avx512), Avx2::detect().map(Kind::Avx2), Some(Kind::Portable)]
            .into_iter()
            .flatten()
            .map(Self)
    }

    /// The name of the instruction set.
    pub fn name(self) -> &'static str {
        match self.0 {
            Kind::Avx512(_) => "AVX-512",
            Kind::Avx2(_) => "AVX2",
            Kind::Portable => "portable",
        }
    }

    /// Encodes the diff that turns `old` into `new`, if they differ. Allocates nothing.
    #[inline]
    pub fn encode<'a>(
        self,
        page: u64,
        old: &Page,
        new: &Page,
        out: &'a mut [u8; MAX_RECORD],
    ) -> Option<Record<'a>> {
        let length = dispatch!(
            self,
            encode(page: u64, old: &Page, new: &Page, out: &mut [u8; MAX_RECORD]) -> usize
        );
        (length > 0).then(|| Record(&out[..length]))
    }

    /// A bit for each 64-byte line in which the pages differ.
    #[inline]
    pub fn changed_lines(self, a: &Page, b: &Page) -> u64 {
        dispatch!(self, changed_lines(a: &Page, b: &Page) -> u64)
    }

    /// Like [`Path::changed_lines`], where `b` may change meanwhile.
    #[inline]
    pub fn changed_lines_of_racing(self, a: &Page, b: Racing) -> u64 {
        dispatch!(self, changed_lines_of_racing(a: &Page, b: Racing) -> u64)
    }

    /// Copies a page that may change meanwhile. Each aligned word is read whole.
    #[inline]
    pub fn copy_racing(self, from: Racing, to: &mut Page) {
        dispatch!(self, copy_racing(from: Racing, to: &mut Page) -> ());
    }

    /// Publishes where `changed` differs from its twin, to both `shared` and the twin, and encodes
    /// that diff. Without a `twin`, `shared` is the twin. Returns the length of the diff.
    ///
    /// Fails, part done, at a byte of the diff that someone else has changed in `shared`.
    #[inline]
    pub fn merge(
        self,
        changed: Changed<'_>,
        twin: Option<&mut Page>,
        shared: &mut Page,
        out: &mut [u8; MAX_RECORD],
    ) -> Result<usize, Conflict> {
        dispatch!(
            self,
            merge(changed: Changed<'_>, twin: Option<&mut Page>, shared: &mut Page, out: &mut [u8; MAX_RECORD]) -> Result<usize, Conflict>
        )
    }

    /// Copies the changed lines, whole.
    #[inline]
    pub fn copy_lines(self, changed: Changed<'_>, to: &mut Page) {
        dispatch!(self, copy_lines(changed: Changed<'_>, to: &mut Page) -> ());
    }

    /// Brings what others changed in `shared` into `mine` and its `twin`. The lines that they
    /// changed must be among `suspects`.
    ///
    /// Fails, part done, at such a byte that also has an unpublished change in `mine`.
    #[inline]
    pub fn refresh(
        self,
        mine: &mut Page,
        twin: &mut Page,
        shared: &Page,
        suspects: u64,
    ) -> Result<(), Conflict> {
        dispatch!(
            self,
            refresh(mine: &mut Page, twin: &mut Page, shared: &Page, suspects: u64) -> Result<(), Conflict>
        )
    }

    #[inline]
    pub(super) fn apply(self, record: &Record<'_>, page: &mut Page) {
        dispatch!(self, apply(record: &Record<'_>, page: &mut Page) -> ());
    }

    #[inline]
    pub(super) fn gather(self, record: &Record<'_>, changes: &mut Changes) {
        dispatch!(self, gather(record: &Record<'_>, changes: &mut Changes) -> ());
    }

    #[inline]
    pub(super) fn encode_changes(self, page: u64, changes: &Changes, out: &mut [u8]) -> usize {
        dispatch!(
            self,
            encode_changes(page: u64, changes: &Changes, out: &mut [u8]) -> usize
        )
    }
}
