//! Keeps what a rollback displaces and cannot prove to be the job's own, and what `--fresh` would
//! discard. It goes to `aside/TIME/` in the store, where nothing ever deletes it.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::alter::{copy_range, link_or_copy};
use super::found::despite_mode;
use super::unsynced::Unsynced;
use crate::error::{Context, Result};
use crate::name::Name;

const DIRECTORY: &str = "aside";
/// A line names no more files than this.
const MOST_NAMED: usize = 5;

pub struct Aside {
    directory: PathBuf,
    /// Files below this keep their relative names.
    top: PathBuf,
    kept: Vec<Name>,
}

impl Aside {
    /// Makes no directory until it gets a file.
    pub fn new(store: &Path, top: &Path) -> Self {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let directory = store.join(DIRECTORY).join(time.replace([':', '-'], ""));
        Self { directory, top: top.into(), kept: Vec::new() }
    }

    /// Keeps the file at `source`, which nobody will write to any more, as `name`.
    pub fn link(&mut self, source: &Path, name: &Path) -> Result<()> {
        self.place(name, "").and_then(|place| link_or_copy(source, &place)).on(name, "set aside")
    }

    /// Keeps what the file at `path` holds from `start` on.
    pub fn tail(&mut self, path: &Path, name: &Path, start: u64) -> Result<()> {
        self.make(name, if start == 0 { "" } else { ".tail" }, |copy| {
            let source = despite_mode(path, || File::open(path))?;
            let len = source.metadata()?.len().saturating_sub(start);
            copy_range(&source, start..start + len, copy, 0).and_then(|()| copy.set_len(len))
        })
    }

    /// Keeps `parts` of the file at `path`, at their offsets in a file that is otherwise a hole.
    pub fn parts(
        &mut self,
        path: &Path,
        mut parts: impl Iterator<Item = Range<u64>>,
    ) -> Result<()> {
        self.make(path, ".parts", |copy| {
            let source = despite_mode(path, || File::open(path))?;
            copy.set_len(source.metadata()?.len())?;
            parts.try_for_each(|part| copy_range(&source, part.clone(), copy, part.start))
        })
    }

    /// Keeps what `fill` writes, as `name` with `suffix` added.
    pub fn make(
        &mut self,
        name: &Path,
        suffix: &str,
        fill: impl FnOnce(&File) -> io::Result<()>,
    ) -> Result<()> {
        let create = |place| File::options().write(true).create_new(true).mode(0o600).open(place);
        self.place(name, suffix).and_then(create).and_then(|copy| fill(&copy)).on(name, "set aside")
    }

    /// Makes all that it holds durable. Call it before anything is displaced.
    pub fn sync(&self) -> Result<()> {
        let store = self.directory.ancestors().nth(2).expect("it is in the store");
        let paths = self
            .kept
            .iter()
            .flat_map(|kept| kept.ancestors().take_while(|up| up.starts_with(store)));
        Unsynced::of(&paths.map(Name::from).collect::<Vec<_>>()).sync()
    }

    /// Says where its files are, if it has any.
    pub fn describe(&self) -> Option<String> {
        let shown =
            |kept: &Name| kept.strip_prefix(&self.directory).unwrap_or(kept).display().to_string();
        let mut names: Vec<_> = self.kept.iter().take(MOST_NAMED).map(shown).collect();
        names.extend(
            (self.kept.len() > MOST_NAMED)
                .then(|| format!("and {} more", self.kept.len() - MOST_NAMED)),
        );
        (!names.is_empty()).then(|| format!("{}: {}", self.directory.display(), names.join(", ")))
    }

    /// A name that is free, in a directory that exists.
    fn place(&mut self, name: &Path, suffix: &str) -> io::Result<PathBuf> {
        let relative = name.strip_prefix(&self.top).or(name.strip_prefix("/")).unwrap_or(name);
        let mut directory = self.directory.join(relative.parent().unwrap_or(Path::new("")));
        let make =
            |directory: &Path| DirBuilder::new().recursive(true).mode(0o700).create(directory);
        if make(&directory).is_err() {
            // A file that was set aside has the name of one of its directories.
            directory = self.directory.clone();
            make(&directory)?;
        }
        // A job that looks for `*.csv` below its directory must not find these.
        let suffix = if suffix.is_empty() { ".whole" } else { suffix };
        // No name may be longer than 255 bytes.
        let stem = relative.file_name().unwrap_or_default().as_encoded_bytes();
        let stem = &stem[..stem.len().min(240)];
        let places = (1..).map(|count| {
            let end = if count == 1 { suffix.into() } else { format!("{suffix}.{count}") };
            directory.join(Name::from([stem, end.as_bytes()].concat()))
        });
        let mut free = places.filter(|place| fs::symlink_metadata(place).is_err());
        let place = free.next().expect("the numbers never end");
        self.kept.push(place.as_path().into());
        Ok(place)
    }
}
