//! The System V objects that the job has made. The pages of shared memory are a segment's.

use libc::{IPC_CREAT, IPC_EXCL};
use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::intercept::ipc::Registry;
use crate::intercept::leftovers::{Key, Made};
use crate::sys::ipc::{Kind, Object, Status};

#[derive(Serialize, Deserialize)]
pub struct Saved {
    /// With the id that the job knows.
    pub object: Object,
    pub status: Status,
    values: Vec<u16>,
    messages: Vec<Vec<u8>>,
}

/// Saves those that still exist, and forgets the others.
pub fn save(registry: &mut Registry) -> Result<Vec<Saved>> {
    registry.made.retain(|made| !matches!(made, Made::Object(object) if object.status().is_err()));
    let mut all = Vec::new();
    for made in &registry.made {
        let &Made::Object(object) = made else { continue };
        let (mut values, mut messages) = (Vec::new(), Vec::new());
        match object.0 {
            Kind::Memory => {}
            Kind::Semaphores => values = object.values(None).to("read a set of semaphores")?,
            // Messages can be seen only by taking them, so they are put back afterwards.
            Kind::Queue => {
                let taken = (|| {
                    while let Some(message) = object.receive()? {
                        messages.push(message);
                    }
                    std::io::Result::Ok(())
                })();
                let sent = messages.iter().try_for_each(|message| object.send(message));
                taken.and(sent).to("read a message queue")?;
            }
        }
        let known = Object(object.0, registry.known(object));
        all.push(Saved { object: known, status: object.status()?, values, messages });
    }
    Ok(all)
}

pub fn restore(all: &[Saved], registry: &mut Registry) -> Result<()> {
    for Saved { object: Object(kind, known), status, values, messages } in all {
        let action = format!("make the System V object with the key {:#x} again", status.key);
        let flags = IPC_CREAT | IPC_EXCL | i32::from(status.mode & 0o777);
        registry.plan(Key::Object(*kind, status.key));
        let object = Object::get(*kind, status.key, status.size, flags).to(&action)?;
        registry.adopt(object, *known);
        if *kind == Kind::Semaphores {
            object.values(Some(values)).to(&action)?;
        }
        messages.iter().try_for_each(|message| object.send(message)).to(&action)?;
    }
    Ok(())
}

/// Once it is attached: removes the memory that had been removed.
pub fn remove_again(all: &[Saved], registry: &Registry) -> Result<()> {
    let removed = all.iter().filter(|saved| saved.status.is_removed());
    let mut objects = removed.filter_map(|saved| registry.real(saved.object.0, saved.object.1));
    objects.try_for_each(Object::remove).to("remove shared memory again")
}
