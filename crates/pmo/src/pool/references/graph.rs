//! The objects and references of one pool, as of its last commit.

use std::ops::Range;

use crate::Result;
use crate::heap::{self, Map, Object, Read};
use crate::pool::Home;
use crate::pool::header::Header;
use crate::pool::home::Label;
use crate::pool::layout::Layouts;
use crate::store::Key;

/// The pool ids to look for.
pub(in crate::pool) struct Ids {
    sorted: Vec<u32>,
    /// A bit for each value of the low 16 bits, which rules out nearly all words.
    filter: Box<[u64; 1024]>,
}

impl Ids {
    pub fn new(ids: impl IntoIterator<Item = u32>) -> Self {
        let (mut sorted, mut filter) = (Vec::from_iter(ids), Box::new([0; _]));
        sorted.sort_unstable();
        sorted.iter().for_each(|&id| filter[usize::from(id as u16) / 64] |= 1 << (id % 64));
        Self { sorted, filter }
    }

    /// Whether `word` is an ObjectID into one of the pools.
    #[inline]
    pub fn covers(&self, word: u64) -> bool {
        let id = (word >> 32) as u32;
        self.filter[usize::from(id as u16) / 64] >> (id % 64) & 1 != 0
            && self.sorted.binary_search(&id).is_ok()
    }

    /// Visits the offset and value of each such word that lies within `range`.
    pub fn scan<M: Read>(
        &self,
        memory: &M,
        range: Range<u64>,
        buffer: &mut Vec<u8>,
        mut visit: impl FnMut(u64, u64),
    ) -> Result<(), M::Error> {
        if self.sorted.is_empty() {
            return Ok(());
        }
        heap::words(memory, range, 1, buffer, |at, word| {
            if self.covers(word) {
                visit(at, word);
            }
            Ok(())
        })
    }
}

pub(in crate::pool) struct Reference {
    pub oid: u64,
    pub at: u32,
    /// Its holder's type says that it is an ObjectID.
    pub declared: bool,
}

pub(in crate::pool) struct Graph {
    pub label: Label,
    pub size: u64,
    pub root: Option<u64>,
    /// Lowest first.
    pub objects: Vec<Object>,
    /// Those that are not null, in the order of their holders.
    pub references: Vec<Reference>,
}

impl Graph {
    /// Finds all declared references, and the others as far as they have one of `ids`.
    pub fn read(home: &Home, name: &str, key: Option<&Key>, ids: &Ids) -> Result<Self> {
        home.read_heap(name, key, |_, label, memory| {
            let (size, layouts) = (Header::size(memory, label.limit)?, Layouts::load(memory)?);
            let (mut objects, mut references) = (Vec::new(), Vec::new());
            let (mut fields, mut buffer) = (Vec::new(), Vec::new());
            for object in Map::load(memory)?.objects(memory) {
                let object = Header::within(object?, size)?;
                let bytes = object.offset..object.offset + object.size;
                fields.clear();
                layouts.each_field(memory, &object, bytes.clone(), &mut |at| fields.push(at))?;
                fields.sort_unstable();
                for &at in &fields {
                    let oid = u64::from_le_bytes(memory.array(at)?);
                    references.extend((oid != 0).then_some(Reference {
                        oid,
                        at: at as u32,
                        declared: true,
                    }));
                }
                ids.scan(memory, bytes, &mut buffer, |at, oid| {
                    if fields.binary_search(&at).is_err() {
                        references.push(Reference { oid, at: at as u32, declared: false });
                    }
                })?;
                objects.push(object);
            }
            let root = Header::root(memory)?.map(|root| root.offset);
            Ok(Self { label: *label, size, root, objects, references })
        })
    }

    /// The index of the object whose space holds the offset of `oid`.
    pub fn find(&self, oid: u64) -> Option<usize> {
        let offset = u64::from(oid as u32);
        let index =
            self.objects.partition_point(|object| object.offset <= offset).checked_sub(1)?;
        (offset - self.objects[index].offset < self.objects[index].shape.size()).then_some(index)
    }

    pub fn held_by(&self, object: &Object) -> &[Reference] {
        let before = |end| self.references.partition_point(|it| u64::from(it.at) < end);
        &self.references[before(object.offset)..before(object.offset + object.size)]
    }

    /// Whether `object` is kept, and kept in its place, whatever refers to it.
    pub fn is_anchored(&self, object: &Object) -> bool {
        object.tag & Header::PINNED != 0 || self.root == Some(object.offset)
    }
}
