//! Bringing all that a root leads to up to today's types, in one transaction.

use std::any::type_name;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::form::{Age, Converter, Form, Make, Plan, Stored};
use super::reader::Object;
use super::{Persistent, Reader, Transaction};
use crate::pool::layout::fingerprint;
use crate::{Error, Result};

/// A type that has taken the place of another. It says so with `#[pmo(from = Old)]`.
///
/// ```
/// use pmo::{Migrate, Persistent, Transaction};
///
/// #[derive(Persistent)]
/// struct Seconds(u32);
///
/// #[derive(Persistent)]
/// #[pmo(from = Seconds)]
/// struct Timeout { millis: u64 }
///
/// impl Migrate<Seconds> for Timeout {
///     fn migrate(_: &mut Transaction<'_>, old: Seconds) -> pmo::Result<Self> {
///         Ok(Self { millis: 1000 * u64::from(old.0) })
///     }
/// }
/// ```
pub trait Migrate<Old>: Sized {
    /// The value that replaces `old`. What that owns and this does not keep is to be disposed of.
    fn migrate(tx: &mut Transaction<'_>, old: Old) -> Result<Self>;
}

pub(super) type Visit<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// What a handle names: one value, or a collection of them.
pub struct Target {
    pub(super) name: &'static str,
    pub(super) values: Form,
    /// Given that of the values, the fingerprints of the object that is named, and of its parts.
    pub(super) layouts: fn(u64) -> Vec<u64>,
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    /// Gives the object today's type and size, and returns its new ObjectID.
    One(fn(&mut Transaction<'_>, &Object<'_>) -> Result<u64>),
    Many {
        /// Visits the values, which are stored as told.
        each: fn(&Reader<'_>, u64, Stored, Visit<'_>) -> Result<()>,
        /// Replaces them with today's, which follow each other in the same order.
        replace: fn(&mut Transaction<'_>, u64, Stored, &[u8]) -> Result<()>,
    },
}

impl Target {
    pub(super) fn one<T: Persistent>() -> Self {
        let retype = |tx: &mut Transaction<'_>, object: &Object<'_>| {
            tx.retype(object, T::SIZE as u64, T::LAYOUT, |all| T::fields(0, all))
        };
        Self {
            name: type_name::<T>(),
            values: T::form(),
            layouts: |own| vec![own],
            kind: Kind::One(retype),
        }
    }
}

type Describe = fn() -> Target;

/// All types that a root can lead to.
pub(super) struct Schema {
    targets: Vec<Rc<Target>>,
    /// By the address of the function that describes it, an index of `targets`.
    known: HashMap<usize, usize>,
}

impl Schema {
    pub fn of<T: Persistent>() -> Self {
        let mut schema = Self { targets: Vec::new(), known: HashMap::new() };
        schema.index(Target::one::<T>);
        schema
    }

    /// A fingerprint of all of them.
    pub fn fingerprint(&self) -> u64 {
        let layouts = self.targets.iter().map(|it| (it.layouts)(it.values.today().layout)[0]);
        fingerprint("schema", &layouts.collect::<Vec<_>>())
    }

    fn index(&mut self, describe: Describe) -> usize {
        if let Some(&index) = self.known.get(&(describe as usize)) {
            return index;
        }
        let target = Rc::new(describe());
        let is_same = |other: &Rc<Target>| {
            other.name == target.name && other.values.today() == target.values.today()
        };
        let index = self.targets.iter().position(is_same).unwrap_or(self.targets.len());
        self.known.insert(describe as usize, index);
        if index == self.targets.len() {
            self.targets.push(target.clone());
            self.add_links(&target.values);
        }
        index
    }

    fn add_links(&mut self, form: &Form) {
        match form {
            Form::Fixed(_) | Form::Link(_, None) => {}
            Form::Link(_, Some(target)) => drop(self.index(*target)),
            Form::Option(inner) | Form::Array(inner, _) | Form::Replaced { new: inner, .. } => {
                self.add_links(inner)
            }
            Form::Tuple(parts) => parts.iter().for_each(|part| self.add_links(part)),
            Form::Record { variants, .. } => {
                for field in variants.iter().flat_map(|(_, fields)| fields) {
                    self.add_links(&field.form);
                    field.aim.map(|target| self.index(target));
                }
            }
        }
    }
}

/// A pool that is only checked, or one that is changed.
pub(super) enum Side<'s, 'a> {
    Reading(&'s Reader<'a>),
    Writing(&'s mut Transaction<'a>),
}

/// How to read the objects of one target that have one fingerprint.
struct Way {
    target: Rc<Target>,
    stored: Stored,
    is_outdated: bool,
    plan: Plan,
}

struct Walk<'s, 'a> {
    side: Side<'s, 'a>,
    schema: Schema,
    ways: HashMap<(usize, u64, Option<usize>), Option<Rc<Way>>>,
    /// Where each object that was reached is now.
    places: HashMap<u64, u64>,
    /// Objects whose values are still to be read. A single value's old bytes come along.
    work: Vec<(Rc<Way>, u64, Vec<u8>)>,
    /// Objects that are not what their handle says, with their fingerprint and that type.
    misfits: Vec<(u64, u64, &'static str)>,
}

/// Migrates all that `root` leads to, or fails if there is an object of no known form.
pub(super) fn walk(side: Side<'_, '_>, schema: Schema, root: u64) -> Result<()> {
    let (ways, places, work, misfits) = Default::default();
    let mut walk = Walk { side, schema, ways, places, work, misfits };
    walk.reach(Some(0), None, root)?;
    while let Some((way, oid, bytes)) = walk.work.pop() {
        walk.convert(&way, oid, bytes)?;
    }
    // In a pool of release 0.1, a stale handle may name an object that is really another's.
    let layouts = walk.schema.targets.iter().map(|it| (it.layouts)(it.values.today().layout));
    let parts: HashSet<u64> = layouts
        .flat_map(|layouts| layouts.into_iter().skip(1))
        .chain(crate::pool::layout::LENT)
        .collect();
    let is_stale = |oid: &u64, layout| {
        *oid != root && (walk.places.contains_key(oid) || parts.contains(layout))
    };
    match walk.misfits.iter().find(|(oid, layout, _)| !is_stale(oid, layout)) {
        None => Ok(()),
        Some((oid, _, name)) => Err(walk.refuse(
            libc::EINVAL,
            format!(
                "the object {oid:#x} was not stored with the layout that `{name}` has now, nor with \
                 one that it is known to have had; mark new fields `#[pmo(added)]`, or name the \
                 old type in `#[pmo(from = ...)]`"
            ),
        )),
    }
}

impl<'a> Walk<'_, 'a> {
    fn reader(&self) -> &Reader<'a> {
        match &self.side {
            Side::Reading(reader) => reader,
            Side::Writing(tx) => tx,
        }
    }

