//! A B+ tree of keys and values as bytes.
//!
//! The head holds the length, the ObjectID of the top node, and the number of levels of branches.
//! A branch's entry has the lowest key that its child may hold, but for the first, whose cell means
//! nothing. No node but the top one is ever empty.

use super::form::Stored;
use super::node::{Cells, Format, LONG_KEY, Node, Probe};
use super::reader::Object;
use super::{Reader, Transaction};
use crate::Result;
use crate::derive::layout;
use crate::pool::Fields;
use crate::pool::transaction::doom;

/// No tree in a pool is higher, so damage cannot lead round in circles.
const MOST_LEVELS: u64 = 32;

/// The objects of the trees with one type of key and of value.
#[derive(Clone, Copy)]
pub(super) struct Formats {
    pub head: u64,
    pub branch: Format,
    pub leaf: Format,
}

impl Formats {
    pub const fn new(
        key: u64,
        cells: Cells,
        value: Stored,
        fields: fn(usize, &mut Fields),
    ) -> Self {
        Self {
            head: layout("POrderedMap head", &[key, value.layout]),
            branch: Format::new(layout("POrderedMap branch", &[key]), cells, 8, |at, all| {
                all.oid(at)
            }),
            leaf: Format::new(
                layout("POrderedMap leaf", &[key, value.layout]),
                cells,
                value.size,
                fields,
            ),
        }
    }

    pub fn layouts(&self) -> Vec<u64> {
        vec![self.head, self.branch.layout, self.leaf.layout, LONG_KEY]
    }
}

pub(super) struct Tree<'a, 'f> {
    pub head: Object<'a>,
    pub len: u64,
    top: u64,
    levels: u64,
    pub formats: &'f Formats,
}

/// The branches from the top down, each with the index of the child that was taken.
type Path<'a, 'f> = Vec<(Node<'a, 'f>, u64)>;

impl<'a, 'f> Tree<'a, 'f> {
    /// Makes `head` that of an empty tree.
    pub fn start(tx: &mut Transaction<'a>, head: Object<'a>, formats: &'f Formats) -> Result<Self> {
        let top = formats.leaf.make(tx, &head, &[])?.oid();
        let tree = Self { head, len: 0, top, levels: 0, formats };
        tree.store(tx).map(|()| tree)
    }

    #[inline]
    pub fn open(head: Object<'a>, formats: &'f Formats) -> Result<Self> {
        match (head.word(0)?, head.word(8)?, head.word(16)?) {
            (len, top, levels @ ..=MOST_LEVELS) => Ok(Self { head, len, top, levels, formats }),
            _ => Err(head.damaged("is a tree with too many levels")),
        }
    }

    fn store(&self, tx: &mut Transaction<'_>) -> Result<()> {
        tx.put(&self.head, 0, &(self.len, self.top, self.levels))
    }

    /// Goes down to the child that `choose` names in each branch.
    #[inline]
    pub fn descend(
        &self,
        reader: &Reader<'a>,
        mut choose: impl FnMut(&Node<'a, 'f>) -> Result<u64>,
        mut passed: impl FnMut(Node<'a, 'f>, u64),
    ) -> Result<Node<'a, 'f>> {
        let mut oid = self.top;
        for _ in 0..self.levels {
            let branch = self.formats.branch.open(reader, oid)?;
            if branch.count == 0 {
                return Err(branch.object.damaged("is a branch with no child"));
            }
            let index = choose(&branch)?;
            oid = branch.child(index)?;
            passed(branch, index);
        }
        self.formats.leaf.open(reader, oid)
    }

    /// The leaf for `key`, the index at which that is or would be, and whether it is.
    #[inline]
    pub fn find(
        &self,
        reader: &Reader<'a>,
        key: &[u8],
        passed: impl FnMut(Node<'a, 'f>, u64),
    ) -> Result<(Node<'a, 'f>, u64, bool)> {
        let probe = Probe::new(key);
        let choose = |branch: &Node<'_, '_>| {
            branch.search(reader, 1, &probe).map(|(index, equal)| index - u64::from(!equal))
        };
        let leaf = self.descend(reader, choose, passed)?;
        leaf.search(reader, 0, &probe).map(|(index, found)| (leaf, index, found))
    }

    /// Adds `key` unless it is there, and else returns its leaf and the place of its value in it.
    pub fn insert(
        &mut self,
        tx: &mut Transaction<'a>,
        key: &[u8],
        value: &[u8],
    ) -> Result<Option<(Object<'a>, u64)>> {
        let (node, index, found) = self.find(tx, key, |_, _| {})?;
        if found {
            let at = node.value_at(index);
            return Ok(Some((node.object, at)));
        }
        self.add(tx, (node, index), key, value).inspect_err(doom).map(|()| None)
    }

    /// A failure may leave the tree half changed.
    fn add(
        &mut self,
        tx: &mut Transaction<'a>,
        (mut node, mut index): (Node<'a, 'f>, u64),
        key: &[u8],
        value: &[u8],
    ) -> Result<()> {
        let (cells, mut path) = (node.format.cells, Path::new());
        if node.count == node.format.capacity {
            self.find(tx, key, |branch, index| path.push((branch, index)))?;
        }
        let mut entry = Vec::with_capacity(node.format.stride as usize);
        cells.make(tx, &self.head, key, &mut entry)?;
        entry.extend_from_slice(value);
        while node.count == node.format.capacity {
            entry = self.split(tx, &mut node, index, &entry)?;
            (node, index) = match path.pop() {
                Some((branch, index)) => (branch, index + 1),
                None => {
                    let first =
                        [&vec![0; cells.size() as usize], &self.top.to_le_bytes()[..]].concat();
                    self.top = self.formats.branch.make(tx, &self.head, &first)?.oid();
                    self.levels += 1;
                    (self.formats.branch.open(tx, self.top)?, 1)
                }
            };
        }
        node.splice(tx, index, 0, &entry)?;
        self.len = self.len.saturating_add(1);
        self.store(tx)
    }

