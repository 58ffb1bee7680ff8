//! Finding, and on request freeing, what no root reaches; and finding ObjectIDs that dangle.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::heap::BLOCK;
use crate::pool::process::Process;
use crate::pool::references::{Graph, Ids, Reference};
use crate::pool::references::{Outside, Unread};
use crate::pool::turn::Turn;
use crate::pool::{Home, MAX_SIZE, Pool, transaction as thread};
use crate::store::{Key, Progress};
use crate::{Error, Result};

/// Options for [`Home::collect`].
#[derive(Clone, Default)]
#[must_use]
pub struct CollectOptions<'a> {
    free: bool,
    ignore_unread: bool,
    key: Option<&'a Key>,
    progress: Progress,
}

impl<'a> CollectOptions<'a> {
    /// Frees the garbage, in one transaction over all the pools, which nobody may have attached.
    pub fn free(self, free: bool) -> Self {
        Self { free, ..self }
    }

    /// Frees even though some other pool cannot be read: it is known not to refer to these.
    pub fn ignore_unread(self, ignore_unread: bool) -> Self {
        Self { ignore_unread, ..self }
    }

    /// Reads with `key` those pools that are encrypted.
    pub fn key(self, key: impl Into<Option<&'a Key>>) -> Self {
        Self { key: key.into(), ..self }
    }

    /// Tells `progress` how far the search has come.
    pub fn progress(self, progress: &Progress) -> Self {
        Self { progress: progress.clone(), ..self }
    }
}

/// What [`Home::collect`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Collection {
    /// The objects that nothing reaches, by ObjectID.
    pub garbage: Vec<Garbage>,
    /// The references of reachable objects that lead to no live object.
    pub dangling: Vec<Dangling>,
    /// The other pools that could not be searched.
    pub unread: Vec<Unread>,
}

/// An object that nothing reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Garbage {
    /// Its ObjectID.
    pub oid: u64,
    /// Its bytes.
    pub size: u64,
}

/// An ObjectID of an object that was freed, or in a pool that is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dangling {
    /// The ObjectID of the place that holds it.
    pub at: u64,
    /// What that place holds.
    pub oid: u64,
    /// Whether a type declares the place an ObjectID. If not, it only looks like one.
    pub declared: bool,
}

impl Home {
    /// Finds the objects in the pools `names` that cannot be reached from a root, from a pinned
    /// object, or from any object of the home's other pools. It looks at last commits.
    pub fn collect(&self, names: &[&str], options: &CollectOptions<'_>) -> Result<Collection> {
        let (mut targets, mut held) = (BTreeMap::new(), BTreeMap::new());
        for &name in BTreeSet::from_iter(names) {
            let (label, _) = self.peek(name)?;
            label.refuse_space(name)?;
            self.refuse_copy(name, label.id)?;
            targets.insert(name, label.id);
            if options.free {
                held.insert(label.id, self.attach_alone(name, options.key)?);
            }
        }
        if !options.free {
            return self.survey(&targets, options);
        }
        let mut turn = Turn::take_alone(held.values().map(|pool| &*pool.attachment))?;
        let found = self.survey(&targets, options)?;
        if let Some(Unread { name, cause }) =
            found.unread.first().filter(|_| !options.ignore_unread)
        {
            let why = format!("nothing was freed, since pool {name:?} may refer to it: {cause}");
            return Err(Error::refused(libc::EACCES, why));
        }
        thread::begin()?;
        let freed = found.garbage.iter().try_for_each(|&Garbage { oid, .. }| {
            let pool = &held[&((oid >> 32) as u32)].attachment;
            thread::change(pool, |pool, tx| pool.free(tx, u64::from(oid as u32)))
        });
        freed.or_else(|error| thread::abort().and(Err(error)))?;
        thread::commit().and_then(|()| turn.end()).map(|()| found)
    }

