//! The thread that makes commits durable: the program's files and the pages first, the head last.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use storage::PAGE;

use super::outbox::Outbox;
use crate::error::{Error, Result};
use crate::files::inventory::Stock;
use crate::files::manifest::{Change, Manifest};
use crate::files::unsynced::Unsynced;
use crate::store::encode;
use crate::store::feed::{Chunk, Feed, Message};
use crate::store::head::{Commit, HeadFile, VERSION, Waiting};
use crate::store::log::Position;
use crate::store::pages::{Pages, Prepared, Space};
use crate::sys::signals;

/// All of a commit but its pages.
pub struct Closing {
    pub number: u64,
    pub time: SystemTime,
    pub pause: Duration,
    pub image: Vec<u8>,
    pub changes: Vec<Change>,
    pub unsynced: Unsynced,
    pub journal: Position,
    /// Files in the stash that only earlier commits need.
    pub stashed: Vec<PathBuf>,
    pub stock: Stock,
}

pub enum Outcome {
    Durable {
        journal: Position,
        /// How long the thread has worked, or waited for the disk, since the job went on.
        time: Duration,
    },
    /// The last commit stands, and another can be tried.
    Failed(Error),
    /// A sync failed, so it is unknown what is on the disk.
    Halted(Error),
}

/// The tracer's end of the thread.
pub struct Writer {
    pub feed: Feed,
    pub outcomes: Receiver<Outcome>,
    closings: Sender<(Closing, Instant)>,
    cancelled: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Writer {
    pub fn start(
        head: Arc<HeadFile>,
        pages: Pages,
        manifest: Arc<Mutex<Manifest>>,
        outbox: Option<Arc<Outbox>>,
    ) -> Self {
        let ((full, messages), (recycle, empty)) = (mpsc::channel(), mpsc::channel());
        let ((report, outcomes), (closings, closed)) = (mpsc::channel(), mpsc::channel());
        let cancelled = Arc::<AtomicBool>::default();
        let (failure, stashed) = Default::default();
        let work = Work {
            head,
            pages,
            manifest,
            outbox,
            failure,
            stashed,
            cancelled: Arc::clone(&cancelled),
        };
        let thread = std::thread::spawn(move || work.serve(&messages, &closed, &recycle, &report));
        Self { feed: Feed::new(full, empty), outcomes, closings, cancelled, thread }
    }

    /// Makes a commit of the pages that have been fed.
    pub fn close(&mut self, closing: Closing) {
        self.closings.send((closing, Instant::now())).expect("the writer outlives the feed");
        self.feed.finish(Message::End);
    }

    /// Drops the pages that have been fed.
    pub fn abort(&mut self) {
        self.feed.finish(|_| Message::Abort);
    }

    /// Waits for the thread to end. Unless `complete`, it drops a commit that is under way.
    pub fn stop(self, complete: bool) -> Option<Outcome> {
        self.cancelled.store(!complete, Ordering::Relaxed);
        drop(self.feed);
        self.thread.join().expect("the writer does not panic");
        self.outcomes.try_recv().ok()
    }
}

struct Work {
    head: Arc<HeadFile>,
    pages: Pages,
    /// The run looks at it once the thread has ended.
    manifest: Arc<Mutex<Manifest>>,
    outbox: Option<Arc<Outbox>>,
    /// Why the commit under way has already failed.
    failure: Option<storage::Error>,
    stashed: Vec<PathBuf>,
    cancelled: Arc<AtomicBool>,
}

impl Work {
    fn serve(
        mut self,
        messages: &Receiver<Message>,
        closings: &Receiver<(Closing, Instant)>,
        recycle: &Sender<Chunk>,
        report: &Sender<Outcome>,
    ) {
        let next_closing = || closings.recv().expect("it is sent before the end of its pages");
        for message in messages {
            if self.cancelled.load(Ordering::Relaxed) {
                if let Message::End(_) = message {
                    self.manifest.lock().advance(next_closing().0.changes);
                }
                continue;
            }
            match message {
                Message::Pages(mut chunk) => {
                    if self.failure.is_none() {
                        let data = &mut chunk.data[..chunk.keys.len() * PAGE];
                        self.failure = self.pages.stage(&chunk.keys, data).err();
                    }
                    chunk.keys.clear();
                    let _ = recycle.send(chunk);
                }
                Message::Abort => {
                    self.failure = None;
                    self.pages.abandon();
                }
                Message::End(live) => {
                    let closing = next_closing();
                    let number = closing.0.number;
                    let outcome = self.close(closing, live);
                    if let Outcome::Failed(error) = &outcome {
                        self.head.note_waiting(number, &error.to_string(), Waiting::FAILURE);
                    }
                    let _ = report.send(outcome);
                    signals::wake();
                }
            }
        }
    }

    fn close(
        &mut self,
        (mut closing, began): (Closing, Instant),
        live: Vec<Range<u64>>,
    ) -> Outcome {
        let mut files = self.manifest.lock();
        files.advance(closing.changes);
        self.stashed.append(&mut closing.stashed);
        if let Err(error) = closing.unsynced.sync() {
            return Outcome::Halted(error);
        }
        files.forget_changed(closing.time);
        files.hash_inputs();
        self.pages.written_by_job = files.written_bytes();
        let manifest = encode(&*files);
        drop(files);
        let prepared = match self.prepare(closing.image, manifest, live) {
            Ok(prepared) => prepared,
            Err(error) => {
                self.pages.abandon();
                return Outcome::Failed(error);
            }
        };
        let Closing { number, time, pause, journal, .. } = closing;
        let published = self.head.update(|head| {
            let (table, size) = (prepared.table, prepared.size);
            head.commit = Some(Commit { version: VERSION, table, time, size });
            head.journal = journal;
            head.gap.take_if(|gap| gap.after < number);
            head.waiting.take_if(|waiting| waiting.after < number);
            let figures = &mut head.figures;
            figures.commits += 1;
            figures.logged_bytes += prepared.written + 2 * PAGE as u64;
            figures.last_pause = pause;
            figures.longest_pause = figures.longest_pause.max(pause);
            figures.total_pause += pause;
        });
        if let Err(error) = published {
            return Outcome::Halted(error.into());
        }
        // The mirror will want this commit in place of one that it has not begun, whose slots fall free.
        self.outbox.iter().for_each(|outbox| outbox.withdraw());
        self.pages.settle(&prepared);
        if let Some(outbox) = &self.outbox {
            outbox.post(time, self.head.get(), Some(self.pages.pin()), closing.stock);
        }
        for file in self.stashed.drain(..) {
            // One that stays goes with the next resume, or at the end.
            let _ = std::fs::remove_file(&file).or_else(|_| std::fs::remove_dir(&file));
        }
        Outcome::Durable { journal, time: began.elapsed() }
    }

    fn prepare(
        &mut self,
        image: Vec<u8>,
        manifest: Vec<u8>,
        mut live: Vec<Range<u64>>,
    ) -> Result<Prepared> {
        self.failure.take().map_or(Ok(()), Err)?;
        live.push(self.pages.stage_all(Space::IMAGE, image)?);
        live.push(self.pages.stage_all(Space::MANIFEST, manifest)?);
        Ok(self.pages.prepare(live)?)
    }
}
