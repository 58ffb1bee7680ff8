//! Brings the streams of a new command to where the program left those of the old one.

use std::io::{self, Seek, SeekFrom, Write};

use libc::{O_ACCMODE, O_APPEND, O_RDONLY};

use super::copier::{Patient, Spool};
use super::output::copy_path;
use super::relay::{Consumed, Relay};
use super::{Role, Saved, Stream, Streams, describe};
use crate::error::{Context, Error, Result};
use crate::files::aside::Aside;
use crate::files::fingerprint::Sample;
use crate::files::kept::{Contents, KeptFiles};
use crate::files::patterns::Patterns;
use crate::files::rollback;
use crate::life::lifetime::{Author, Lifetime};
use crate::name::Name;
use crate::store::Store;
use crate::store::pages::Pages;

/// What it takes to cut an output back without losing what others have written to it.
pub struct Cutting<'a> {
    pub lifetime: &'a Lifetime,
    pub aside: Aside,
}

impl Cutting<'_> {
    /// What to tell the user, if anything was set aside.
    pub fn describe(&self) -> Option<String> {
        self.aside
            .describe()
            .map(|place| format!("output that may not be the job's own is set aside in {place}"))
    }
}

impl Streams {
    /// Refuses other input than the program had, and skips what it has consumed. Changes no file.
    pub fn verify(&mut self, saved: &[(i32, Saved)]) -> Result<()> {
        for (fd, saved) in saved {
            let refuse = |why: String| Err(Error::Refused(format!("{} {why}", describe(*fd))));
            let Some(stream) = self.0.iter_mut().find(|stream| stream.fd == *fd) else {
                match saved {
                    Saved::Plain { .. } | Saved::Ordinary(_) | Saved::Copied(_) => continue,
                    Saved::Piped(consumed) if consumed.len == 0 => continue,
                    Saved::Output { .. } if *fd == 2 => continue,
                    _ => return refuse("was open when the program started, and is not now".into()),
                }
            };
            let why = match saved {
                Saved::Output { name, .. } if stream.flags & O_ACCMODE == O_RDONLY && *fd != 2 => {
                    Some(format!("was {}, and is not open for writing now", name.display()))
                }
                Saved::Copied(None) if !matches!(stream.role, Role::Uncopied | Role::Log | Role::Plain) => Some(
                    "was a pipe, and the disk had no room for a copy of it. To get only the rest of \
                    the output, add --keep /dev/stdout".into(),
                ),
                _ => stream.other_file(saved).map_or_else(|| stream.other_piped_input(saved), |why| Ok(Some(why)))?,
            };
            why.map_or(Ok(()), refuse)?;
        }
        Ok(())
    }

    /// Deals with outputs that the shell has not emptied, and that others may have written to since.
    /// One that is kept, or is a log with stderr in it, is left as it is. Any other is refused.
    pub fn verify_outputs(
        &mut self,
        saved: &[(i32, Saved)],
        lifetime: &Lifetime,
        accept: &Patterns,
    ) -> Result<()> {
        let errors = self.0.iter().find(|stream| stream.fd == 2).map(|stream| stream.source);
        for (fd, saved) in saved {
            let stream = self.0.iter_mut().find(|stream| stream.fd == *fd && *fd != 2);
            let (Saved::Output { name, before, .. }, Some(stream)) = (saved, stream) else {
                continue;
            };
            if stream.found.name != *name || stream.found.metadata.len() <= before.size {
                continue;
            }
            let author = lifetime.author(name, &stream.found.metadata, false);
            let is_kept = matches!(stream.role, Role::Uncopied | Role::Log);
            if is_kept || errors == Some(stream.source) && author != Author::Job {
                (stream.role, stream.is_left_alone) = (Role::Log, true);
            } else if author == Author::Other && !accept.has(name) && stream.begins_with(before) {
                return Err(Error::Refused(format!(
                    "{}{}.\n{}",
                    name.display(),
                    rollback::BY_ANOTHER,
                    rollback::WAYS_ON
                )));
            }
        }
        Ok(())
    }

    /// For a finished run: refuses other piped input than it had. That cannot be read a second time.
    pub fn verify_piped_inputs(&mut self, saved: &[(i32, Saved)]) -> Result<()> {
        for (fd, saved) in saved {
            let Some(stream) = self.0.iter_mut().find(|stream| stream.fd == *fd) else { continue };
            if let Some(why) = stream.other_piped_input(saved)? {
                let stream = describe(*fd);
                return Err(Error::Refused(format!(
                    "the run is finished, but its {stream} {why}. If this is another job, add --key TEXT"
                )));
            }
        }
        Ok(())
    }

