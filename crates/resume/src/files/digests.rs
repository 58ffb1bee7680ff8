//! Hashes large inputs beside the job, so that a copy of one is recognised by its contents.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use storage::checksum::Stream;

use super::fingerprint::Stamp;
use crate::name::Name;
use crate::volume;

/// A job may need little of a huge file, and reading all of it would take the disk from the job.
const LARGEST: u64 = 16 << 30;
/// The file is opened again for each piece, since NFS cannot remove a file that is open.
const PIECE: usize = 4 << 20;
/// How long the commit that first has an input waits for its checksum.
const PATIENCE: Duration = Duration::from_secs(1);

type Order = (Name, Stamp, Sender<u64>);

#[derive(Default)]
pub struct Digests {
    worker: Option<Sender<Order>>,
    ordered: HashMap<Name, (Stamp, Receiver<u64>)>,
}

impl Digests {
    /// The checksum of the file, once that is known, if it still had `stamp`. The present commit
    /// has been asking since `began`.
    pub fn of(&mut self, name: &Name, stamp: Stamp, began: Instant) -> Option<u64> {
        match self.ordered.get(name) {
            Some((then, answer)) if *then == stamp => return answer.try_recv().ok(),
            _ if stamp.size > LARGEST => return None,
            _ => {}
        }
        let (reply, answer) = mpsc::channel();
        self.worker.get_or_insert_with(start).send((name.clone(), stamp, reply)).ok()?;
        let checksum = answer.recv_timeout(PATIENCE.saturating_sub(began.elapsed())).ok();
        self.ordered.insert(name.clone(), (stamp, answer));
        checksum
    }
}

fn start() -> Sender<Order> {
    let (worker, orders) = mpsc::channel::<Order>();
    std::thread::spawn(move || {
        for (name, stamp, reply) in orders {
            // The run may be over.
            let _ = hash(&name, stamp).map(|checksum| reply.send(checksum));
        }
    });
    worker
}

fn hash(name: &Name, stamp: Stamp) -> Option<u64> {
    let (mut hash, mut buffer) = (Stream::default(), vec![0; PIECE]);
    for piece in storage::ranges::pieces(0..stamp.size, PIECE as u64) {
        let bytes = &mut buffer[..(piece.end - piece.start) as usize];
        volume::unless_removed(name, || {
            let file = File::open(name).ok()?;
            file.read_exact_at(bytes, piece.start).ok()?;
            (Stamp::from(&file.metadata().ok()?) == stamp).then_some(())
        })?;
        hash.update(bytes);
    }
    Some(hash.digest())
}
