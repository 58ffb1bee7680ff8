//! Hands pages to the writer in chunks. If they run out, the program waits for the disk: the
//! tracer never needs a second copy of a large memory.

use std::io;
use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender};

use memmap2::{Advice, MmapMut};
use storage::PAGE;

use super::pages::Space;

const CHUNK_PAGES: usize = 1024;
const MOST_CHUNKS: usize = 32;
/// The writer gets no chunk before so many are full, since it would take a processor from the copying.
const HELD_BACK: u64 = 16;

pub enum Message {
    Pages(Chunk),
    /// The commit consists of the pages with these keys.
    End(Vec<Range<u64>>),
    /// The pages so far will not become a commit.
    Abort,
}

pub struct Chunk {
    pub keys: Vec<u64>,
    pub data: MmapMut,
}

pub struct Feed {
    /// Whether the store may lack pages that are not known to have changed.
    pub everything: bool,
    /// The pages that have been fed for this commit.
    pub count: u64,
    live: Vec<Range<u64>>,
    filling: Option<Chunk>,
    waiting: Vec<Chunk>,
    made: usize,
    full: Sender<Message>,
    empty: Receiver<Chunk>,
}

impl Feed {
    pub fn new(full: Sender<Message>, empty: Receiver<Chunk>) -> Self {
        let (everything, count, live, filling, waiting, made) = Default::default();
        Self { everything, count, live, filling, waiting, made, full, empty }
    }

    /// Makes these pages part of the commit. They must be copied unless they are unchanged.
    pub fn keep(&mut self, keys: Range<u64>) {
        self.live.push(keys);
    }

    /// Copies pages of one space. `read` fills a buffer from ranges of offsets in that space.
    pub fn copy(
        &mut self,
        keys: &[Range<u64>],
        read: impl Fn(&[Range<u64>], &mut [u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut keys = keys.iter().filter(|keys| !keys.is_empty()).cloned().peekable();
        while keys.peek().is_some() {
            let mut chunk = self.filling.take().map_or_else(|| self.empty_chunk(), Ok)?;
            let (first, mut ranges) = (chunk.keys.len(), Vec::new());
            while let (Some(run), room @ 1..) = (keys.peek_mut(), CHUNK_PAGES - chunk.keys.len()) {
                let end = run.end.min(run.start + room as u64);
                chunk.keys.extend(run.start..end);
                ranges.push(Space::offset(run.start)..Space::offset(end));
                run.start = end;
                keys.next_if(Range::is_empty);
            }
            let outcome = read(&ranges, &mut chunk.data[first * PAGE..chunk.keys.len() * PAGE]);
            self.count += (chunk.keys.len() - first) as u64;
            match chunk.keys.len() {
                CHUNK_PAGES => self.waiting.push(chunk),
                _ => self.filling = Some(chunk),
            }
            if self.count >= HELD_BACK * CHUNK_PAGES as u64 {
                self.hand_over();
            }
            outcome?;
        }
        Ok(())
    }

    /// Ends the commit with the message that `last` makes of its keys.
    pub fn finish(&mut self, last: impl FnOnce(Vec<Range<u64>>) -> Message) {
        self.waiting.extend(self.filling.take());
        self.hand_over();
        let message = last(std::mem::take(&mut self.live));
        self.send(message);
    }

    fn hand_over(&mut self) {
        for chunk in std::mem::take(&mut self.waiting) {
            self.send(Message::Pages(chunk));
        }
    }

    fn send(&self, message: Message) {
        self.full.send(message).expect("the writer outlives the feed");
    }

    fn empty_chunk(&mut self) -> io::Result<Chunk> {
        match self.empty.try_recv() {
            Ok(chunk) => Ok(chunk),
            Err(_) if self.made == MOST_CHUNKS => self.empty.recv().map_err(io::Error::other),
            Err(_) => {
                let data = MmapMut::map_anon(CHUNK_PAGES * PAGE)?;
                let _ = data.advise(Advice::HugePage);
                self.made += 1;
                Ok(Chunk { keys: Vec::with_capacity(CHUNK_PAGES), data })
            }
        }
    }
}
