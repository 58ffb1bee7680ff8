//! Tells which of the descriptors that look alike share an open file description.

use std::cmp::Ordering;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::num::NonZeroU32;

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};

use crate::sys::descriptor;
use crate::sys::proc::Fields;
use crate::sys::task::Task;

/// A descriptor, and a thread that has it.
pub type Held = (Task, i32);

/// Without `kcmp`, each descriptor is compared with all others of its kind, up to this many.
const FEW: usize = 4;
/// Positions from here on are marks, if [`Marks`] has that many. Every file system allows them.
const FIRST_MARK: u64 = 0x7f00_0000;

/// One descriptor of each description, with that description's index, in the order of `kcmp`.
#[derive(Default)]
pub struct Alike(Vec<Member>);

struct Member {
    held: Held,
    index: u32,
    rank: Option<NonZeroU32>,
}

/// The places that descriptors had among many alike at the last commit. They mostly keep their order,
/// and to check one takes two calls of `kcmp`.
pub type Ranks = foldhash::HashMap<Held, NonZeroU32>;

impl Alike {
    pub fn first(&self) -> Option<usize> {
        self.0.first().map(|first| first.index as usize)
    }

    pub fn ranks(&self) -> impl Iterator<Item = (Held, NonZeroU32)> {
        self.0
            .iter()
            .filter(|_| self.0.len() > FEW)
            .map(|member| member.held)
            .zip((1..).filter_map(NonZeroU32::new))
    }

    /// The place of a new description, if its old `rank` still tells that.
    fn old_place(&self, held: Held, rank: NonZeroU32) -> Option<usize> {
        let place = self.0.partition_point(|member| member.rank < Some(rank));
        let is = |member: Option<&Member>, order| {
            member.is_none_or(|it| descriptor::compare(it.held, held).is_ok_and(|is| is == order))
        };
        (is(self.0[..place].last(), Ordering::Less) && is(self.0.get(place), Ordering::Greater))
            .then_some(place)
    }

    /// The index of the description of `held`. If that is new, it becomes `index`. `take` makes a
    /// duplicate, and `marks` is given for a regular file.
    pub fn find_or_add(
        &mut self,
        (held, index): (Held, usize),
        ranks: &Ranks,
        take: impl Fn() -> io::Result<File>,
        marks: Option<&mut Marks>,
    ) -> io::Result<usize> {
        let (mut may_ask, rank) = (true, ranks.get(&held).copied());
        let order = |other: &Member| {
            descriptor::compare(other.held, held)
                .inspect_err(|_| may_ask = false)
                .unwrap_or(Ordering::Equal)
        };
        let known = rank.and_then(|rank| self.old_place(held, rank));
        let place = match known.map_or_else(|| self.0.binary_search_by(order), Err) {
            Ok(same) if may_ask => return Ok(self.0[same].index as usize),
            Err(place) if may_ask => place,
            _ => {
                let others: Vec<_> = self.0.iter().map(|other| other.held).collect();
                if let Some(same) = find_by_flags(&others, &take()?)? {
                    return Ok(self.0[same].index as usize);
                } else if let Some(marks) = marks.filter(|_| others.len() >= FEW) {
                    return marks.add(take()?, index).and(Ok(index));
                }
                others.len()
            }
        };
        self.0.insert(place, Member { held, index: index as u32, rank });
        Ok(index)
    }
}

/// Descriptions that are known by a position which the tracer has given them, until this is
/// dropped. Each has its true position and its index.
#[derive(Default)]
pub struct Marks(Vec<(File, u64, usize)>);

impl Marks {
    fn add(&mut self, mut file: File, index: usize) -> io::Result<()> {
        let position = file.stream_position()?;
        file.seek(SeekFrom::Start(FIRST_MARK + self.0.len() as u64))?;
        self.0.push((file, position, index));
        Ok(())
    }

    pub fn true_position(&self, index: usize) -> Option<u64> {
        Some(self.0[self.0.binary_search_by_key(&index, |mark| mark.2).ok()?].1)
    }

    /// The index of the description of `held`, if that has a mark.
    pub fn find(&self, held: Held) -> io::Result<Option<usize>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let position = Fields::of_descriptor(held.0, held.1)?.position()?;
        match self.0.get(position.wrapping_sub(FIRST_MARK) as usize) {
            Some((file, _, index)) => Ok(find_by_flags(&[held], file)?.and(Some(*index))),
            None => Ok(None),
        }
    }
}

impl Drop for Marks {
    fn drop(&mut self) {
        for (file, position, _) in &mut self.0 {
            // It has been there before.
            let _ = file.seek(SeekFrom::Start(*position));
        }
    }
}

/// Whether `held` shares its description with `other`, of which `take` makes a duplicate.
pub fn are_same(held: Held, other: Held, take: impl Fn() -> io::Result<File>) -> io::Result<bool> {
    match descriptor::compare(held, other) {
        Ok(order) => Ok(order.is_eq()),
        Err(_) => Ok(find_by_flags(&[held], &take()?)?.is_some()),
    }
}

/// The one of `others` whose flags change with those of `file`.
fn find_by_flags(others: &[Held], file: &File) -> io::Result<Option<usize>> {
    let all_flags = || -> io::Result<Vec<_>> {
        others.iter().map(|&(task, fd)| Fields::of_descriptor(task, fd)?.flags()).collect()
    };
    let (flags, before) = (fcntl_getfl(file)?, all_flags()?);
    fcntl_setfl(file, flags ^ OFlags::NONBLOCK)?;
    let after = all_flags();
    fcntl_setfl(file, flags)?;
    Ok(before.iter().zip(after?).position(|(&before, after)| before != after))
}
