//! A directory that the job is in the middle of reading. A copy of it, or a rollback that puts
//! entries back, can change the order, so that the job would miss some and get others twice.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::mem::MaybeUninit;

use rustix::fs::RawDir;
use serde::{Deserialize, Serialize};
use storage::checksum;

use crate::error::{Context, Error, Result};
use crate::files::found::Found;
use crate::name::Name;

#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub name: Name,
    pub progress: Progress,
}

#[derive(Serialize, Deserialize)]
pub enum Progress {
    /// The checksums of the names before the position, and of those from there on.
    Names { read: Vec<u64>, unread: Vec<u64> },
    /// All that version 1 knew: the name at the position, unless that is the end.
    Next(Option<u64>),
}

impl Listing {
    pub fn save(directory: &Found, position: u64) -> io::Result<Self> {
        let file = directory.reader()?;
        let (unread, all) = (entries(&file, position)?, entries(&file, 0)?);
        let unread: Vec<_> = unread.into_iter().map(|entry| entry.0).collect();
        let to_come: HashSet<_> = unread.iter().collect();
        let read =
            all.into_iter().map(|entry| entry.0).filter(|name| !to_come.contains(name)).collect();
        Ok(Self { name: directory.name.clone(), progress: Progress::Names { read, unread } })
    }

    /// The position in today's directory after which come all unread entries, and no read one.
    pub fn position_now(&self, position: u64) -> Result<u64> {
        let directory = File::open(&self.name).on(&self.name, "open again")?;
        let all = entries(&directory, 0).on(&self.name, "list")?;
        let from = |position| entries(&directory, position).ok().map(|rest| (position, rest));
        let found = match &self.progress {
            Progress::Next(None) => Some(all.last().map_or(0, |last| last.1)),
            Progress::Next(next) => from(position)
                .filter(|(_, rest)| rest.first().map(|e| e.0) == *next)
                .map(|_| position),
            Progress::Names { read, unread } => {
                let [read, unread] =
                    [read, unread].map(|names| names.iter().collect::<HashSet<_>>());
                let count = |list: &[(u64, u64)], names: &HashSet<&u64>| {
                    list.iter().filter(|entry| names.contains(&entry.0)).count()
                };
                let after_read =
                    all.iter().rfind(|entry| read.contains(&entry.0)).map_or(0, |e| e.1);
                let fits = |(_, rest): &(u64, Vec<_>)| {
                    count(rest, &read) == 0 && count(rest, &unread) == count(&all, &unread)
                };
                [position, after_read].into_iter().filter_map(from).find(fits).map(|found| found.0)
            }
        };
        found.ok_or_else(|| {
            Error::Refused(format!(
                "the program was reading the directory {}, whose copy has another order, or whose order the rollback has changed",
                self.name.display()
            ))
        })
    }
}

/// The checksum of each name from `position` on, and the position after it.
fn entries(mut directory: &File, position: u64) -> io::Result<Vec<(u64, u64)>> {
    directory.seek(SeekFrom::Start(position))?;
    let (mut buffer, mut found) = (vec![MaybeUninit::uninit(); 32 << 10], Vec::new());
    let mut entries = RawDir::new(directory, &mut buffer);
    while let Some(entry) = entries.next().transpose()? {
        found.push((checksum::of(entry.file_name().to_bytes()), entry.next_entry_cookie()));
    }
    Ok(found)
}