    /// Adds `entry` to the full `node`, moves its upper part to a new one, and returns the entry for that.
    fn split(
        &self,
        tx: &mut Transaction<'a>,
        node: &mut Node<'a, 'f>,
        index: u64,
        entry: &[u8],
    ) -> Result<Vec<u8>> {
        let (format, count) = (node.format, node.count);
        let (stride, cell) = (format.stride as usize, format.cells.size() as usize);
        // Keys that come in order leave full nodes behind.
        let kept = if index == count { count } else { count.div_ceil(2) };
        let mut all = node.entries(0..count)?;
        all.splice(index as usize * stride..index as usize * stride, entry.iter().copied());
        let (lower, upper) = all.split_at_mut(kept as usize * stride);
        let mut above = Vec::new();
        if format.layout == self.formats.leaf.layout {
            let key = format.cells.with_key(tx, upper, <[u8]>::to_vec)?;
            format.cells.make(tx, &self.head, &key, &mut above)?;
        } else {
            above.extend_from_slice(&upper[..cell]);
            upper[..cell].fill(0);
        }
        above.extend_from_slice(&format.make(tx, &self.head, upper)?.oid().to_le_bytes());
        let same = index.min(kept);
        node.splice(tx, same, count - same, &lower[same as usize * stride..]).map(|()| above)
    }

    /// Removes `key`, and returns its entry.
    pub fn remove(&mut self, tx: &mut Transaction<'a>, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.take(tx, key).inspect_err(doom)
    }

    /// A failure may leave the tree half changed.
    fn take(&mut self, tx: &mut Transaction<'a>, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut path = Path::new();
        let (mut node, index, true) =
            self.find(tx, key, |branch, index| path.push((branch, index)))?
        else {
            return Ok(None);
        };
        let entry = node.entries(index..index + 1)?;
        node.format.cells.free(tx, &entry).and_then(|()| node.splice(tx, index, 1, &[]))?;
        while let Some((mut parent, index)) = path.pop() {
            if node.count > node.format.capacity / 4
                || !Self::dissolve(tx, node, &mut parent, index)?
            {
                break;
            }
            node = parent;
        }
        while self.levels > 0 {
            let top = self.formats.branch.open(tx, self.top)?;
            if top.count != 1 {
                break;
            }
            (self.top, self.levels) = (top.child(0)?, self.levels - 1);
            top.format
                .cells
                .free(tx, &top.entries(0..1)?)
                .and_then(|()| tx.free_object(&top.object))?;
        }
        self.len = self.len.saturating_sub(1);
        self.store(tx).map(|()| Some(entry))
    }

    /// Drops `node`, the child at `index`, if it is empty, or joins it with a neighbour if they fit
    /// together. Says whether `parent` has lost an entry.
    fn dissolve(
        tx: &mut Transaction<'a>,
        node: Node<'a, 'f>,
        parent: &mut Node<'a, 'f>,
        index: u64,
    ) -> Result<bool> {
        let (format, cells, is_branch) =
            (node.format, node.format.cells, node.format.layout == parent.format.layout);
        if node.count == 0 {
            cells.free(tx, &parent.entries(index..index + 1)?)?;
            tx.free_object(&node.object)?;
            return parent.splice(tx, index, 1, &[]).map(|()| true);
        } else if parent.count < 2 {
            return Ok(false);
        }
        let index = index.max(1);
        let (mut left, right) =
            (format.open(tx, parent.child(index - 1)?)?, format.open(tx, parent.child(index)?)?);
        if left.count + right.count >= format.capacity || right.count == 0 {
            return Ok(false);
        }
        let (mut moved, mut bound) =
            (right.entries(0..right.count)?, parent.entries(index..index + 1)?);
        if is_branch {
            moved[..cells.size() as usize].swap_with_slice(&mut bound[..cells.size() as usize]);
        }
        cells.free(tx, &bound).and_then(|()| tx.free_object(&right.object))?;
        left.splice(tx, left.count, 0, &moved)?;
        parent.splice(tx, index, 1, &[]).map(|()| true)
    }

    /// Frees all but the head, and lets `visit` see each entry of a leaf before, in order.
    pub fn clear(
        &self,
        tx: &mut Transaction<'a>,
        mut visit: impl FnMut(&Reader<'a>, &Object<'a>, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut work = vec![(self.top, self.levels)];
        while let Some((oid, level)) = work.pop() {
            let format = if level == 0 { &self.formats.leaf } else { &self.formats.branch };
            let node = format.open(tx, oid)?;
            for entry in node.entries(0..node.count)?.chunks(format.stride as usize) {
                if level == 0 {
                    visit(tx, &node.object, entry)?;
                }
                format.cells.free(tx, entry)?;
            }
            for index in (0..node.count).rev().filter(|_| level > 0) {
                work.push((node.child(index)?, level - 1));
            }
            // A node that damage has put in two places cannot be opened a second time.
            tx.free_object(&node.object)?;
        }
        Ok(())
    }
}
