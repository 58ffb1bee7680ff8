//! Going through a part of a tree from both ends, a leaf at a time.

use std::ops::Range;

use super::Reader;
use super::node::{Node, Probe};
use super::reader::Object;
use super::tree::Tree;
use crate::Result;

/// Entries that were copied out of one leaf.
struct Batch<'a> {
    leaf: Option<Object<'a>>,
    bytes: Vec<u8>,
    /// The bytes that are still to come.
    left: Range<usize>,
}

pub(super) struct Cursor<'a, 'f> {
    pub reader: &'a Reader<'a>,
    tree: Tree<'a, 'f>,
    /// The keys that no batch has taken yet: from the first on, and below the second if there is one.
    /// Each batch narrows them, so that even a damaged tree is soon gone through.
    keys: Option<(Vec<u8>, Option<Vec<u8>>)>,
    /// At the front and at the back.
    batches: [Batch<'a>; 2],
}

impl<'a, 'f> Cursor<'a, 'f> {
    pub fn new(
        reader: &'a Reader<'a>,
        tree: Tree<'a, 'f>,
        low: Vec<u8>,
        high: Option<Vec<u8>>,
    ) -> Self {
        let batches = [(); 2].map(|()| Batch { leaf: None, bytes: Vec::new(), left: 0..0 });
        Self { reader, tree, keys: Some((low, high)), batches }
    }

    /// The next entry from one end, with its leaf.
    #[inline]
    pub fn next(&mut self, backwards: bool) -> Result<Option<(&Object<'a>, &[u8])>> {
        let mut end = usize::from(backwards);
        if self.batches[end].left.is_empty() && !self.refill(backwards)? {
            end = 1 - end;
        }
        let (Batch { leaf, bytes, left }, stride) =
            (&mut self.batches[end], self.tree.formats.leaf.stride as usize);
        if left.start >= left.end {
            return Ok(None);
        }
        let at = if backwards { left.end - stride } else { left.start };
        *left = if backwards { left.start..at } else { at + stride..left.end };
        Ok(leaf.as_ref().map(|leaf| (leaf, &bytes[at..at + stride])))
    }

    /// Says whether there was any entry left that the other end has not taken.
    #[inline(never)]
    fn refill(&mut self, backwards: bool) -> Result<bool> {
        while let Some((low, high)) =
            self.keys.take().filter(|(low, high)| high.as_ref().is_none_or(|high| low < high))
        {
            let (reader, from, below) =
                (self.reader, Probe::new(&low), high.as_deref().map(Probe::new));
            let end = |node: &Node<'_, '_>, first| match &below {
                Some(below) => node.search(reader, first, below).map(|(index, _)| index),
                None => Ok(node.count),
            };
            let choose = |branch: &Node<'_, '_>| match backwards {
                true => end(branch, 1).map(|index| index - 1),
                false => {
                    branch.search(reader, 1, &from).map(|(index, equal)| index - u64::from(!equal))
                }
            };
            // The lowest branch that has a child beyond the one taken tells where the leaf ends.
            let mut border = None;
            let leaf = self.tree.descend(reader, choose, |branch, index| {
                let index = index + u64::from(!backwards);
                if (1..branch.count).contains(&index) {
                    border = Some((branch, index));
                }
            })?;
            let bytes = leaf.entries(leaf.search(reader, 0, &from)?.0..end(&leaf, 0)?)?;
            self.keys = match border.map(|(branch, index)| branch.key(reader, index)).transpose()? {
                None => None,
                Some(border) if !backwards && border > low => Some((border, high)),
                Some(border) if backwards && high.is_none_or(|high| border < high) => {
                    Some((low, Some(border)))
                }
                Some(_) => {
                    return Err(leaf.object.damaged("is in a tree whose keys are out of order"));
                }
            };
            if !bytes.is_empty() {
                self.batches[usize::from(backwards)] =
                    Batch { leaf: Some(leaf.object), left: 0..bytes.len(), bytes };
                return Ok(true);
            }
        }
        Ok(false)
    }
}
