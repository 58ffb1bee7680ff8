//! Where the objects of each type hold ObjectIDs. A pool stores this, so that it can be collected
//! and compacted without the program that made it.

use std::collections::BTreeMap;
use std::ops::Range;

use xxhash_rust::const_xxh3::xxh3_64_with_seed;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::header::Header;
use crate::heap::{BLOCK, Fault, Object, Read, Write};
use crate::{Error, Result};

/// The end of block 0, which the allocator does not use.
pub(super) const AREA: Range<u64> = BLOCK - (12 << 10)..BLOCK;
const NODE: u64 = size_of::<Node>() as u64;
pub(super) const OID: u64 = 8;

/// That of a Rust type. Never 0, which marks an untyped object.
pub const fn fingerprint(name: &str, parts: &[u64]) -> u64 {
    let (mut hash, mut index) = (xxh3_64_with_seed(name.as_bytes(), 0), 0);
    while index < parts.len() {
        hash = xxh3_64_with_seed(&parts[index].to_le_bytes(), hash);
        index += 1;
    }
    hash | 1
}

/// The fingerprints of text and of bytes, which are lent to readers and so must never change.
pub(super) const LENT: [u64; 2] = [fingerprint("str", &[]), fingerprint("[u8]", &[])];

const END: u16 = 0;
const TYPE: u16 = 1;
const FIELD: u16 = 2;
const REPEAT: u16 = 3;
const VARIANT: u16 = 4;

/// A node of a tree in pre-order. docs/format.md says what the numbers mean for each kind.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Node {
    kind: u16,
    descendants: u16,
    offset: u32,
    number: u32,
    stride: u32,
}

/// Collects the places of the ObjectIDs in a stored form, for [`Persistent::fields`](crate::Persistent::fields).
#[derive(Default)]
pub struct Fields(Vec<Node>);

impl Fields {
    /// There is an ObjectID, or zero, at byte `at`.
    pub fn oid(&mut self, at: usize) {
        self.0.push(Node { kind: FIELD, offset: narrow(at), ..Node::new_zeroed() });
    }

    /// From byte `at` on there are up to `count` elements, `stride` bytes apart. `element` counts
    /// bytes from the start of one.
    pub fn repeat(
        &mut self,
        at: usize,
        count: usize,
        stride: usize,
        element: impl FnOnce(&mut Self),
    ) {
        self.nest(REPEAT, [at, count, stride], element);
    }

    /// `fields` count only while the two bytes at `at` hold `number`.
    pub fn variant(&mut self, at: usize, number: u16, fields: impl FnOnce(&mut Self)) {
        self.nest(VARIANT, [at, number.into(), 0], fields);
    }

    fn nest(&mut self, kind: u16, numbers: [usize; 3], inner: impl FnOnce(&mut Self)) {
        let (start, [offset, number, stride]) = (self.0.len(), numbers.map(narrow));
        inner(self);
        // A tree too large for this count is too large to be stored.
        let descendants = (self.0.len() - start) as u16;
        if self.0.len() > start {
            self.0.insert(start, Node { kind, descendants, offset, number, stride });
        }
    }

    /// The fingerprint and fields of a C type with ObjectIDs at `offsets`, which repeat every
    /// `size` bytes unless that is 0. The fingerprint is even, and those of Rust types are odd.
    pub(super) fn of_c_type(size: usize, offsets: &[usize]) -> Result<(u64, Self)> {
        let mut sorted = offsets.to_vec();
        sorted.sort_unstable();
        let bound = if size == 0 { u32::MAX as usize } else { size };
        let ends = sorted.iter().skip(1).chain([&bound]);
        if let Some((at, _)) =
            sorted.iter().zip(ends).find(|&(at, end)| end.saturating_sub(*at) < 8)
        {
            let message = format!("the ObjectID at byte {at} overlaps another, or leaves its type");
            return Err(Error::refused(libc::EINVAL, message));
        }
        let arrays = |fields: &mut Self| {
            for run in sorted.chunk_by(|a, b| a + 8 == *b) {
                match run.len() {
                    1 => fields.oid(run[0]),
                    count => fields.repeat(run[0], count, 8, |element| element.oid(0)),
                }
            }
        };
        let mut fields = Self::default();
        if size == 0 {
            arrays(&mut fields)
        } else {
            fields.repeat(0, usize::MAX, size, arrays)
        }
        Ok((crate::checksum::seeded(size as u64, sorted.as_bytes()) & !1 | 2, fields))
    }
}

