//! Converts the image of version 1, which had one process and no table of shared objects.

use libc::{AF_UNIX, O_CLOEXEC, SIGCHLD, SOCK_STREAM};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Image;
use super::machine::Machine;
use crate::format::v1::image as v1;
use crate::intercept::ids;
use crate::name::Name;
use crate::objects::events::Event;
use crate::objects::listing::{Listing, Progress};
use crate::objects::pipes::Pipe;
use crate::objects::segments::{Home, Segment};
use crate::objects::sockets::{Message, Socket, State};
use crate::objects::{Description, Objects, Target};
use crate::process::attributes::{Answers, Attributes};
use crate::process::descriptors::Descriptor;
use crate::process::mappings::{Backing, Mapping};
use crate::process::thread::{Facts, Thread};
use crate::process::{Kin, Saved, memory};
use crate::store::encode;
use crate::store::pages::Space;

/// For a record whose encoding has not changed.
fn same<T: DeserializeOwned>(old: impl Serialize) -> Option<T> {
    postcard::from_bytes(&encode(&old)).ok()
}

/// `None` if it makes no sense.
pub fn from_version_1(old: v1::Image) -> Option<Image> {
    let v1::Image { machine, process, vdso, descriptors: table, .. } = old;
    let mut objects = Objects { unlinked: same(&table.unlinked)?, ..Objects::default() };
    let descriptors = descriptors(table, &process, &mut objects)?;
    let mappings =
        old.mappings.into_iter().map(|old| mapping(old, &mut objects)).collect::<Option<_>>()?;
    let v1::Process { layout, auxiliary_vector, actions, .. } = process;
    let saved = Saved {
        kin: Kin { id: process.id, parent: None, group: None, session: None, end_signal: SIGCHLD },
        program: Some(process.program.into()),
        attributes: Attributes {
            directory: process.directory.into(),
            umask: process.umask,
            credentials: same(process.credentials)?,
            limits: process.limits,
            answers: Answers { layout, auxiliary_vector, actions, ..Answers::default() },
            pending: same(process.pending)?,
        },
        threads: old.threads.into_iter().map(thread).collect::<Option<_>>()?,
        timers: same(old.timers)?,
        descriptors,
        mappings,
        vdso: same((vdso.parts, vdso.address, vdso.stand_in))?,
        pages: memory::Pages { space: Space::MEMORY, inherited: Vec::new(), stored: 0 },
        guards: Vec::new(),
        protection_keys: old.protection_keys,
        skew: Default::default(),
        used: Default::default(),
        stop: None,
    };
    Some(Image {
        belongings: Default::default(),
        machine: Machine::with_usual_registers(
            machine.features,
            machine.boot,
            same(machine.clocks)?,
            same(machine.ahead)?,
        ),
        root: (process.id, None),
        processes: vec![saved],
        zombies: Vec::new(),
        vdso: vdso.code,
        objects,
        streams: old.streams.into_iter().map(|(fd, saved)| (fd, saved.into())).collect(),
    })
}

fn thread(old: v1::Thread) -> Option<Thread> {
    let (id, cleared_at_exit, signal_stack) = old.facts;
    Some(Thread {
        facts: Facts { id, cleared_at_exit, signal_stack, death_signal: 0, memory_policy: None },
        regs: same(old.regs)?,
        wait: same(old.wait)?,
        extended: same(old.extended)?,
        blocked: old.blocked,
        pending: same(old.pending)?,
        robust_list: old.robust_list,
        rseq: old.rseq,
        name: old.name,
        affinity: old.affinity,
        scheduling: None,
        used: Default::default(),
    })
}

/// Shared memory was stored with the process's own, by address.
fn mapping(old: v1::Mapping, objects: &mut Objects) -> Option<Mapping> {
    let v1::Mapping { range, access, is_shared, mut offset, advice, .. } = old;
    let mut backing = match old.backing {
        v1::Backing::Anonymous => Backing::Anonymous,
        v1::Backing::Stack => Backing::Stack,
        v1::Backing::File { name, is_writable } => Backing::File { name: name.into(), is_writable },
        v1::Backing::Kept(space) => Backing::Kept(Space(space)),
    };
    if let (v1::SavedPages::UpTo(end), true) = (old.saved, is_shared) {
        let home = match &backing {
            Backing::File { name, .. } => Home::File(name.clone()),
            _ => {
                (backing, offset) = (Backing::Segment(objects.segments.len()), 0);
                Home::Nameless
            }
        };
        let bytes =
            Vec::from_iter(Some(offset..offset.checked_add(end.checked_sub(range.start)?)?));
        let shift = range.start.wrapping_sub(offset);
        objects.segments.push(Segment {
            home,
            mapped: bytes.clone(),
            touched: bytes,
            space: Space::MEMORY,
            shift,
        });
    }
    Some(Mapping { range, access, is_shared, backing, offset, advice, is_locked: false })
}

