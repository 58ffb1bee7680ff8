//! POSIX message queues that the job has made.

use std::collections::hash_map::{Entry, HashMap};
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;

use libc::{O_NONBLOCK, O_RDWR};
use nix::mqueue::{MQ_OFlag, MqAttr, mq_close, mq_open, mq_unlink};
use nix::sys::stat::Mode;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::files::found::{Found, Inode};
use crate::intercept::ipc::Registry;
use crate::intercept::leftovers::{Key, Made};
use crate::sys::{ipc, proc};

#[derive(Serialize, Deserialize)]
pub struct Queue {
    /// Unless it has been removed.
    name: Option<CString>,
    mode: u32,
    /// The most messages, and the most bytes in one.
    limits: [i64; 2],
    /// Each with its priority.
    messages: Vec<(u32, Vec<u8>)>,
}

/// The queues that a commit has found so far.
#[derive(Default)]
pub struct Seen(HashMap<Inode, usize>);

pub fn is_queue(file: &Found) -> bool {
    const MAGIC: i64 = 0x1980_0202;
    let is_on_its_file_system =
        || rustix::fs::statfs(file.handle()).is_ok_and(|found| found.f_type == MAGIC);
    file.metadata.is_file() && major_is_virtual(file) && is_on_its_file_system()
}

/// Spares the files of most disks the question.
fn major_is_virtual(file: &Found) -> bool {
    libc::major(file.metadata.dev()) == 0 && file.metadata.blocks() == 0
}

impl Seen {
    /// Saves those that still have their names, open or not, and forgets the others.
    pub fn add_named(&mut self, registry: &mut Registry, queues: &mut Vec<Queue>) -> Result<()> {
        for made in registry.made.clone() {
            let Made::Queue(name) = &made else { continue };
            let Ok(file) = open(name, MQ_OFlag::O_RDONLY, 0, None) else {
                registry.made.retain(|other| *other != made);
                continue;
            };
            let found = Found::descriptor(proc::own(), file.as_raw_fd())?;
            self.0.insert(found.inode(), queues.len());
            queues.push(Queue::save(&found, Some(name.clone()))?);
        }
        Ok(())
    }

    /// Returns the index of an open queue.
    pub fn add(&mut self, file: &Found, queues: &mut Vec<Queue>) -> Result<usize> {
        let fields = std::fs::read_to_string(file.handle()).unwrap_or_default();
        if fields.contains("NOTIFY_PID") && !fields.contains("NOTIFY_PID:0 ") {
            return Err(Error::Unsaveable("a message queue that is to notify it".into()));
        }
        if let Entry::Vacant(place) = self.0.entry(file.inode()) {
            if file.metadata.nlink() > 0 {
                let name = file.name.display();
                return Err(Error::Unsaveable(format!(
                    "the message queue {name} of another program"
                )));
            }
            place.insert(queues.len());
            queues.push(Queue::save(file, None)?);
        }
        Ok(self.0[&file.inode()])
    }
}

impl Queue {
    /// Messages can be seen only by taking them, so they are put back afterwards.
    fn save(found: &Found, name: Option<CString>) -> Result<Self> {
        let file = crate::sys::descriptor::open(&found.handle(), O_RDWR | O_NONBLOCK)
            .on(&found.name, "open")?;
        let limits = ipc::queue_limits(&file)?;
        let messages =
            std::iter::from_fn(|| ipc::dequeue(&file, limits[1] as usize).ok()).collect();
        let queue = Self { name, mode: found.metadata.mode(), limits, messages };
        queue.fill(&file)?;
        Ok(queue)
    }

    pub fn create(&self, registry: &mut Registry) -> Result<File> {
        let passing =
            CString::new(format!("/nvthreads-{}", proc::own().0)).expect("it has no zero");
        let name = self.name.as_ref().unwrap_or(&passing);
        let flags = MQ_OFlag::O_RDWR | MQ_OFlag::O_CREAT | MQ_OFlag::O_EXCL | MQ_OFlag::O_NONBLOCK;
        let limits = MqAttr::new(0, self.limits[0], self.limits[1], 0);
        let action = format!("make the message queue {} again", name.to_string_lossy());
        registry.plan(Key::Queue(name.clone()));
        let file = open(name, flags, self.mode | 0o600, Some(&limits)).to(&action)?;
        match &self.name {
            Some(name) => registry.add(Made::Queue(name.clone())),
            None => mq_unlink(&*passing).to(&action)?,
        }
        self.fill(&file).to(&action).and(Ok(file))
    }

    fn fill(&self, file: &File) -> io::Result<()> {
        self.messages.iter().try_for_each(|(priority, bytes)| ipc::enqueue(file, *priority, bytes))
    }
}

fn open(name: &CString, flags: MQ_OFlag, mode: u32, limits: Option<&MqAttr>) -> io::Result<File> {
    let queue = mq_open(&**name, flags, Mode::from_bits_truncate(mode), limits)?;
    let file = queue.as_fd().try_clone_to_owned();
    mq_close(queue)?;
    Ok(file?.into())
}
