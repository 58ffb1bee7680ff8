//! The make-up of a stored type, and of each type that it may have been.
//!
//! A pool stores only a fingerprint. To read an object with another one, the types that today's
//! may have grown from are tried until one has that fingerprint.
#![allow(missing_docs, reason = "only the derive macro uses these")]

use super::Transaction;
use super::migrate::Target;
use crate::Result;
use crate::pool::layout::fingerprint;

/// Nobody's types have more earlier forms than this, and a search must end.
const MOST_AGES: usize = 1 << 20;

/// Writes the stored form of a new value, given that of an old one or nothing.
pub type Make = fn(&mut Transaction<'_>, &[u8], &mut [u8]) -> Result<()>;

/// How a stored form is made up.
pub enum Form {
    /// It has no parts, and never changes.
    Fixed(Stored),
    /// A handle with this fingerprint, and what it names if that is known.
    Link(u64, Option<fn() -> Target>),
    Option(Box<Form>),
    Array(Box<Form>, usize),
    Tuple(Vec<Form>),
    /// A struct or enum, with today's fingerprint.
    Record {
        layout: u64,
        is_enum: bool,
        variants: Vec<(&'static str, Vec<Field>)>,
    },
    /// `new` has taken the place of `old`.
    Replaced {
        new: Box<Form>,
        old: Box<Form>,
        make: Make,
    },
}

pub struct Field {
    pub name: &'static str,
    pub form: Form,
    /// For a field that was added later, its value in older data.
    pub added: Option<Make>,
    /// What the `Oid`s in it name, which their own type cannot tell.
    pub aim: Option<fn() -> Target>,
}

/// The fingerprint and size of a stored form.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stored {
    pub layout: u64,
    pub size: usize,
}

/// For each part of a type that can have grown, how many steps it lies behind. The default is today.
#[derive(Clone, Default)]
pub(super) struct Age(Vec<Choice>);

#[derive(Clone)]
struct Choice {
    part: (u64, usize),
    behind: usize,
    most: usize,
}

const VARIANTS: usize = usize::MAX;
const REPLACEMENT: usize = usize::MAX - 1;

impl Age {
    /// The age at which `form` is `wanted`.
    pub fn find(form: &Form, wanted: impl Fn(Stored) -> bool) -> Option<Self> {
        let mut age = Self::default();
        for _ in 0..MOST_AGES {
            if wanted(age.of(form)) {
                return Some(age);
            }
            while age.0.last()?.behind == age.0.last()?.most {
                age.0.pop();
            }
            age.0.last_mut()?.behind += 1;
        }
        None
    }

    pub fn is_today(&self) -> bool {
        self.0.iter().all(|choice| choice.behind == 0)
    }

    fn behind(&mut self, part: (u64, usize), most: usize) -> usize {
        let known = self.0.iter().find(|choice| choice.part == part).map(|choice| choice.behind);
        if known.is_none() && most > 0 {
            self.0.push(Choice { part, behind: 0, most });
        }
        known.unwrap_or(0)
    }

    /// Each of `fields`, with whether it exists at this age. They were added in their order.
    fn present<'a>(&mut self, part: (u64, usize), fields: &'a [Field]) -> Vec<(&'a Field, bool)> {
        let added = fields.iter().filter(|field| field.added.is_some()).count();
        let (kept, mut seen) = (added - self.behind(part, added), 0);
        let exists = |field: &'a Field| {
            seen += usize::from(field.added.is_some());
            (field, field.added.is_none() || seen <= kept)
        };
        fields.iter().map(exists).collect()
    }

    fn is_replaced(&mut self, new: &Form) -> bool {
        self.behind((new.today().layout, REPLACEMENT), 1) == 0
    }

    /// What `form` was at this age. This repeats what the implementations of `Persistent` compute.
    pub fn of(&mut self, form: &Form) -> Stored {
        let (layout, size) = match form {
            Form::Fixed(stored) => return *stored,
            Form::Replaced { new, old, .. } => {
                let form = if self.is_replaced(new) { new } else { old };
                return self.of(form);
            }
            Form::Link(layout, _) => (*layout, 8),
            Form::Option(inner) => {
                let inner = self.of(inner);
                (fingerprint("Option", &[inner.layout]), 1 + inner.size)
            }
            Form::Array(inner, count) => {
                let inner = self.of(inner);
                (fingerprint("array", &[inner.layout, *count as u64]), count * inner.size)
            }
            Form::Tuple(parts) => {
                let (layouts, sizes): (Vec<_>, Vec<_>) =
                    parts.iter().map(|part| self.of(part)).map(|it| (it.layout, it.size)).unzip();
                (fingerprint("tuple", &layouts), sizes.iter().sum())
            }
            Form::Record { layout, is_enum, variants } => {
                let count = variants.len() - self.behind((*layout, VARIANTS), variants.len() - 1);
                let (mut layouts, mut largest) = (Vec::new(), 0);
                for (number, (name, fields)) in variants[..count].iter().enumerate() {
                    let (mut parts, mut size) = (Vec::new(), 0);
                    for (field, _) in
                        self.present((*layout, number), fields).iter().filter(|it| it.1)
                    {
                        let stored = self.of(&field.form);
                        parts.push(fingerprint(field.name, &[stored.layout]));
                        size += stored.size;
                    }
                    layouts.push(fingerprint(name, &parts));
                    largest = largest.max(size);
                }
                (fingerprint("", &layouts), 2 * usize::from(*is_enum) + largest)
            }
        };
        Stored { layout, size }
    }
}

