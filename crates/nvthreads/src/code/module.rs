//! The program and its libraries, as targets of pointers.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::with_exposed_provenance as pointer;

use pmo::checksum;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::os::objects::{self, Object};

/// Where a module was, as the store records it.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Placement {
    /// A hash of its build id, or else of its code.
    pub build: u64,
    /// What was added to its addresses.
    pub base: u64,
    code: [u64; 2],
    /// What becomes read-only after relocation, which is where vtables lie.
    tables: [u64; 2],
    /// The start of its file's name, padded with zeros.
    name: [u8; 24],
}

impl Placement {
    /// Whether `address` may have been a function or a vtable of the module.
    #[inline]
    pub fn holds(&self, address: u64) -> bool {
        (self.code[0]..self.code[1]).contains(&address) || self.is_table(address)
    }

    fn is_table(&self, address: u64) -> bool {
        (self.tables[0]..self.tables[1]).contains(&address) && address.is_multiple_of(8)
    }

    pub fn hull(&self) -> Range<u64> {
        self.code[0].min(self.tables[0])..self.code[1].max(self.tables[1])
    }

    pub fn name(&self) -> String {
        String::from_utf8_lossy(&self.name).trim_end_matches('\0').into()
    }
}

/// One that is loaded.
pub struct Module {
    pub placement: Placement,
    /// The address of the unwinder's index of functions, and its entries.
    functions: (u64, &'static [[i32; 2]]),
}

/// The memory of a segment.
///
/// # Safety
///
/// It must be readable, and its module stay loaded and unchanged.
unsafe fn bytes(segment: Range<usize>) -> &'static [u8] {
    // SAFETY: the caller vouches for that.
    unsafe { std::slice::from_raw_parts(pointer(segment.start), segment.len()) }
}

/// The segments that never change.
fn constant(object: &Object) -> impl Iterator<Item = &'static [u8]> {
    let is_writable =
        |it: &Range<usize>| object.segments(libc::PT_LOAD, libc::PF_W).any(|other| other == *it);
    let segments = object.segments(libc::PT_LOAD, libc::PF_R).filter(move |it| !is_writable(it));
    // SAFETY: the loader has mapped them readable.
    segments.map(|segment| unsafe { bytes(segment) })
}

/// Whether any of the program is written in C++.
pub fn has_cxx() -> bool {
    let all = objects::loaded();
    let is_runtime =
        |it: &Object| it.name().starts_with(b"libstdc++") || it.name().starts_with(b"libc++");
    // A runtime that is linked statically brings the name of this namespace.
    let has_runtime = |bytes| memchr::memmem::find(bytes, b"N10__cxxabiv1").is_some();
    all.iter().any(is_runtime) || all.iter().take(1).flat_map(constant).any(has_runtime)
}

impl Module {
    /// The program comes first.
    pub fn loaded() -> Vec<Self> {
        let has_code = |object: &&Object| !object.code.is_empty();
        objects::holding_all(|| objects::loaded().iter().filter(has_code).map(Self::of).collect())
    }

    fn of(object: &Object) -> Self {
        let of_code = || constant(object).fold(0, checksum::seeded);
        let build = build_id(object).map_or_else(of_code, checksum::of);
        let bounds = |range: Range<usize>| [range.start as u64, range.end as u64];
        let tables = match object.base {
            // Without position independence, vtables need no relocation.
            0 => constant(object).last().map(|it| it.as_ptr().addr()..it.as_ptr_range().end.addr()),
            _ => object.segments(libc::PT_GNU_RELRO, 0).next(),
        };
        let tables = tables.or_else(|| object.segments(libc::PT_LOAD, libc::PF_W).next());
        let tables = bounds(tables.unwrap_or(object.code.end..object.code.end));
        let (mut name, given) = ([0; 24], object.name());
        let given = if given.is_empty() { b"the program" } else { given };
        name.iter_mut().zip(given).for_each(|(to, &byte)| *to = byte);
        let (base, code) = (object.base as u64, bounds(object.code.clone()));
        let placement = Placement { build, base, code, tables, name };
        Self { placement, functions: functions(object).unwrap_or((0, &[])) }
    }

    /// Whether a function starts at `address`, or a vtable may. The fewer addresses pass, the less
    /// likely is a number to be taken for a pointer.
    pub fn is_target(&self, address: u64) -> bool {
        let (index, entries) = self.functions;
        let offset = address.wrapping_sub(index) as i64;
        let starts_function = || entries.binary_search_by_key(&offset, |it| it[0].into()).is_ok();
        self.placement.is_table(address)
            || self.placement.holds(address) && (entries.is_empty() || starts_function())
    }
}

fn build_id(object: &Object) -> Option<&'static [u8]> {
    // The end of the note's header: its type, and its owner's name.
    const MARK: &[u8] = b"\x03\0\0\0GNU\0";
    object.segments(libc::PT_NOTE, 0).find_map(|segment| {
        // SAFETY: notes lie in a readable segment.
        let notes = unsafe { bytes(segment) };
        let at = memchr::memmem::find(notes, MARK)?;
        let length = u32::read_from_prefix(&notes[at.checked_sub(4)?..]).ok()?.0;
        notes[at + MARK.len()..].get(..length as usize)
    })
}

/// `.eh_frame_hdr`, in the one encoding that linkers use: sorted offsets from its own start.
fn functions(object: &Object) -> Option<(u64, &'static [[i32; 2]])> {
    let segment = object.segments(libc::PT_GNU_EH_FRAME, 0).next()?;
    // SAFETY: the index lies in a readable segment.
    let index = unsafe { bytes(segment.clone()) }.strip_prefix(&[1, 0x1b, 0x03, 0x3b])?;
    let (count, entries) = u32::read_from_prefix(index.get(4..)?).ok()?;
    let (entries, _) = <[[i32; 2]]>::ref_from_prefix_with_elems(entries, count as usize).ok()?;
    Some((segment.start as u64, entries))
}
