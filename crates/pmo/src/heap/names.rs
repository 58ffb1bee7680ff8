//! Named objects. Each name is a small object of its own, so that naming two objects touches no
//! common byte, and a name commits together with the object that it names.

use super::table::Entry;
use super::{Class, Map, Object, Read, Shape, Write, damaged, mark};

/// The length of the longest name, in bytes.
pub const MAX_NAME: usize = 1008;

/// A record has the object's offset, a word for the owner, and then the name.
const TEXT: u64 = 16;

/// A name and what it names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Name {
    /// The name.
    pub name: Vec<u8>,
    /// The named object.
    pub object: Object,
    /// A fingerprint of the object's type, or 0 if it was given none.
    pub layout: u64,
    /// The object that holds this name. Unmarking it removes the name.
    pub record: Object,
}

/// Names `object`, in a reserved slot of [`Class::NAME`] at `slot`.
///
/// # Panics
///
/// If the name is longer than [`MAX_NAME`].
pub fn write_name<M: Write>(
    memory: &mut M,
    slot: u64,
    name: &[u8],
    object: Object,
    layout: u64,
) -> Result<Name, M::Error> {
    let bytes = [&object.offset.to_le_bytes(), &layout.to_le_bytes(), name].concat();
    let shape = Shape::Slot(Class::NAME);
    let record = Object { offset: slot, size: bytes.len() as u64, shape, tag: 0 };
    mark(memory, &record)?;
    memory.write(slot, &bytes)?;
    Ok(Name { name: name.to_vec(), object, layout, record })
}

impl Map {
    /// Every name, sorted. Each is checked to be unique and to name a live object.
    pub fn names<M: Read>(&self, memory: &M) -> Result<Vec<Name>, M::Error> {
        let records = self.select(memory, |entry| entry == Entry::Slab(Class::NAME));
        let names = records.map(|record| self.name(memory, record?));
        let mut names = names.collect::<Result<Vec<_>, _>>()?;
        names.sort_by(|a, b| a.name.cmp(&b.name));
        match names.windows(2).find(|pair| pair[0].name == pair[1].name) {
            Some(pair) => Err(damaged(pair[1].record.offset, "two objects have one name")),
            None => Ok(names),
        }
    }

    pub(super) fn name<M: Read>(&self, memory: &M, record: Object) -> Result<Name, M::Error> {
        let offset = u64::from_le_bytes(memory.array(record.offset)?);
        let layout = u64::from_le_bytes(memory.array(record.offset + 8)?);
        let object = self.containing(memory, offset)?.filter(|object| object.offset == offset);
        let (Some(object), Some(length)) = (object, record.size.checked_sub(TEXT)) else {
            return Err(damaged(record.offset, "a name refers to no live object"));
        };
        let mut name = vec![0; length as usize];
        memory.read(record.offset + TEXT, &mut name)?;
        Ok(Name { name, object, layout, record })
    }
}