impl Form {
    pub(super) fn today(&self) -> Stored {
        Age::default().of(self)
    }
}

/// The way from the bytes of one age to today's, worked out once for all values.
pub(super) struct Plan {
    pub old: usize,
    pub new: usize,
    step: Step,
}

enum Step {
    Copy,
    /// What it names, and what the `Oid`s in that name.
    Link([Option<fn() -> Target>; 2]),
    /// The parts lie one after another, repeated this often.
    Parts(Vec<Plan>, usize),
    /// A number of this many bytes says which plan the rest follows.
    Choice(usize, Vec<Plan>),
    /// The first plan gives what `Make` takes, and the second describes what it gives.
    Make(Box<Plan>, Make, Box<Plan>),
}

impl Plan {
    pub fn new(form: &Form, age: &mut Age, aim: Option<fn() -> Target>) -> Self {
        let step = match form {
            Form::Fixed(_) => Step::Copy,
            Form::Link(_, target) => Step::Link([target.or(aim), target.and(aim)]),
            Form::Option(inner) => {
                Step::Choice(1, vec![Self::parts(Vec::new()), Self::new(inner, age, aim)])
            }
            Form::Array(inner, count) => Step::Parts(vec![Self::new(inner, age, aim)], *count),
            Form::Tuple(parts) => {
                return Self::parts(parts.iter().map(|it| Self::new(it, age, aim)).collect());
            }
            Form::Replaced { new, .. } if age.is_replaced(new) => return Self::new(new, age, aim),
            Form::Replaced { new, old, make } => {
                return Self::made(Self::new(old, age, None), *make, new, None);
            }
            Form::Record { layout, is_enum, variants } => {
                let count = variants.len() - age.behind((*layout, VARIANTS), variants.len() - 1);
                let mut plans = Vec::new();
                for (number, (_, fields)) in variants[..count].iter().enumerate() {
                    let present = age.present((*layout, number), fields).into_iter();
                    let plan =
                        |(field, exists): (&Field, bool)| match field.added.filter(|_| !exists) {
                            Some(make) => {
                                Self::made(Self::parts(Vec::new()), make, &field.form, field.aim)
                            }
                            None => Self::new(&field.form, age, field.aim),
                        };
                    plans.push(Self::parts(present.map(plan).collect()));
                }
                Step::Choice(2 * usize::from(*is_enum), plans)
            }
        };
        Self { old: age.of(form).size, new: form.today().size, step }
    }

    fn parts(parts: Vec<Self>) -> Self {
        let (old, new) = (parts.iter().map(|it| it.old).sum(), parts.iter().map(|it| it.new).sum());
        Self { old, new, step: Step::Parts(parts, 1) }
    }

    fn made(from: Self, make: Make, form: &Form, aim: Option<fn() -> Target>) -> Self {
        let made = Self::new(form, &mut Age::default(), aim);
        Self { old: from.old, new: made.new, step: Step::Make(from.into(), make, made.into()) }
    }

    pub fn has_links(&self) -> bool {
        match &self.step {
            Step::Copy => false,
            Step::Link(_) | Step::Make(..) => true,
            Step::Parts(plans, _) | Step::Choice(_, plans) => plans.iter().any(Self::has_links),
        }
    }

    /// Fills `new`, which is zeros. `None` if `old` is the stored form of no value.
    pub fn run(&self, old: &[u8], new: &mut [u8], with: &mut dyn Converter) -> Result<Option<()>> {
        match &self.step {
            Step::Copy => new.copy_from_slice(old),
            Step::Link(target) => {
                let oid = u64::from_le_bytes(old.try_into().unwrap_or_default());
                new.copy_from_slice(&with.link(*target, oid)?.to_le_bytes());
            }
            Step::Parts(parts, count) => {
                let (mut from, mut to) = (0, 0);
                for part in (0..*count).flat_map(|_| parts) {
                    if part
                        .run(&old[from..][..part.old], &mut new[to..][..part.new], with)?
                        .is_none()
                    {
                        return Ok(None);
                    }
                    (from, to) = (from + part.old, to + part.new);
                }
            }
            &Step::Choice(width, ref plans) => {
                let number =
                    old[..width].iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
                let Some(plan) = plans.get(number) else { return Ok(None) };
                new[..width].copy_from_slice(&old[..width]);
                return plan.run(&old[width..][..plan.old], &mut new[width..][..plan.new], with);
            }
            Step::Make(from, make, made) => {
                let (mut input, mut output) = (vec![0; from.new], vec![0; made.old]);
                if from.run(old, &mut input, &mut KeepingLinks(with))?.is_none() {
                    return Ok(None);
                }
                with.make(*make, &input, &mut output)?;
                return made.run(&output, new, with);
            }
        }
        Ok(Some(()))
    }
}

/// What running a plan needs of the pool.
pub(super) trait Converter {
    /// The ObjectID that takes the place of `oid`.
    fn link(&mut self, targets: [Option<fn() -> Target>; 2], oid: u64) -> Result<u64>;
    fn make(&mut self, make: Make, old: &[u8], new: &mut [u8]) -> Result<()>;
}

/// The program's conversion gets the old value's objects as they are.
struct KeepingLinks<'a>(&'a mut dyn Converter);

impl Converter for KeepingLinks<'_> {
    fn link(&mut self, _: [Option<fn() -> Target>; 2], oid: u64) -> Result<u64> {
        Ok(oid)
    }

    fn make(&mut self, make: Make, old: &[u8], new: &mut [u8]) -> Result<()> {
        self.0.make(make, old, new)
    }
}
