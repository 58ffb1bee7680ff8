//! Follows which System V objects and POSIX message queues the job makes. Those are part of its
//! commits; after a resume they have new ids, which are translated.

use std::collections::HashMap;
use std::ffi::CString;
use std::io;

use libc::*;

use super::leftovers::{Key, Ledger, Made};
use crate::sys::ipc::{Kind, Object};
use crate::sys::memory::Memory;
use crate::sys::task::{Regs, Task};
use crate::trace::filter::Filter;

const GETS: [i64; 4] = [SYS_shmget, SYS_semget, SYS_msgget, SYS_mq_open];
const OPERATIONS: [i64; 2] = [SYS_semop, SYS_semtimedop];
const USES: [i64; 6] = [SYS_shmat, SYS_shmctl, SYS_semctl, SYS_msgctl, SYS_msgsnd, SYS_msgrcv];

/// What the kernel will add to a process's semaphores when it ends, by set and number.
pub type Adjustments = HashMap<(i32, u16), i32>;

#[derive(Default)]
pub struct Registry {
    pub made: Vec<Made>,
    /// The id that the job knows, for objects whose real one differs.
    known: HashMap<Object, i32>,
    pub ledger: Ledger,
}

pub fn select(filter: &mut Filter, translates: bool) {
    filter.select(&GETS, &[]).select(&OPERATIONS, &[]);
    filter.select(if translates { &USES } else { &[] }, &[]);
}

fn kind(call: i64) -> Option<Kind> {
    match call {
        SYS_shmget | SYS_shmat | SYS_shmctl => Some(Kind::Memory),
        SYS_semget | SYS_semop | SYS_semtimedop | SYS_semctl => Some(Kind::Semaphores),
        SYS_msgget | SYS_msgctl | SYS_msgsnd | SYS_msgrcv => Some(Kind::Queue),
        _ => None,
    }
}

impl Registry {
    /// Before something is made, if `key` is free. Returns whether it is.
    pub fn plan(&mut self, key: Key) -> bool {
        let is_free = key.find().is_none();
        if is_free && !matches!(key, Key::Object(_, IPC_PRIVATE)) {
            self.ledger.plan(key, &self.made);
        }
        is_free
    }

    /// A call that could have made something has failed.
    pub fn failed(&mut self, task: Task, regs: &Regs) {
        let key = kind(regs.call).map(|kind| Key::Object(kind, regs.args()[0] as i32));
        if let Some(key) = key.or_else(|| queue_name(task, regs).ok().map(Key::Queue)) {
            self.ledger.drop_plan(&key, &self.made);
        }
    }

    pub fn add(&mut self, made: Made) {
        self.made.retain(|other| {
            *other != made && !matches!(other, Made::Object(old) if old.status().is_err())
        });
        self.made.push(made);
        self.ledger.write(&self.made);
    }

    /// Takes on an object that has been restored.
    pub fn adopt(&mut self, object: Object, known: i32) {
        self.add(Made::Object(object));
        self.known.insert(object, known);
    }

    pub fn known(&self, object: Object) -> i32 {
        self.known.get(&object).copied().unwrap_or(object.1)
    }

    pub fn real(&self, kind: Kind, known: i32) -> Option<Object> {
        self.known.iter().find(|pair| (pair.0.0, *pair.1) == (kind, known)).map(|pair| *pair.0)
    }

    /// At the entry to a call. If its outcome matters, returns whether it may make something.
    pub fn before(&mut self, task: Task, regs: &mut Regs) -> Option<bool> {
        let [first, second, third, ..] = regs.args().map(|argument| argument as i32);
        if regs.call == SYS_mq_open {
            let key = Key::Queue(queue_name(task, regs).ok()?);
            return (second & O_CREAT != 0 && self.plan(key)).then_some(true);
        }
        let kind = kind(regs.call)?;
        if GETS.contains(&regs.call) {
            let flags = if kind == Kind::Queue { second } else { third };
            let may_make = first == IPC_PRIVATE || flags & IPC_CREAT != 0;
            return Some(may_make && self.plan(Key::Object(kind, first)));
        }
        if let Some(real) = self.real(kind, first) {
            regs.set_arg(0, real.1 as u64);
        }
        (OPERATIONS.contains(&regs.call) && undone(task, regs).next().is_some()).then_some(false)
    }

    /// After such a call has succeeded.
    pub fn after(
        &mut self,
        task: Task,
        regs: &mut Regs,
        is_new: bool,
        adjustments: &mut Adjustments,
    ) {
        if OPERATIONS.contains(&regs.call) {
            for (number, change) in undone(task, regs) {
                *adjustments.entry((regs.args()[0] as i32, number)).or_default() -= change;
            }
            adjustments.retain(|_, amount| *amount != 0);
            return;
        }
        let made = match kind(regs.call) {
            Some(kind) => {
                let object = Object(kind, regs.rax as i32);
                if !self.known.contains_key(&object) && self.real(kind, object.1).is_some() {
                    // The job knows a restored object by this one's id.
                    let free = (1 << 30..).find(|&id| self.real(kind, id).is_none());
                    self.known.insert(object, free.expect("few are taken"));
                }
                regs.rax = self.known(object).into();
                Made::Object(object)
            }
            None => match queue_name(task, regs) {
                Ok(name) => Made::Queue(name),
                Err(_) => return,
            },
        };
        if is_new {
            self.add(made);
        }
    }
}

/// The operations of a `semop` that the kernel undoes when the process ends.
fn undone(task: Task, regs: &Regs) -> impl Iterator<Item = (u16, i32)> + use<> {
    let [_, list, count, ..] = regs.args();
    let all =
        (0..count.min(1024)).map_while(move |at| Memory(task).read::<[i16; 3]>(list + 6 * at).ok());
    all.filter(|operation| i32::from(operation[2]) & SEM_UNDO != 0)
        .map(|[number, change, _]| (number as u16, change.into()))
}

fn queue_name(task: Task, regs: &Regs) -> io::Result<CString> {
    Ok(CString::new([&b"/"[..], &Memory(task).read_string(regs.args()[0])?].concat())?)
}
