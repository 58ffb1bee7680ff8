//! Inotify watches. What happens to the watched files between a crash and the resume is not told.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::files::found::{Inode, inode};
use crate::name::Name;
use crate::sys::proc::{self, Fields};

/// The number, events and path of each watch, by number.
#[derive(Serialize, Deserialize)]
pub struct Inotify(Vec<(i32, u32, Name)>);

impl Inotify {
    /// The kernel tells only the inode of each watch. `watched` has the paths that the job gave.
    pub fn save(file: &File, fields: &Fields, watched: &HashMap<Inode, Name>) -> Result<Self> {
        if rustix::io::ioctl_fionread(file).map_err(io::Error::from)? > 0 {
            return Err(Error::Passing("inotify events that it has not read".into()));
        }
        let mut watches = Vec::new();
        // From `1 ino:9e7e sdev:800013 mask:800afce ignored_mask:0 ...`.
        for line in fields.all("inotify wd") {
            let field = |index: usize| proc::number(line.split([' ', ':']).nth(index), 16);
            let (number, device) = (field(2)?, proc::device(field(4)?));
            let is_there = |(file, name): &(&Inode, &Name)| {
                file.1 == number && name.symlink_metadata().is_ok_and(|now| inode(&now) == **file)
            };
            // On btrfs and overlayfs, `stat` gives another device than this.
            let found = watched.iter().filter(is_there).max_by_key(|(file, _)| file.0 == device);
            let lost = || Error::Passing("an inotify watch on a file that has been moved".into());
            watches.push((field(0)? as i32, field(6)? as u32, found.ok_or_else(lost)?.1.clone()));
        }
        watches.sort();
        Ok(Self(watches))
    }

    pub fn create(&self, watched: &mut HashMap<Inode, Name>) -> Result<File> {
        let mut file =
            File::from(inotify::init(CreateFlags::CLOEXEC).to("restore inotify watches")?);
        for (number, events, path) in &self.0 {
            let events = WatchFlags::from_bits_truncate(*events) | WatchFlags::DONT_FOLLOW;
            // The kernel hands out numbers in order.
            loop {
                let given = inotify::add_watch(&file, &**path, events).on(path, "watch again")?;
                if given >= *number {
                    break;
                }
                inotify::remove_watch(&file, given).on(path, "watch again")?;
                // Each removal leaves an event.
                let _ = file.read(&mut [0; 4096])?;
            }
            watched.insert(inode(&path.symlink_metadata().on(path, "examine")?), path.clone());
        }
        Ok(file)
    }
}