    fn tx(&mut self) -> Result<&mut Transaction<'a>> {
        if let Side::Reading(_) = self.side {
            let why =
                "it holds older types than this program's; open it for writing once to migrate it";
            return Err(self.refuse(libc::EACCES, why.into()));
        }
        let Side::Writing(tx) = &mut self.side else { unreachable!() };
        Ok(tx)
    }

    fn refuse(&self, errno: i32, why: String) -> Error {
        self.reader().pools[0].attachment.refuse(errno, why)
    }

    fn way(&mut self, index: usize, aim: Option<Describe>, layout: u64) -> Option<Rc<Way>> {
        let target = &self.schema.targets[index];
        let find = || {
            let mut age = Age::find(&target.values, |it| (target.layouts)(it.layout)[0] == layout)?;
            let (stored, is_outdated) = (age.of(&target.values), !age.is_today());
            let plan = Plan::new(&target.values, &mut age, aim);
            Some(Rc::new(Way { target: target.clone(), stored, is_outdated, plan }))
        };
        self.ways.entry((index, layout, aim.map(|aim| aim as usize))).or_insert_with(find).clone()
    }

    /// Notes an object of the target with `index`, or of any, and returns its new ObjectID.
    fn reach(&mut self, index: Option<usize>, aim: Option<Describe>, oid: u64) -> Result<u64> {
        if let Some(&place) = self.places.get(&oid) {
            return Ok(place);
        }
        let label = &self.reader().pools[0].attachment.label;
        // Other pools migrate by themselves, and a handle that dangles goes on doing so.
        let (object, layout) =
            match label.answers_to((oid >> 32) as u32).then(|| self.reader().any_object(oid)) {
                Some(Err(error)) if error.errno() != libc::EINVAL => return Err(error),
                Some(Ok(found)) => found,
                _ => return Ok(oid),
            };
        let candidates = index.map_or(0..self.schema.targets.len(), |index| index..index + 1);
        let ways = candidates.filter_map(|index| self.way(index, aim, layout));
        let Some(way) = ways.min_by_key(|way| way.is_outdated) else {
            self.misfits.extend(index.map(|index| (oid, layout, self.schema.targets[index].name)));
            return Ok(oid);
        };
        let (mut place, mut bytes) = (oid, Vec::new());
        if let Kind::One(retype) = way.target.kind {
            bytes = object.bytes(0, way.stored.size as u64)?;
            if way.is_outdated {
                place = retype(self.tx()?, &object)?;
            }
        }
        self.places.extend([(oid, place), (place, place)]);
        if way.is_outdated || way.plan.has_links() {
            self.work.push((way, place, bytes));
        }
        Ok(place)
    }

    fn convert(&mut self, way: &Way, oid: u64, mut old: Vec<u8>) -> Result<()> {
        let (mut count, old_size, new_size) = (1, way.plan.old, way.plan.new);
        let pool = &self.reader().pools[0].attachment;
        if let Kind::Many { each, .. } = way.target.kind {
            count = 0;
            each(self.reader(), oid, way.stored, &mut |value| {
                old.try_reserve(value.len())
                    .map_err(|_| pool.fault(crate::heap::Fault::NoMemory))?;
                old.extend_from_slice(value);
                count += 1;
                Ok(())
            })?;
        }
        let mut new = pool.buffer((count * new_size) as u64)?;
        for index in 0..count {
            let (old, new) =
                (&old[index * old_size..][..old_size], &mut new[index * new_size..][..new_size]);
            if way.plan.run(old, new, self)?.is_none() {
                return Err(self.reader().any_object(oid)?.0.damaged("holds an invalid value"));
            }
        }
        match way.target.kind {
            _ if !way.is_outdated && new == old => Ok(()),
            Kind::Many { replace, .. } => replace(self.tx()?, oid, way.stored, &new),
            Kind::One(_) => {
                let (object, _) = self.reader().any_object(oid)?;
                self.tx()?.write(&object, 0, &new)
            }
        }
    }
}

impl Converter for Walk<'_, '_> {
    fn link(&mut self, [target, aim]: [Option<Describe>; 2], oid: u64) -> Result<u64> {
        let index = target.map(|target| self.schema.index(target));
        self.reach(index, aim, oid)
    }

    fn make(&mut self, make: Make, old: &[u8], new: &mut [u8]) -> Result<()> {
        make(self.tx()?, old, new)
    }
}
