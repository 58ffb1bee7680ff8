//! What a store's run is a run of.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::environment::Environment;
use super::error::{Context, Result};
use super::files::found::Found;
use super::format::v1;
use super::identity::{self, Identity};
use super::job::Job;
use super::moves::Moves;
use super::name::Name;
use super::store::Store;
use super::store::history::History;
use super::streams::{self, Saved, Streams};
use super::sys::proc;
use super::tree::Image;

#[derive(Serialize, Deserialize)]
pub struct Command {
    pub directory: Name,
    /// With no symbolic link in it.
    program: Name,
    pub words: Vec<Name>,
    /// As they were before the program started.
    pub streams: Vec<(i32, Saved)>,
    pub identity: Identity,
    /// Unknown, as are the labels of the identity, for a run of version 1 that has no commit.
    pub environment: Option<Environment>,
    /// Where the store was, unless that is of version 1.
    pub store: Option<Name>,
    /// Those of the store and the directory, which a copy does not have.
    pub inodes: [u64; 2],
    /// Its `TMPDIR`, with no symbolic link in it.
    pub temporary: Option<Name>,
    /// What the places above have been through since it started. Its words still have the first ones.
    pub moves: Moves,
}

impl From<v1::head::Command> for Command {
    fn from(old: v1::head::Command) -> Self {
        let directory = Name::from(old.directory);
        let streams: Vec<(i32, Saved)> =
            old.streams.into_iter().map(|(fd, saved)| (fd, saved.into())).collect();
        let file = |fd| match &streams.iter().find(|stream| stream.0 == fd)?.1 {
            Saved::Ordinary(name)
            | Saved::Output { name, .. }
            | Saved::Input { identity: streams::Identity::Name(name), .. } => {
                Some(identity::relative(name, &directory))
            }
            _ => None,
        };
        Self {
            identity: Identity { labels: Vec::new(), files: [0, 1].map(file) },
            directory,
            program: old.program.into(),
            words: old.words.into_iter().map(Name::from).collect(),
            streams,
            environment: None,
            store: None,
            inodes: [0; 2],
            temporary: None,
            moves: Moves::default(),
        }
    }
}

impl Command {
    /// That of the last run in `store`, with the places that it last ran in.
    pub fn load(store: &Store) -> storage::Result<Self> {
        let mut command = store.command::<Self, v1::head::Command>()?;
        // Version 1 did not note the variables, but its commit has them in the job's memory.
        let remembered = || {
            let pages = store.head.get().commit.and_then(|_| store.pages().ok())?;
            Image::load(&pages).ok()?.environment(&pages)
        };
        if let Some(variables) = command.environment.is_none().then(remembered).flatten() {
            command.identity.labels = identity::task_labels(|name| {
                variables.iter().find(|other| other.0 == name).map(|own| Path::new(&own.1).into())
            });
            command.environment = Some(Environment::new(&variables));
        }
        let history = History::load(store)?;
        command.relocate(&history.since_start);
        if let Some((store, inodes)) = history.home {
            (command.store, command.inodes) = (Some(store), inodes);
        }
        Ok(command)
    }

    /// Gives it the places that its files have after `moves`.
    pub fn relocate(&mut self, moves: &Moves) {
        (self.directory, self.program) = (moves.apply(&self.directory), moves.apply(&self.program));
        (self.streams, self.temporary) =
            (moves.convert(&self.streams), moves.convert(&self.temporary));
        self.moves = self.moves.then(moves);
    }

    /// Where its store is, for the [`History`].
    pub fn home(&self) -> Option<(Name, [u64; 2])> {
        Some((self.store.clone()?, self.inodes))
    }

    /// Whether the program of another command with these `words` would get the same arguments.
    pub fn has_arguments(&self, words: &[impl AsRef<Path>]) -> bool {
        let mut pairs = self.words.iter().zip(words).skip(1);
        self.words.len() == words.len()
            && pairs.all(|(old, new)| self.moves.is_same_word(old, new.as_ref()))
    }

    pub fn of(job: &Job, streams: &Streams, store: &Path) -> Result<Self> {
        Ok(Self { streams: streams.save(None)?, ..Self::without_streams(job, store)? })
    }

    pub fn without_streams(job: &Job, store: &Path) -> Result<Self> {
        let temporary = job.environment.iter().find(|variable| variable.0 == "TMPDIR");
        Ok(Self {
            directory: std::env::current_dir().to("find the working directory")?.into(),
            program: job.program.canonicalize().on(&job.program, "find")?.into(),
            words: job.command.iter().map(|word| Path::new(word).into()).collect(),
            streams: Vec::new(),
            identity: Identity::new(job.key.as_deref()),
            environment: Some(Environment::new(&job.environment)),
            store: Some(store.canonicalize().on(store, "find")?.into()),
            inodes: inodes(store, ".".as_ref()),
            temporary: temporary
                .and_then(|(_, path)| Path::new(path).canonicalize().ok())
                .map(Name::from),
            moves: Moves::default(),
        })
    }

    /// Whether this process's stdin is a file with the contents of the one that the run had.
    pub fn has_same_input(&self) -> bool {
        let own = || Some(streams::Identity::of(&Found::descriptor(proc::own(), 0).ok()?));
        let is_own = |saved: &Saved| matches!(saved, Saved::Input { identity, .. } if own().as_ref() == Some(identity));
        self.streams.iter().any(|(fd, saved)| *fd == 0 && is_own(saved))
    }

    /// "the variable A differs", if the `new` command has another environment.
    pub fn other_variables(&self, new: &Self) -> Option<String> {
        self.environment.as_ref()?.difference(new.environment.as_ref()?)
    }

    /// Completes "the store holds a run ...", if `new` is another command.
    pub fn difference(&self, new: &Self) -> Option<String> {
        if !self.has_arguments(&new.words) {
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
            self.environment.as_ref().and(self.identity.other_label(&new.identity))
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

pub fn inodes(store: &Path, directory: &Path) -> [u64; 2] {
    [store, directory].map(|path| path.metadata().map_or(0, |found| found.ino()))
}
