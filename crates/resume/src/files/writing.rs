//! The files that are open for writing at a commit.

use super::found::{Found, Inode};
use super::manifest::Usage;
use crate::name::Name;

/// A named file that the program can write to at a commit.
pub struct Writing {
    pub inode: Inode,
    pub name: Name,
    pub size: u64,
    pub usage: Usage,
}

impl Writing {
    pub fn new(file: &Found, name: Name, usage: Usage) -> Self {
        Self { inode: file.inode(), name, size: file.metadata.len(), usage }
    }
}
