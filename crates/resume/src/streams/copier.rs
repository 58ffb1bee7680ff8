//! Passes piped output on to its reader, and keeps a copy of it. The reader of a resumed job is a
//! new process, which needs the output from its beginning.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::pipe::{SpliceFlags, fcntl_getpipe_size, fcntl_setpipe_size};
use serde::{Deserialize, Serialize};
use storage::checksum::Stream;
use storage::spare::Striped;
use storage::{Access, Disk};

use super::relay::wait_until;
use crate::error::{Context, Result};
use crate::files::fingerprint;
use crate::notice::say;
use crate::store::room;

const BUFFER: usize = 64 << 10;
/// Output goes to the copy's file in pieces of this size. Until then, each commit holds it.
const PIECE: usize = 256 << 10;
/// If the file cannot be written, this much waits for room before the copy is given up.
const MOST_WAITING: usize = 16 << 20;

/// What a commit holds of the output: the length and checksum of the part in the file, and the rest.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Copied {
    stored: u64,
    checksum: u64,
    #[serde(with = "serde_bytes")]
    rest: Vec<u8>,
}

/// All of the output so far.
pub struct Spool {
    path: PathBuf,
    stored: u64,
    hash: Stream,
    rest: Vec<u8>,
    is_given_up: bool,
    /// The file with its spare, once it has a piece.
    striped: Option<Striped>,
}

impl Spool {
    pub fn new(path: PathBuf) -> Self {
        let (stored, hash, rest, is_given_up, striped) = Default::default();
        Self { path, stored, hash, rest, is_given_up, striped }
    }

    /// The one that a commit holds, verified. With `access` for writing, a bad sector is mended.
    pub fn load(path: PathBuf, copied: &Copied, access: Access) -> Result<Self> {
        let mut spool = Self { stored: copied.stored, ..Self::new(path) };
        let is_sound = |hash: &Stream| hash.digest() == copied.checksum;
        let stored = spool.read().and_then(fingerprint::stream).map(|(_, hash)| hash);
        spool.hash = match stored.ok().filter(is_sound) {
            Some(hash) => hash,
            None => {
                let (striped, mut hash) = (spool.open(access)?, Stream::default());
                let mended = striped.second_try(0, |file| {
                    for piece in storage::ranges::pieces(0..copied.stored, PIECE as u64) {
                        let mut bytes = vec![0; (piece.end - piece.start) as usize];
                        file.read_at(piece.start, &mut bytes).map(|()| hash.update(&bytes))?;
                    }
                    Ok(Some(hash).filter(is_sound))
                })?;
                let damaged = || storage::Error::damaged(&spool.path, "it fails its checksum");
                mended.inspect(|_| striped.mender.report(&spool.path)).ok_or_else(damaged)?.0
            }
        };
        spool.rest.clone_from(&copied.rest);
        Ok(spool)
    }

    fn open(&self, access: Access) -> storage::Result<Striped> {
        let (store, name) =
            self.path.parent().zip(self.path.file_name()).expect("it is in the store");
        Striped::open(&Disk::new(store)?, &name.to_string_lossy(), 0, access)
    }

    pub fn len(&self) -> u64 {
        self.stored + self.rest.len() as u64
    }

    /// All that it holds now.
    pub fn read(&self) -> io::Result<impl Read + Send + use<>> {
        let stored: Box<dyn Read + Send> = match self.stored {
            0 => Box::new(io::empty()),
            len => Box::new(File::open(&self.path)?.take(len)),
        };
        Ok(stored.chain(io::Cursor::new(self.rest.clone())))
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if self.is_given_up {
            return;
        }
        self.rest.extend_from_slice(bytes);
        if self.rest.len() >= PIECE
            && let Err(error) = self.store()
            && self.rest.len() > MOST_WAITING
        {
            (self.is_given_up, self.rest) = (true, Vec::new());
            say(format_args!(
                "warning: piped output is no longer copied, so a resume cannot repeat it: {error}"
            ));
        }
    }

    /// At the end of a finished run: makes the file whole and durable, and returns its checksum.
    /// Unless the run is to be `repeated`, only a small copy is kept.
    pub fn close(&mut self, repeated: bool) -> Option<u64> {
        if self.is_given_up || !repeated && self.stored > 0 {
            return None;
        }
        let file = self.store().ok()?;
        file.set_len(self.stored).and_then(|()| file.sync_all()).ok().map(|()| self.hash.digest())
    }