fn descriptors(
    table: v1::Table,
    process: &v1::Process,
    objects: &mut Objects,
) -> Option<Vec<Descriptor>> {
    let channels: Vec<_> = table.channels.into_iter().map(|old| channel(old, objects)).collect();
    let mut all = Vec::<Descriptor>::new();
    for old in table.descriptors {
        let (mut description, mut interests) = (objects.descriptions.len(), Vec::new());
        let target = match old.target {
            v1::Target::Same(fd) => {
                description = all.iter().find(|first| first.fd == fd)?.description;
                None
            }
            v1::Target::Stream(fd) => Some(Target::Stream(fd)),
            v1::Target::StreamAgain(fd) => Some(Target::StreamAgain(fd)),
            // A path in /proc had the id of that run.
            v1::Target::Path(path) => {
                let is_first = std::cell::Cell::new(true);
                let own = |id| if is_first.replace(false) { process.id } else { id };
                Some(Target::Path(ids::rename(&Name::from(path), own).into()))
            }
            v1::Target::Unlinked(space) => Some(Target::Unlinked(Space(space))),
            v1::Target::Channel { index, side } => {
                Some(match *channels.get(index).filter(|_| side < 2)? {
                    Target::Socket(first) => Target::Socket(first + side),
                    Target::Pipe(pipe) => Target::Pipe(pipe),
                    _ => return None,
                })
            }
            v1::Target::Socket(old) => {
                objects.sockets.push(socket(old, process.directory.clone().into()));
                Some(Target::Socket(objects.sockets.len() - 1))
            }
            v1::Target::Event(v1::Event::Poll(list)) => {
                interests = same(list)?;
                Some(Target::Event(Event::Poll))
            }
            v1::Target::Event(event) => Some(Target::Event(same(event)?)),
            v1::Target::Listing { name, next, .. } => {
                let progress = Progress::Next(next.map(|name| storage::checksum::of(&name)));
                Some(Target::Listing(Listing { name: name.into(), progress }))
            }
        };
        let (flags, position, modes) = (old.flags & !O_CLOEXEC, old.position, same(old.modes)?);
        let position = if let Some(Target::Stream(_)) = target { 0 } else { position };
        objects.descriptions.extend(target.map(|target| Description {
            target,
            flags,
            position,
            modes,
            owner: None,
        }));
        let (closes_on_exec, locks) = (old.flags & O_CLOEXEC != 0, same(old.locks)?);
        all.push(Descriptor { fd: old.fd, description, closes_on_exec, locks, interests });
    }
    Some(all)
}

/// Returns the pipe, or the first socket of the pair.
fn channel(old: v1::Channel, objects: &mut Objects) -> Target {
    match old {
        v1::Channel::Pipe { capacity, waiting } => {
            objects.pipes.push(Pipe { name: None, capacity, waiting });
            Target::Pipe(objects.pipes.len() - 1)
        }
        v1::Channel::Pair { kind, ends } => {
            let first = objects.sockets.len();
            for ((bytes, is_shut), peer) in ends.into_iter().zip([first + 1, first]) {
                let waiting = Vec::from_iter(
                    (!bytes.is_empty()).then(|| Message { bytes, rights: Vec::new() }),
                );
                let state = State::Joined(peer, Vec::new());
                objects.sockets.push(Socket {
                    state,
                    waiting,
                    is_shut,
                    ..Socket::broken([AF_UNIX, kind as i32, 0])
                });
            }
            Target::Socket(first)
        }
    }
}

fn socket(old: v1::Socket, directory: Name) -> Socket {
    let v1::Socket::Endpoint { kind, options, address, mode, peer, is_listening } = old else {
        return Socket::broken([AF_UNIX, SOCK_STREAM, 0]);
    };
    let state = State::Unjoined {
        is_listening,
        peer,
        file: mode.map(|mode| (directory, mode)),
        renamed: None,
    };
    Socket {
        kind: kind.map(|number| number as i32),
        options,
        address,
        state,
        waiting: Vec::new(),
        is_shut: false,
    }
}
