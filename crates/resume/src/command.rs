//! What a store's run is a run of.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Job;
use super::error::{Context, Result};
use super::format::v1;
use super::name::Name;
use super::store::Store;
use super::streams::{Saved, Streams};

#[derive(Serialize, Deserialize)]
pub struct Command {
    pub directory: Name,
    /// With no symbolic link in it.
    program: Name,
    pub words: Vec<Name>,
    /// As they were before the program started.
    pub streams: Vec<(i32, Saved)>,
}

impl From<v1::head::Command> for Command {
    fn from(old: v1::head::Command) -> Self {
        Self {
            directory: old.directory.into(),
            program: old.program.into(),
            words: old.words.into_iter().map(Name::from).collect(),
            streams: old.streams.into_iter().map(|(fd, saved)| (fd, saved.into())).collect(),
        }
    }
}

impl Command {
    /// That of the last run in `store`.
    pub fn load(store: &Store) -> storage::Result<Self> {
        store.command::<Self, v1::head::Command>()
    }

    pub fn of(job: &Job, streams: &Streams) -> Result<Self> {
        Ok(Self {
            directory: std::env::current_dir().to("find the working directory")?.into(),
            program: job.program.canonicalize().on(&job.program, "find")?.into(),
            words: job.command.iter().map(|word| Path::new(word).into()).collect(),
            streams: streams.save(None)?,
        })
    }

    /// Completes "the store holds a run ...", if `new` is another command.
    pub fn difference(&self, new: &Self) -> Option<String> {
        if self.words.get(1..) != new.words.get(1..) {
            Some(format!("of another command line: `{}`, not `{}`", self.line(), new.line()))
        } else if self.program != new.program {
            Some(format!(
                "of another program: {}, not {}",
                self.program.display(),
                new.program.display()
            ))
        } else if self.directory != new.directory {
            Some(format!(
                "in another directory: {}, not {}",
                self.directory.display(),
                new.directory.display()
            ))
        } else {
            None
        }
    }

    pub fn line(&self) -> String {
        let quoted = |word: &Name| match word.to_string_lossy() {
            word if word.is_empty() || word.contains(char::is_whitespace) => format!("{word:?}"),
            word => word.into(),
        };
        self.words.iter().map(quoted).collect::<Vec<_>>().join(" ")
    }
}