    /// Verifies the copy of piped output that `saved` rests on.
    pub fn check(saved: &[(i32, Saved)], store: &Store) -> Result<()> {
        saved.iter().try_for_each(|(fd, saved)| match saved {
            Saved::Copied(Some(copied)) => {
                Spool::load(copy_path(store.path(), *fd), copied, store.access()).map(drop)
            }
            _ => Ok(()),
        })
    }

    /// How a file that is redirected to the program differs from the one in `saved`, if it does.
    pub fn other_file(&self, saved: &[(i32, Saved)]) -> Option<String> {
        saved.iter().find_map(|(fd, saved)| {
            let stream = self.0.iter().find(|stream| stream.fd == *fd)?;
            let is_new =
                matches!((saved, &stream.role), (Saved::Plain { .. }, Role::Input(_))) && *fd == 0;
            let why = stream.other_file(saved).or(is_new.then(|| "is a file now".into()))?;
            Some(format!("{} {why}", describe(*fd)))
        })
    }

    /// Sets positions, and writes outputs as they were. Returns what to tell the user: what was
    /// written to stderr before this may be cut off.
    pub fn restore(
        &mut self,
        saved: &[(i32, Saved)],
        store: &Store,
        pages: &Pages,
        kept: &mut KeptFiles,
        cutting: &mut Cutting,
    ) -> Result<Vec<String>> {
        let mut notices = Vec::new();
        for (fd, saved) in saved {
            let Some(stream) = self.0.iter_mut().find(|stream| stream.fd == *fd) else { continue };
            let now = stream.found.name.clone();
            let wants_all = !matches!(stream.role, Role::Uncopied | Role::Log);
            match saved {
                &Saved::Input { position, .. } => {
                    stream.file.seek(SeekFrom::Start(position)).on(&now, "seek")?;
                }
                Saved::Output { .. } if stream.is_left_alone => {}
                Saved::Output { name, before, .. }
                    if *fd == 2 && !stream.was_emptied(name, before) => {}
                Saved::Output { contents: Some(contents), .. }
                    if !stream.found.holds_data() && wants_all =>
                {
                    stream.replay(pages, *contents)?;
                }
                Saved::Output { name, before, contents, position } if stream.found.holds_data() => {
                    let start = stream.rewind(
                        name,
                        *before,
                        contents.map_or(0, |kept| kept.len),
                        cutting,
                    )?;
                    if let Some(contents) = *contents {
                        let file = std::fs::File::options().write(true).open(stream.found.handle());
                        contents.restore(
                            pages,
                            file.as_ref().unwrap_or(&stream.file),
                            &now,
                            start,
                        )?;
                        kept.adopt(&stream.found, start, contents)?;
                    }
                    stream.file.seek(SeekFrom::Start(start + position)).on(&now, "seek")?;
                }
                Saved::Copied(Some(copied)) if wants_all => {
                    let spool = Spool::load(copy_path(store.path(), *fd), copied, store.access())?;
                    match &stream.role {
                        Role::Copied(copier) => copier.shared.lock().spool = spool,
                        _ => drop(
                            spool
                                .read()
                                .and_then(|mut all| io::copy(&mut all, &mut Patient(&stream.file)))
                                .on(&now, "write")?,
                        ),
                    }
                }
                Saved::Ordinary(name) if *name != now && !matches!(stream.role, Role::Log) => {
                    notices.push(format!(
                        "{} goes on to {}, as before",
                        describe(*fd),
                        name.display()
                    ));
                }
                Saved::Plain { is_uncopied: true } | Saved::Copied(None)
                    if !matches!(stream.role, Role::Plain) =>
                {
                    notices.push(format!(
                        "{} has no copy, and gets only the output after the last commit",
                        describe(*fd)
                    ));
                }
                _ => {}
            }
        }
        self.follow_outputs();
        Ok(notices)
    }

    /// A stderr that shares the file of an output is kept with that.
    fn follow_outputs(&mut self) {
        let is_output = |s: &Stream| matches!(s.role, Role::Output { .. });
        let outputs: Vec<_> =
            self.0.iter().filter(|s| is_output(s)).map(|s| s.found.inode()).collect();
        for stream in
            self.0.iter_mut().filter(|s| !is_output(s) && outputs.contains(&s.found.inode()))
        {
            stream.role = Role::Plain;
        }
    }

    /// For a run that starts again: takes back what it wrote to outputs that are still as it left
    /// them, and what it read of inputs.
    pub fn rewind(&mut self, first: &[(i32, Saved)], cutting: &mut Cutting) -> Result<()> {
        for (fd, saved) in first {
            let Some(stream) = self.0.iter_mut().find(|stream| stream.fd == *fd) else { continue };
            let position = match (saved, &stream.role) {
                (Saved::Input { identity, position }, Role::Input(now)) if now == identity => {
                    *position
                }
                (Saved::Output { name, before, .. }, _)
                    if *name == stream.found.name && *fd != 2 && !stream.is_left_alone =>
                {
                    stream.rewind(name, *before, 0, cutting)?
                }
                _ => continue,
            };
            stream.file.seek(SeekFrom::Start(position)).on(&stream.found.name, "seek")?;
        }
        self.follow_outputs();
        Ok(())
    }