    fn store(&mut self) -> Result<File> {
        let (path, store) = (&self.path, self.path.parent().expect("it is in the store"));
        if self.rest.len() >= PIECE {
            room::require(store, self.stored, self.rest.len() as u64, 0)?;
        }
        let mut options = File::options();
        let file = options
            .write(true)
            .create(true)
            .mode(0o600)
            .custom_flags(libc::O_NOFOLLOW)
            .open(path)
            .on(path, "open")?;
        if self.stored == 0 {
            File::open(store).and_then(|store| store.sync_all()).on(store, "sync")?;
        }
        file.write_all_at(&self.rest, self.stored).on(path, "write")?;
        if self.striped.is_none() && self.rest.len() >= PIECE {
            self.striped = Some(self.open(Access::Write)?);
        }
        self.striped.iter().for_each(|striped| striped.cover(0, self.stored, &self.rest));
        self.hash.update(&self.rest);
        self.stored += self.rest.len() as u64;
        self.rest.clear();
        Ok(file)
    }
}

pub struct Copier {
    /// The end that the program writes to.
    pub writer: PipeWriter,
    pub shared: Arc<Mutex<Shared>>,
    sink: Arc<File>,
    /// Closing the first tells the thread to end, and the second closes when it has.
    thread: Option<(PipeWriter, Receiver<()>)>,
}

pub struct Shared {
    /// `None` once the reader of the output is gone, so that the program learns of that.
    reader: Option<Arc<PipeReader>>,
    pub spool: Spool,
}

impl Copier {
    pub fn new(sink: File, spool: Spool) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        let shared = Arc::new(Mutex::new(Shared { reader: Some(reader.into()), spool }));
        Ok(Self { writer, shared, sink: sink.into(), thread: None })
    }

    /// Gives the reader what the spool holds, and then what the program writes.
    pub fn start(&mut self) -> io::Result<()> {
        let (shared, sink) = (Arc::clone(&self.shared), Arc::clone(&self.sink));
        let ((stop, stopper), (running, ended)) = (io::pipe()?, mpsc::channel());
        let mut earlier = shared.lock().spool.read()?;
        std::thread::spawn(move || {
            let sent = io::copy(&mut earlier, &mut Patient(&sink));
            match sent.and_then(|_| pump(&shared, &sink, &stop)) {
                Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                    say(format_args!("cannot pass on the piped output, which ends here: {error}"));
                }
                _ => {}
            }
            shared.lock().reader = None;
            drop(running);
        });
        self.thread = Some((stopper, ended));
        Ok(())
    }

    /// While the program is stopped. `None` if the copy has been given up.
    pub fn save(&self) -> io::Result<Option<Copied>> {
        let Shared { reader, spool } = &*self.shared.lock();
        let mut rest = spool.rest.clone();
        if let Some(reader) = reader.as_deref()
            && let unread @ 1.. = rustix::io::ioctl_fionread(reader)? as usize
        {
            let (mut copy, into) = io::pipe()?;
            fcntl_setpipe_size(&into, fcntl_getpipe_size(reader)?)?;
            rustix::pipe::tee(reader, into, unread, SpliceFlags::NONBLOCK)?;
            copy.read_to_end(&mut rest)?;
        }
        Ok((!spool.is_given_up).then(|| Copied {
            stored: spool.stored,
            checksum: spool.hash.digest(),
            rest,
        }))
    }

    /// Once the program has ended: waits at most `patience` until the reader has been given all.
    pub fn flush(&mut self, patience: Duration) {
        if let Some((stopper, ended)) = self.thread.take() {
            drop(stopper);
            let _ = ended.recv_timeout(patience);
        }
    }
}

fn pump(shared: &Mutex<Shared>, sink: &File, stop: &PipeReader) -> io::Result<()> {
    let (reader, mut buffer) =
        (shared.lock().reader.clone().expect("not started"), vec![0; BUFFER]);
    loop {
        let mut ends = [
            PollFd::new(&*reader, PollFlags::IN),
            PollFd::new(stop, PollFlags::IN),
            PollFd::new(sink, PollFlags::empty()),
        ];
        rustix::io::retry_on_intr(|| poll(&mut ends, None))?;
        let [_, is_ending, is_broken] = ends.map(|end| !end.revents().is_empty());
        let mut shared = shared.lock();
        let len = match (&*reader).read(&mut buffer) {
            Ok(len @ 1..) => len,
            _ if is_ending || is_broken => return Ok(()),
            _ => continue,
        };
        shared.spool.push(&buffer[..len]);
        drop(shared);
        Patient(sink).write_all(&buffer[..len])?;
    }
}

/// Writes to a file that may have been made nonblocking by someone who shares it.
pub struct Patient<'a>(pub &'a File);

impl Write for Patient<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    wait_until(self.0, PollFlags::OUT)?
                }
                outcome => return outcome,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