    fn key_for<'a>(&self, name: &str, key: Option<&'a Key>) -> Result<Option<&'a Key>> {
        let (_, summary) = self.peek(name)?;
        Ok(key.filter(|_| summary.encrypted))
    }

    fn attach_alone(&self, name: &str, key: Option<&Key>) -> Result<Pool> {
        let pool = Pool::options().home(self).key(self.key_for(name, key)?).attach(name)?;
        match Arc::strong_count(&pool.attachment) {
            1 => Ok(pool),
            _ => Err(pool.attachment.refuse(libc::EBUSY, "this process has it attached")),
        }
    }

    fn survey(
        &self,
        targets: &BTreeMap<&str, u32>,
        options: &CollectOptions<'_>,
    ) -> Result<Collection> {
        let labels = self.names()?.into_iter().filter_map(|name| Some(self.peek(&name).ok()?.0));
        let known = labels.flat_map(|label| label.ids());
        let (ids, mut graphs) = (Ids::new(known.chain(self.given_ids()?)), Graphs::default());
        let parts = targets.len() as u64 + 1;
        for (done, (name, &id)) in (0..).zip(targets) {
            options.progress.report(done, parts);
            graphs.0.insert(id, Graph::read(self, name, self.key_for(name, options.key)?, &ids)?);
        }
        let mut outside = Outside::default();
        outside.search(
            (self, Process::neighbour),
            targets,
            options.key,
            &options.progress.part(parts - 1, parts),
        )?;
        let reached = graphs.reach(&outside.oids);

        let (mut garbage, mut dangling) = (Vec::new(), Vec::new());
        let mut leaving = BTreeMap::<u32, Vec<Dangling>>::new();
        for (&id, graph) in &graphs.0 {
            let oid = |offset: u64| u64::from(id) << 32 | offset;
            for (object, &reached) in graph.objects.iter().zip(&reached[&id]) {
                if !reached {
                    garbage.push(Garbage { oid: oid(object.offset), size: object.size });
                    continue;
                }
                for it in graph.held_by(object).iter().filter(|it| is_plausible(it)) {
                    let found =
                        Dangling { at: oid(it.at.into()), oid: it.oid, declared: it.declared };
                    match graphs.pool_of(Some(graph), it.oid) {
                        Some(target) => {
                            dangling.extend(target.find(it.oid).is_none().then_some(found))
                        }
                        None => leaving.entry((it.oid >> 32) as u32).or_default().push(found),
                    }
                }
            }
        }
        for (id, references) in leaving {
            dangling.extend(self.dead_among(id, references, options.key));
        }
        dangling.sort_by_key(|it| it.at);
        Ok(Collection { garbage, dangling, unread: outside.unread })
    }

    /// Those `references` into the pool `id` that dangle; none, if that pool cannot be read.
    fn dead_among(
        &self,
        id: u32,
        mut references: Vec<Dangling>,
        key: Option<&Key>,
    ) -> Vec<Dangling> {
        let read =
            |name: String| Graph::read(self, &name, self.key_for(&name, key)?, &Ids::new([]));
        match self.name_of(id).and_then(read) {
            Ok(graph) => references.retain(|it| graph.find(it.oid).is_none()),
            Err(error) if error.errno() == libc::ENOENT => {}
            Err(_) => references.clear(),
        }
        references
    }
}

/// Bytes that only look like an ObjectID are worth a report if they are aligned and in range.
fn is_plausible(reference: &Reference) -> bool {
    reference.declared
        || (reference.at.is_multiple_of(8)
            && (BLOCK..MAX_SIZE).contains(&(reference.oid % MAX_SIZE)))
}

/// The pools that are being collected, by id.
#[derive(Default)]
struct Graphs(BTreeMap<u32, Graph>);

impl Graphs {
    /// The pool that `oid` names when it stands in `holder`.
    fn pool_of<'a>(&'a self, holder: Option<&'a Graph>, oid: u64) -> Option<&'a Graph> {
        let id = (oid >> 32) as u32;
        holder.filter(|graph| graph.label.answers_to(id)).or_else(|| self.0.get(&id))
    }

    /// For each object, whether an anchored one or one of `roots` leads to it.
    fn reach(&self, roots: &[u64]) -> BTreeMap<u32, Vec<bool>> {
        let locate = |holder, oid| {
            let graph = self.pool_of(holder, oid)?;
            Some((graph, graph.find(oid)?))
        };
        let mut work: Vec<_> = roots.iter().filter_map(|&oid| locate(None, oid)).collect();
        let mut reached = BTreeMap::new();
        for (&id, graph) in &self.0 {
            reached.insert(id, vec![false; graph.objects.len()]);
            let anchored =
                (0..graph.objects.len()).filter(|&at| graph.is_anchored(&graph.objects[at]));
            work.extend(anchored.map(|index| (graph, index)));
        }
        while let Some((graph, index)) = work.pop() {
            let marks = reached.entry(graph.label.id).or_default();
            if !std::mem::replace(&mut marks[index], true) {
                let references = graph.held_by(&graph.objects[index]);
                work.extend(references.iter().filter_map(|it| locate(Some(graph), it.oid)));
            }
        }
        reached
    }
}
