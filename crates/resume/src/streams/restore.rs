//! Brings the streams of a new command to where the program left those of the old one.

use std::io::{Seek, SeekFrom, Write};

use libc::{O_ACCMODE, O_APPEND, O_RDONLY};

use super::relay::Relay;
use super::{Role, Saved, Stream, Streams, describe};
use crate::error::{Context, Error, Result};
use crate::files::fingerprint::Sample;
use crate::files::kept::{Contents, KeptFiles};
use crate::name::Name;
use crate::notice::say;
use crate::store::pages::Pages;

impl Streams {
    /// Refuses other input than the program had, and skips what it has consumed. Changes no file.
    pub fn verify(&mut self, saved: &[(i32, Saved)]) -> Result<()> {
        for (fd, saved) in saved {
            let refuse = |why: String| Err(Error::Refused(format!("{} {why}", describe(*fd))));
            let Some(stream) = self.0.iter_mut().find(|stream| stream.fd == *fd) else {
                match saved {
                    Saved::Plain { .. } | Saved::Ordinary(_) => continue,
                    Saved::Piped(consumed) if consumed.len == 0 => continue,
                    _ => return refuse("was open when the program started, and is not now".into()),
                }
            };
            match (saved, &stream.role) {
                (Saved::Input { identity, .. }, Role::Input(now)) if now == identity => {}
                (Saved::Input { .. }, _) => {
                    let now = stream.found.name.display();
                    return refuse(format!(
                        "is {now}, which differs from the file that the program was reading"
                    ));
                }
                (Saved::Piped(consumed), _) if consumed.len > 0 => {
                    let Some(relay) = stream.relay()? else {
                        return refuse("was a pipe, and must supply the same input again".into());
                    };
                    let (now, len) =
                        (relay.skip(*consumed).to("read the piped input")?, consumed.len);
                    if now.has_ended != consumed.has_ended {
                        return refuse(format!(
                            "had ended after {len} bytes, and now goes on: its writer may have been killed first"
                        ));
                    }
                    if now != *consumed {
                        return refuse(format!(
                            "does not begin with the {len} bytes that the program has already read"
                        ));
                    }
                }
                (Saved::Output { name, .. }, _) if stream.flags & O_ACCMODE == O_RDONLY => {
                    return refuse(format!(
                        "was {}, and is not open for writing now",
                        name.display()
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Sets positions, and writes outputs as they were.
    pub fn restore(
        &mut self,
        saved: &[(i32, Saved)],
        pages: &Pages,
        kept: &mut KeptFiles,
    ) -> Result<()> {
        for (fd, saved) in saved {
            let Some(stream) = self.0.iter_mut().find(|stream| stream.fd == *fd) else { continue };
            let now = stream.found.name.clone();
            match saved {
                &Saved::Input { position, .. } => {
                    stream.file.seek(SeekFrom::Start(position)).on(&now, "seek")?;
                }
                Saved::Output { contents: Some(contents), .. } if !stream.found.holds_data() => {
                    stream.replay(pages, *contents)?;
                }
                Saved::Output { name, before, contents, position } if stream.found.holds_data() => {
                    let start = stream.rewind(name, *before)?;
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
                Saved::Ordinary(name) if *name != now => {
                    say(format_args!("{} goes on to {}, as before", describe(*fd), name.display()));
                }
                Saved::Plain { is_piped_output: true } if stream.found.holds_data() => {
                    let now = now.display();
                    say(format_args!(
                        "stdout was a pipe: {now} gets only the output after the last commit"
                    ));
                }
                _ => {}
            }
        }
        self.follow_outputs();
        Ok(())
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
    pub fn rewind(&mut self, first: &[(i32, Saved)]) -> Result<()> {
        for (fd, saved) in first {
            let Some(stream) = self.0.iter_mut().find(|stream| stream.fd == *fd) else { continue };
            let position = match (saved, &stream.role) {
                (Saved::Input { identity, position }, Role::Input(now)) if now == identity => {
                    *position
                }
                (Saved::Output { name, before, .. }, _) if *name == stream.found.name => {
                    stream.rewind(name, *before)?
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
    /// Its relay. A file can stand in for a pipe with the same bytes.
    fn relay(&mut self) -> Result<Option<&Relay>> {
        if let Role::Input(_) = self.role {
            self.take_role(Role::Piped(Relay::new(self.file.try_clone()?)?))?;
        }
        Ok(if let Role::Piped(relay) = &self.role { Some(relay) } else { None })
    }

    /// Cuts off what an earlier run wrote, if that is still there, and returns the new length.
    fn rewind(&mut self, old_name: &Name, old_before: Sample) -> Result<u64> {
        let name = self.found.name.clone();
        let reader = self.found.reader().on(&name, "read")?;
        let is_same = name == *old_name
            && Sample::of(&reader, old_before.size).is_ok_and(|s| s == old_before);
        let start = match (is_same, self.flags & O_APPEND) {
            (true, _) => old_before.size,
            (false, 0) => self.file.stream_position().on(&name, "seek")?,
            (false, _) => self.found.metadata.len(),
        };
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
            self.file.write_all(&bytes).to(&format!("write to {}", describe(self.fd)))?;
        }
        Ok(())
    }
}
