//! Named variables. Making or freeing one is durable with the next persist of its space.
#![allow(unsafe_code)]

use std::ptr::{null_mut, slice_from_raw_parts_mut, with_exposed_provenance_mut};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::held::{Held, pages_of};
use super::{SpaceId, Spaces, WINDOW};
use crate::heap::{BLOCK, MAX_NAME, Name, Object};
use crate::pool::SPACE_LIMIT;
use crate::{Error, Result};

const ALIGN: usize = 16;

fn address_of(object: &Object) -> usize {
    WINDOW + object.offset as usize
}

fn shown(name: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(name))
}

fn no_variable(space: SpaceId, name: &[u8]) -> Error {
    Error::refused(libc::ENOENT, format!("space {space} has no variable {}", shown(name)))
}

pub(super) fn size_of_array<T>(len: usize) -> u64 {
    size_of::<T>().saturating_mul(len) as u64
}

impl Spaces {
    /// The variable `name` of the current space, made zeroed if there is none. It takes memory and
    /// disk only where it is written. `EEXIST` if it has another size.
    pub fn variable<T: FromBytes + IntoBytes>(
        &mut self,
        name: &str,
        len: usize,
    ) -> Result<&mut [T]> {
        self.allocate(self.current, Some(name.as_bytes()), size_of_array::<T>(len))?;
        self.get_disjoint_mut([name]).map(|[elements]| elements)
    }

    /// An existing variable of the current space. `ENOENT` if there is none.
    pub fn get<T: FromBytes + Immutable>(&self, name: &str) -> Result<&[T]> {
        // SAFETY: the memory stays in the window, and unchanged, while `self` is borrowed, and any
        // bytes are a valid `T`.
        self.elements(name, false).map(|elements| unsafe { &*elements })
    }

    /// Several existing variables of the current space, to change at once. `EINVAL` if a name is
    /// given twice. For different types, take bytes and cast them.
    pub fn get_disjoint_mut<T: FromBytes + IntoBytes, const N: usize>(
        &mut self,
        names: [&str; N],
    ) -> Result<[&mut [T]; N]> {
        self.refuse_snapshot()?;
        let mut found = [slice_from_raw_parts_mut(null_mut::<T>(), 0); N];
        for (index, name) in names.into_iter().enumerate() {
            found[index] = self.elements(name, false)?;
            if found[..index].iter().any(|other| other.addr() == found[index].addr()) {
                return Err(Error::refused(libc::EINVAL, format!("{name:?} is asked for twice")));
            }
        }
        // SAFETY: as in `get`. Objects that start apart do not overlap, and `&mut self` excludes
        // all other references into the space.
        Ok(found.map(|elements| unsafe { &mut *elements }))
    }

    /// Frees a variable of the current space.
    pub fn remove(&mut self, name: &str) -> Result<()> {
        self.free(Some(name.as_bytes()), None)
    }

    /// The names and sizes of the current space's variables, sorted.
    pub fn variables(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let names = self.held.get(&self.current).into_iter().flat_map(|held| held.names.values());
        names.map(|name| (&name.name[..], name.object.size))
    }

    pub(super) fn refuse_snapshot(&self) -> Result<()> {
        let why = || format!("space {} is a snapshot, which is for reading only", self.current);
        (!self.in_window()?.is_snapshot())
            .then_some(())
            .ok_or_else(|| Error::refused(libc::EACCES, why()))
    }