    /// Where the program's part of the output `fd` begins.
    pub fn start_of(&self, fd: i32) -> u64 {
        match self.0.iter().find(|stream| stream.fd == fd).map(|stream| &stream.role) {
            Some(Role::Output { before }) => before.size,
            _ => 0,
        }
    }
}

impl Stream {
    fn other_file(&self, saved: &Saved) -> Option<String> {
        let Saved::Input { identity, .. } = saved else { return None };
        let now = self.found.name.display();
        (!matches!(&self.role, Role::Input(own) if own == identity))
            .then(|| format!("is {now}, which differs from the file that the program was reading"))
    }

    /// Reads past what the program had consumed of a pipe.
    fn other_piped_input(&mut self, saved: &Saved) -> Result<Option<String>> {
        let &Saved::Piped(consumed @ Consumed { len, has_ended, .. }) = saved else {
            return Ok(None);
        };
        if len == 0 && !has_ended {
            return Ok(None);
        }
        let Some(relay) = self.relay()? else {
            return Ok((len > 0).then(|| "was a pipe, and must supply the same input again".into()));
        };
        let now = relay.skip(consumed).to("read the piped input")?;
        Ok(match now == consumed {
            true => None,
            false if (Consumed { has_ended, ..now }) == consumed => Some(format!(
                "had ended after {len} bytes, and now goes on: its writer may have been killed first"
            )),
            false => Some(format!(
                "does not begin with the {len} bytes that the program has already read"
            )),
        })
    }

    fn begins_with(&self, before: &Sample) -> bool {
        self.found
            .reader()
            .and_then(|file| Sample::of(&file, before.size))
            .is_ok_and(|now| now == *before)
    }

    /// Whether it is the file `old_name`, and has lost what followed `old_before`.
    fn was_emptied(&self, old_name: &Name, old_before: &Sample) -> bool {
        self.found.name == *old_name
            && matches!(self.role, Role::Output { before } if before.size <= old_before.size)
    }

    /// Its relay. A file can stand in for a pipe with the same bytes.
    fn relay(&mut self) -> Result<Option<&Relay>> {
        if let Role::Input(_) = self.role {
            self.take_role(Role::Piped(Relay::new(self.file.try_clone()?)?))?;
        }
        Ok(if let Role::Piped(relay) = &self.role { Some(relay) } else { None })
    }

    /// Cuts off what an earlier run wrote, if that is still there, and returns the new length.
    /// The store has the first `kept` bytes of that.
    fn rewind(
        &mut self,
        old_name: &Name,
        old_before: Sample,
        kept: u64,
        cutting: &mut Cutting,
    ) -> Result<u64> {
        let name = self.found.name.clone();
        let reader = self.found.reader().on(&name, "read")?;
        let is_same = name == *old_name && self.begins_with(&old_before);
        let start = match (is_same, self.flags & O_APPEND) {
            (true, _) => old_before.size,
            (false, 0) => self.file.stream_position().on(&name, "seek")?,
            (false, _) => self.found.metadata.len(),
        };
        let doubtful_from = match cutting.lifetime.author(&name, &self.found.metadata, false) {
            Author::Job if is_same => u64::MAX,
            Author::Unknown if is_same => start.saturating_add(kept),
            _ => start,
        };
        if doubtful_from < self.found.metadata.len() {
            cutting.aside.tail(&self.found.handle(), &name, doubtful_from)?;
            cutting.aside.sync()?;
        }
        self.file.set_len(start).on(&name, "set the length")?;
        self.role = Role::Output { before: Sample::of(&reader, start).on(&name, "read")? };
        Ok(start)
    }

    /// Gives a pipe or terminal all that the program had written to a file.
    fn replay(&mut self, pages: &Pages, contents: Contents) -> Result<()> {
        let keys = contents.space.keys(0..contents.len);
        for first in keys.clone().step_by(256) {
            let mut bytes = pages.read_keys(first..keys.end.min(first + 256))?;
            bytes.truncate((contents.len - (first - keys.start) * storage::PAGE as u64) as usize);
            match &self.role {
                Role::Copied(copier) => copier.shared.lock().spool.push(&bytes),
                _ => Patient(&self.file)
                    .write_all(&bytes)
                    .to(&format!("write to {}", describe(self.fd)))?,
            }
        }
        Ok(())
    }
}
