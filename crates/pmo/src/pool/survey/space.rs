//! A map of a pool's space: what compaction could move, what it could not, and what is free.

use crate::heap::BLOCK;
use crate::pool::Home;
use crate::pool::header::Header;
use crate::pool::process::Process;
use crate::pool::references::Outside;
use crate::pool::references::{Graph, Ids};
use crate::store::{Key, Progress};
use crate::{Result, ranges};

/// The use of 64 KiB of a pool, in bytes of slots and blocks. The rest is free or the allocator's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockUse {
    /// Taken by objects that compaction may move.
    pub movable: u64,
    /// Taken by objects that it must leave.
    pub pinned: u64,
}

impl Home {
    /// The use of each block of a pool's last commit, up to its size.
    pub fn space_map(
        &self,
        name: &str,
        key: Option<&Key>,
        progress: &Progress,
    ) -> Result<Vec<BlockUse>> {
        let (label, _) = self.peek(name)?;
        label.refuse_space(name)?;
        // Without types all is pinned, and only the allocator's records need to be read.
        let typed = self.read_heap(name, key, |_, _, memory| Header::layout(memory, 1))? != 0;
        let graph = Graph::read(self, name, key, &Ids::new(label.ids().filter(|_| typed)))?;
        let own = || graph.references.iter().filter(|it| label.answers_to((it.oid >> 32) as u32));
        let mut movable = vec![false; graph.objects.len()];
        for index in own().filter(|it| it.declared).filter_map(|it| graph.find(it.oid)) {
            let object = &graph.objects[index];
            movable[index] = object.tag != 0 && !graph.is_anchored(object);
        }
        let mut outside = Outside::default();
        if movable.contains(&true) {
            outside.search(
                (self, Process::neighbour),
                &[(name, label.id)].into(),
                key,
                progress,
            )?;
        }
        let pins = own().filter(|it| !it.declared).map(|it| it.oid).chain(outside.oids);
        pins.filter_map(|oid| graph.find(oid)).for_each(|index| movable[index] = false);

        let mut blocks = vec![BlockUse::default(); (graph.size / BLOCK) as usize];
        for (object, movable) in graph.objects.iter().zip(movable) {
            for piece in ranges::pieces(object.offset..object.offset + object.shape.size(), BLOCK) {
                let block = &mut blocks[(piece.start / BLOCK) as usize];
                let movable = movable && outside.unread.is_empty();
                *if movable { &mut block.movable } else { &mut block.pinned } +=
                    piece.end - piece.start;
            }
        }
        Ok(blocks)
    }
}