    pub(super) fn elements<T>(&self, name: &str, private: bool) -> Result<*mut [T]> {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= ALIGN) };
        let Name { object, layout, .. } = self.named(name.as_bytes())?;
        let (address, size) = (address_of(object), object.size);
        if private != (*layout != 0) {
            let why =
                format!("{name:?} is {} private domain", if private { "in no" } else { "in a" });
            return Err(Error::refused(libc::EACCES, why));
        }
        if !size.is_multiple_of(size_of::<T>() as u64) {
            let why = format!(
                "the {size} bytes of {name:?} are no array of `{}`",
                std::any::type_name::<T>()
            );
            return Err(Error::refused(libc::EINVAL, why));
        }
        Ok(slice_from_raw_parts_mut(
            with_exposed_provenance_mut(address),
            size as usize / size_of::<T>(),
        ))
    }

    /// The size of a variable of any space, after the address that it has whenever that is current.
    pub fn find(&mut self, space: SpaceId, name: &[u8]) -> Result<(usize, u64)> {
        self.refuse_child().and_then(|()| self.hold(space))?;
        let found = self.held[&space].names.get(name).map(|name| name.object);
        self.hand_over(space);
        found.map(|it| (address_of(&it), it.size)).ok_or_else(|| no_variable(space, name))
    }

    /// In a forked child, the parent's checkpoints change the image under the window.
    pub(super) fn in_window(&self) -> Result<&Held> {
        self.refuse_child()?;
        let empty = || Error::refused(libc::EIO, "a failed switch has left no space in the window");
        let held = self.held.get(&self.current);
        held.filter(|held| held.is_in_window() && held.swapped.is_none()).ok_or_else(empty)
    }

    fn named(&self, name: &[u8]) -> Result<&Name> {
        self.in_window()?.names.get(name).ok_or_else(|| no_variable(self.current, name))
    }

    /// As [`variable`](Self::variable), in any space, perhaps with no name. Returns the address that
    /// the object has whenever that space is current.
    pub fn allocate(&mut self, space: SpaceId, name: Option<&[u8]>, size: u64) -> Result<usize> {
        self.allocate_marked(space, name, size, 0).map(|(address, _)| address)
    }

    /// Also says whether the object is new.
    pub(super) fn allocate_marked(
        &mut self,
        space: SpaceId,
        name: Option<&[u8]>,
        size: u64,
        mark: u64,
    ) -> Result<(usize, bool)> {
        if size == 0 {
            return Err(Error::refused(libc::EINVAL, "a variable cannot have size 0"));
        } else if size > SPACE_LIMIT {
            return Err(Error::refused(
                libc::ENOMEM,
                format!("{size} bytes exceed a space's 1 TiB"),
            ));
        } else if name.is_some_and(|name| name.len() > MAX_NAME) {
            let why = format!("a variable's name has at most {MAX_NAME} bytes");
            return Err(Error::refused(libc::ENAMETOOLONG, why));
        }
        self.with_awake(space, |held, swap| {
            if let Some(old) = name.and_then(|name| held.names.get(name)) {
                let how = match old {
                    Name { layout, .. } if *layout != mark => "in another domain".into(),
                    Name { object, .. } if object.size != size => {
                        format!("with {} bytes", object.size)
                    }
                    Name { object, .. } => return Ok((address_of(object), false)),
                };
                let why = format!("space {space} has a variable {} {how}", shown(&old.name));
                return Err(Error::refused(libc::EEXIST, why));
            }
            held.make_room(size, swap)?;
            let mut locked = held.pool.lock()?;
            let object = match mark == 0 && size <= BLOCK {
                true => locked.alloc(None, size, 0)?,
                false => locked.alloc_blocks(size)?,
            };
            if let Some(name) = name {
                held.names.insert(name.into(), locked.name(object, name, mark)?);
            }
            Ok((address_of(&object), true))
        })
    }

    /// Frees the object of the current space that has this name, this address, or both.
    pub fn free(&mut self, name: Option<&[u8]>, address: Option<usize>) -> Result<()> {
        let is_there = |name: &&Name| address.is_none_or(|at| at == address_of(&name.object));
        let named = match (name, address) {
            (None, None) => {
                return Err(Error::refused(libc::EINVAL, "neither a name nor an address"));
            }
            (None, _) => self.in_window()?.names.values().find(is_there),
            (Some(name), _) => Some(Some(self.named(name)?).filter(is_there).ok_or_else(|| {
                let why = format!("the variable {} is not at that address", shown(name));
                Error::refused(libc::EINVAL, why)
            })?),
        };
        let (named, views) = (named.cloned(), self.views);
        named.iter().try_for_each(|name| self.may_change(name.layout))?;
        self.with_awake(self.current, |held, _| {
            let Some(name) = &named else {
                let offset = address.unwrap_or(0).wrapping_sub(WINDOW) as u64;
                let is_record = held.names.values().any(|name| name.record.offset == offset);
                if is_record || !(BLOCK..held.pool.mapping.size()).contains(&offset) {
                    return Err(held.pool.refuse(libc::EINVAL, "no object is at that address"));
                }
                return held.pool.lock()?.free(None, offset);
            };
            let mut locked = held.pool.lock()?;
            locked.free(None, name.record.offset)?;
            held.names.remove(&name.name);
            locked.free(None, name.object.offset)
        })?;
        if let Some((name, held)) = named.zip(self.held.get_mut(&self.current)) {
            held.wipe(views, |pages| *pages == pages_of(&name));
        }
        Ok(())
    }
}
