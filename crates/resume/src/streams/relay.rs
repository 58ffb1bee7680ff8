//! Passes piped input on to the program, and knows exactly how much of it has been consumed.
//!
//! What ends a pipeline ends its writer too. A commit from after the program has taken that for the
//! end of its input cannot be resumed, so the end is held back for the signal to come first.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::RecvFlags;
use rustix::pipe::SpliceFlags;
use serde::{Deserialize, Serialize};
use storage::checksum::Stream;

use crate::notice::say;
use crate::sys::signals;

const BUFFER: usize = 64 << 10;
/// The end is held back for a hundredth of the run so far, and at most for this long.
const LONGEST_HOLD: Duration = Duration::from_secs(1);

/// The input that the program has consumed.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consumed {
    pub len: u64,
    pub checksum: u64,
    /// Whether the program may have seen that no more follows.
    pub has_ended: bool,
}

pub struct Relay {
    shared: Arc<Shared>,
    writer: Option<PipeWriter>,
}

struct Shared {
    source: File,
    /// The end that the program reads.
    reader: PipeReader,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    len: u64,
    hash: Stream,
    /// What has been passed on, and is not known to be consumed.
    passed: VecDeque<u8>,
    /// How much of that is still in the source as well.
    peeked: usize,
    /// The writing end, once all has been passed on.
    spent: Option<PipeWriter>,
    is_closed: bool,
}

impl Relay {
    pub fn new(source: File) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        let shared = Arc::new(Shared { source, reader, tally: Mutex::default() });
        Ok(Self { shared, writer: Some(writer) })
    }

    pub fn reader(&self) -> &PipeReader {
        &self.shared.reader
    }

    /// Reads past as much as the program consumed in an earlier run, and returns what that is now.
    pub fn skip(&self, Consumed { len, has_ended, .. }: Consumed) -> io::Result<Consumed> {
        let (mut tally, mut buffer) = (self.shared.tally.lock(), vec![0; BUFFER]);
        while tally.len < len {
            let wanted = BUFFER.min((len - tally.len) as usize);
            match self.shared.read(&mut buffer[..wanted])? {
                0 => break,
                got => {
                    tally.hash.update(&buffer[..got]);
                    tally.len += got as u64;
                }
            }
        }
        if has_ended && tally.len == len && !is_ready(&self.shared.source) {
            say("waiting for the piped input to end where it did before");
        }
        tally.is_closed = has_ended && self.shared.read(&mut [0])? == 0;
        self.shared.settle(&mut tally)
    }

    pub fn start(&mut self) {
        let (shared, writer) = (Arc::clone(&self.shared), self.writer.take().expect("not started"));
        std::thread::spawn(move || {
            let began = Instant::now();
            if let Err(error) = shared.pump(&writer) {
                say(format_args!("cannot read the piped input, which ends here: {error}"));
            }
            std::thread::sleep((began.elapsed() / 100).min(LONGEST_HOLD));
            shared.tally.lock().spent = Some(writer);
            signals::wake();
        });
    }

    /// Closes the pipe, if the input has ended.
    pub fn pass_on_end(&self) {
        let mut tally = self.shared.tally.lock();
        tally.is_closed |= tally.spent.take().is_some();
    }

    pub fn consumed(&self) -> io::Result<Consumed> {
        self.shared.settle(&mut self.shared.tally.lock())
    }
}

impl Shared {
    fn pump(&self, writer: &PipeWriter) -> io::Result<()> {
        let mut buffer = vec![0; BUFFER];
        // A program that never reads must leave the input to whoever comes after it.
        if self.tally.lock().len == 0 {
            let peeked = self.peek(&mut buffer[..storage::PAGE])?;
            self.tally.lock().peeked = peeked;
            self.pass(writer, &buffer[..peeked])?;
            let mut nap = Duration::from_micros(100);
            while peeked > 0
                && self.settle(&mut self.tally.lock()).map(|consumed| consumed.len)? == 0
            {
                std::thread::sleep(nap);
                nap = (nap + nap / 4).min(Duration::from_millis(50));
            }
        }
        loop {
            match self.read(&mut buffer)? {
                0 => return Ok(()),
                len => self.pass(writer, &buffer[..len])?,
            }
        }
    }

    fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        wait_until(&self.source, PollFlags::IN)?;
        let (mut copy, into) = io::pipe()?;
        match rustix::pipe::tee(&self.source, into, buffer.len(), SpliceFlags::empty()) {
            Ok(_) => copy.read(buffer),
            Err(_) => {
                Ok(rustix::net::recv(&self.source, buffer, RecvFlags::PEEK).map_or(0, |got| got.0))
            }
        }
    }

    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match rustix::io::read(&self.source, &mut *buffer) {
                Err(Errno::AGAIN | Errno::INTR) => wait_until(&self.source, PollFlags::IN)?,
                outcome => return Ok(outcome?),
            }
        }
    }

    fn pass(&self, writer: &PipeWriter, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            wait_until(writer, PollFlags::OUT)?;
            let mut tally = self.tally.lock();
            let written = rustix::io::write(writer, bytes)
                .or_else(|e| if e == Errno::AGAIN { Ok(0) } else { Err(e) })?;
            tally.passed.extend(bytes.split_off(..written).expect("no more than was given"));
            self.settle(&mut tally)?;
        }
        Ok(())
    }

    /// Counts what has left the pipe.
    fn settle(&self, tally: &mut Tally) -> io::Result<Consumed> {
        let unread = rustix::io::ioctl_fionread(&self.reader)? as usize;
        let gone = tally.passed.len().saturating_sub(unread);
        let (front, back) = tally.passed.as_slices();
        tally.hash.update(&front[..gone.min(front.len())]);
        tally.hash.update(&back[..gone.saturating_sub(front.len())]);
        tally.passed.drain(..gone);
        tally.len += gone as u64;
        if gone > 0 {
            (&self.source).read_exact(&mut vec![0; std::mem::take(&mut tally.peeked)])?;
        }
        let has_ended = tally.is_closed && tally.passed.is_empty();
        Ok(Consumed { len: tally.len, checksum: tally.hash.digest(), has_ended })
    }
}

pub fn wait_until(file: impl AsFd, state: PollFlags) -> io::Result<()> {
    Ok(rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&file, state)], None)).map(drop)?)
}

/// Whether `file` can be read within a few seconds.
fn is_ready(file: &File) -> bool {
    let patience = rustix::event::Timespec { tv_sec: 3, tv_nsec: 0 };
    poll(&mut [PollFd::new(file, PollFlags::IN)], Some(&patience)) != Ok(0)
}
