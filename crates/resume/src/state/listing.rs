//! A directory that the program is in the middle of reading. Its position means nothing in a copy
//! of it, where the program would miss some entries and get others twice.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::mem::MaybeUninit;
use std::os::unix::fs::MetadataExt;

use rustix::fs::RawDir;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::files::found::Found;
use crate::name::Name;

#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub name: Name,
    inode: u64,
    /// The entry at the position, unless that is the end.
    next: Option<Vec<u8>>,
}

impl Listing {
    pub fn save(directory: &Found, position: u64) -> io::Result<Self> {
        let next = entry_at(&directory.reader()?, position)?;
        Ok(Self { name: directory.name.clone(), inode: directory.metadata.ino(), next })
    }

    /// What `position` is in the directory that has the name now.
    pub fn position_now(&self, position: u64) -> Result<u64> {
        let mut directory = File::open(&self.name).on(&self.name, "open again")?;
        if directory.metadata().is_ok_and(|now| now.ino() == self.inode)
            || entry_at(&directory, position).is_ok_and(|next| next == self.next)
        {
            return Ok(position);
        }
        if self.next.is_some() {
            return Err(Error::Refused(format!(
                "the program was reading the directory {}, whose copy has another order",
                self.name.display()
            )));
        }
        let mut end = || {
            directory.rewind()?;
            while read_some(&directory)?.is_some() {}
            directory.stream_position()
        };
        end().on(&self.name, "list")
    }
}

fn entry_at(mut directory: &File, position: u64) -> io::Result<Option<Vec<u8>>> {
    directory.seek(SeekFrom::Start(position))?;
    read_some(directory)
}

/// Returns the first name of those that it reads.
fn read_some(directory: &File) -> io::Result<Option<Vec<u8>>> {
    let mut buffer = [MaybeUninit::uninit(); 512];
    let mut entries = RawDir::new(directory, &mut buffer);
    Ok(entries.next().transpose()?.map(|entry| entry.file_name().to_bytes().into()))
}