fn narrow(number: usize) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

/// The layouts that a pool has stored, by tag. A type without one has no known ObjectID.
pub(super) struct Layouts {
    by_tag: BTreeMap<u16, Vec<Node>>,
    end: u64,
}

impl Layouts {
    pub fn load<M: Read>(memory: &M) -> Result<Self, M::Error> {
        let mut nodes = vec![Node::new_zeroed(); ((AREA.end - AREA.start) / NODE) as usize];
        memory.read(AREA.start, nodes.as_mut_bytes())?;
        let (mut by_tag, mut rest) = (BTreeMap::new(), &nodes[..]);
        while rest.first().is_some_and(|node| node.kind != END) {
            match take(&mut rest)? {
                (Node { kind: TYPE, number, .. }, _)
                    if LENT.contains(&Header::layout(memory, number as u16)?) =>
                {
                    None
                }
                (Node { kind: TYPE, number, .. }, tree) => {
                    by_tag.insert(number as u16, tree.into())
                }
                _ => return Err(invalid().into()),
            };
        }
        Ok(Self { by_tag, end: AREA.end - rest.len() as u64 * NODE })
    }

    /// Stores the layout of `tag` if it has none, and says whether there was room.
    pub fn store<M: Write>(memory: &mut M, tag: u16, fields: Fields) -> Result<bool, M::Error> {
        let (stored, mut tree) = (Self::load(memory)?, Fields::default());
        tree.nest(TYPE, [0, tag.into(), 0], |tree| *tree = fields);
        if tree.0.is_empty() || stored.by_tag.contains_key(&tag) {
            return Ok(true);
        }
        let fits = stored.end + tree.0.len() as u64 * NODE <= AREA.end;
        if fits {
            memory.write_structure(stored.end, tree.0.as_bytes())?;
        }
        Ok(fits)
    }

    /// Visits the offsets within `wanted` at which `object` is declared to hold an ObjectID.
    pub fn each_field<M: Read>(
        &self,
        memory: &M,
        object: &Object,
        wanted: Range<u64>,
        visit: &mut impl FnMut(u64),
    ) -> Result<(), M::Error> {
        let tree = self.by_tag.get(&(object.tag & !Header::PINNED)).map_or(&[][..], |tree| tree);
        walk(memory, tree, object.offset..object.offset + object.size, &wanted, visit)
    }
}

fn invalid() -> Fault {
    Fault::Damaged { offset: AREA.start, what: "the layout of a type is invalid" }
}

/// Takes the first node and its descendants off `nodes`.
fn take<'a>(nodes: &mut &'a [Node]) -> Result<(Node, &'a [Node]), Fault> {
    let node = *nodes.split_off_first().ok_or_else(invalid)?;
    Ok((node, nodes.split_off(..usize::from(node.descendants)).ok_or_else(invalid)?))
}

/// An element confines its fields, so no layout takes longer than its nodes times the bytes.
fn walk<M: Read>(
    memory: &M,
    mut nodes: &[Node],
    bytes: Range<u64>,
    wanted: &Range<u64>,
    visit: &mut impl FnMut(u64),
) -> Result<(), M::Error> {
    while !nodes.is_empty() {
        let (node, inner) = take(&mut nodes)?;
        let (at, number, stride) =
            (bytes.start + u64::from(node.offset), u64::from(node.number), u64::from(node.stride));
        match node.kind {
            FIELD if at + OID <= bytes.end && wanted.contains(&at) => visit(at),
            REPEAT if stride >= OID => {
                let end = bytes.end.min(wanted.end).saturating_sub(at).div_ceil(stride);
                for index in wanted.start.saturating_sub(at) / stride..end.min(number) {
                    let start = at + index * stride;
                    walk(memory, inner, start..bytes.end.min(start + stride), wanted, visit)?;
                }
            }
            VARIANT
                if at + 2 <= bytes.end
                    && u64::from(u16::from_le_bytes(memory.array(at)?)) == number =>
            {
                walk(memory, inner, bytes.clone(), wanted, visit)?;
            }
            FIELD | VARIANT => {}
            _ => return Err(invalid().into()),
        }
    }
    Ok(())
}
