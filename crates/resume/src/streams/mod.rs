//! The descriptors that the program inherits. A resumed program gets those of the new command.
//!
//! | It inherited | A commit holds | A resume |
//! |---|---|---|
//! | a file to write (`>`, `2>`) | its contents | writes them again, since the shell has emptied it |
//! | a file to append to (`>>`) or update | its name | rolls it back like any other file |
//! | a file to read (`<`) | its checksum and position | compares, and seeks |
//! | a pipe to read | the length and checksum of what was consumed | compares, and skips |
//! | a pipe for stdout | a copy of all that went through it | gives that to the new reader |
//! | a log that others append to (`2>>`), and anything else | nothing | passes it on as it is |

pub mod batch;
mod copier;
mod output;
mod relay;
mod restore;
mod upgrade;

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use libc::{O_ACCMODE, O_APPEND, O_CLOEXEC, O_RDONLY, O_WRONLY};
use serde::{Deserialize, Serialize};

use self::copier::{Copied, Copier, Spool};
use self::relay::{Consumed, Relay};
pub use self::restore::Cutting;
use super::error::{Context, Result};
use super::files::fingerprint::{self, Sample};
use super::files::found::{Found, Inode};
use super::files::journal::Journal;
use super::files::kept::{Contents, KeptFiles};
use super::files::patterns::Patterns;
use super::name::Name;
use super::store::pages::Pages;
use super::sys::proc::{self, Fields};
use super::sys::settings;

/// Up to this length, an input is recognised under any name.
const SMALL: u64 = 16 << 20;

/// What a commit holds of one stream.
#[derive(Clone, Serialize, Deserialize)]
pub enum Saved {
    /// `is_uncopied` marks a stdout whose earlier output a resume cannot supply.
    Plain {
        is_uncopied: bool,
    },
    /// Piped output. `None` if the disk had no room for the copy.
    Copied(Option<Copied>),
    Ordinary(Name),
    Piped(Consumed),
    Input {
        identity: Identity,
        position: u64,
    },
    /// The program's part begins after `before`, and `position` counts from there.
    Output {
        name: Name,
        before: Sample,
        contents: Option<Contents>,
        position: u64,
    },
}

impl Saved {
    pub fn is_sound(&self, pages: &Pages) -> bool {
        let Self::Output { contents, position, .. } = self else { return true };
        position >> 63 == 0 && contents.is_none_or(|kept| pages.holds(kept.space, kept.len))
    }
}

/// What an input is recognised by. The manifest checks a file that goes by its name.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Identity {
    Checksum(u64),
    Name(Name),
}

enum Role {
    Plain,
    /// A file that others write to as well, and that is never cut back.
    Log,
    /// An output that the user wants no copy of.
    Uncopied,
    Ordinary,
    Piped(Relay),
    Copied(Copier),
    Input(Identity),
    Output {
        before: Sample,
    },
}

struct Stream {
    fd: i32,
    /// Shares its position with the program's descriptor.
    file: File,
    flags: i32,
    /// Of what was inherited.
    source: Inode,
    /// What the program has, which for piped input is the relay.
    found: Found,
    role: Role,
    /// Whether it still holds the output of the last run, and is not cut back.
    is_left_alone: bool,
}

pub struct Streams(Vec<Stream>);

/// A stream that one of the program's descriptors may be.
pub struct Match {
    pub fd: i32,
    /// Where the program's part begins, if it is an output that the store keeps.
    pub start: Option<u64>,
}

impl Streams {
    /// `store` is the absolute path of the job's.
    pub fn inherited(store: &Path, keep: &Patterns) -> Result<Self> {
        let mut streams = Vec::new();
        for fd in proc::descriptors(proc::own()).to("read /proc")? {
            let flags = Fields::of_descriptor(proc::own(), fd).and_then(|fields| fields.flags());
            if let Some(flags) = flags.ok().filter(|flags| flags & O_CLOEXEC == 0) {
                let (file, found) = (settings::duplicate(fd)?, Found::descriptor(proc::own(), fd)?);
                streams.push(Stream {
                    fd,
                    file,
                    flags,
                    source: found.inode(),
                    found,
                    role: Role::Plain,
                    is_left_alone: false,
                });
            }
        }
        for index in 0..streams.len() {
            let role = streams[index].choose_role(&streams, store, keep);
            let role = role.to(&format!("use {}", describe(streams[index].fd)))?;
            streams[index].take_role(role)?;
        }
        for index in 0..streams.len() {
            if let Some(relay) = relay_of(&streams, streams[index].source) {
                streams[index].found = Found::descriptor(proc::own(), relay)?;
            }
        }
        Ok(Self(streams))
    }

    /// The relays that the program must get in place of the pipes.
    pub fn replacements(&self) -> Vec<(RawFd, RawFd)> {
        let replace = |stream: &Stream| Some((relay_of(&self.0, stream.source)?, stream.fd));
        self.0.iter().filter_map(replace).collect()
    }

    /// The files that are logs.
    pub fn logs(&self) -> impl Iterator<Item = &Name> {
        self.0
            .iter()
            .filter(|stream| matches!(stream.role, Role::Log))
            .map(|stream| &stream.found.name)
    }

    /// Once the program is there.
    pub fn start(&mut self, journal: &mut Journal) -> Result<()> {
        for stream in &mut self.0 {
            match &mut stream.role {
                Role::Piped(relay) => relay.start(),
                Role::Copied(copier) => {
                    journal
                        .always_synced
                        .push(output::copy_path(&journal.stash.store, stream.fd).into());
                    copier.start().to("pass on the piped output")?;
                }
                Role::Input(_) => journal.reads(&stream.found),
                Role::Ordinary => {}
                _ => journal.exempt.extend([stream.found.inode()]),
            }
        }
        Ok(())
    }

    /// Once the program has ended: waits at most `patience` until a reader has all piped output.
    pub fn flush(&mut self, patience: Duration) {
        for stream in &mut self.0 {
            if let Role::Copied(copier) = &mut stream.role {
                copier.flush(patience);
            }
        }
    }

    /// Lets the program see the end of those piped inputs that have reached it.
    pub fn pass_on_ends(&self) {
        for stream in &self.0 {
            if let Role::Piped(relay) = &stream.role {
                relay.pass_on_end();
            }
        }
    }

    /// The streams that descriptor `fd` of the program could stem from, the likeliest first.
    pub fn matches(&self, fd: i32, found: &Found, flags: i32) -> Vec<Match> {
        let kind = found.metadata.file_type();
        // Anyone can open /dev/null, and all eventfds and the like have the same inode.
        let is_generic = kind.is_char_device() && libc::major(found.metadata.rdev()) == 1;
        let is_anonymous = found.name.as_os_str().as_encoded_bytes().starts_with(b"anon_inode:");
        let mut same: Vec<_> = self.with_inode(found.inode()).filter(|_| !is_anonymous).collect();
        same.retain(|s| !matches!(s.role, Role::Ordinary) && (s.fd == fd || !is_generic));
        same.sort_by_key(|s| {
            (
                s.fd != fd,
                s.flags & O_ACCMODE != flags & O_ACCMODE,
                s.fd == 0 && flags & O_ACCMODE != O_RDONLY,
            )
        });
        let start = |stream: &Stream| match stream.role {
            Role::Output { before } => Some(before.size),
            _ => None,
        };
        same.into_iter().map(|stream| Match { fd: stream.fd, start: start(stream) }).collect()
    }

    /// The streams that their inode does not tell apart, such as eventfds.
    pub fn anonymous(&self) -> Vec<i32> {
        let is_anonymous =
            |s: &&Stream| s.found.name.as_os_str().as_encoded_bytes().starts_with(b"anon_inode:");
        self.0.iter().filter(is_anonymous).map(|stream| stream.fd).collect()
    }

    /// While the program is stopped. With no `kept`, as they are before it starts.
    pub fn save(&self, mut kept: Option<&mut KeptFiles>) -> Result<Vec<(i32, Saved)>> {
        let mut saved = Vec::new();
        for stream in &self.0 {
            let (name, position) = (stream.found.name.clone(), || (&stream.file).stream_position());
            let state = match &stream.role {
                Role::Plain | Role::Log => Saved::Plain { is_uncopied: false },
                Role::Uncopied => Saved::Plain { is_uncopied: true },
                Role::Copied(copier) => Saved::Copied(copier.save()?),
                Role::Ordinary => Saved::Ordinary(name),
                Role::Piped(relay) => Saved::Piped(relay.consumed()?),
                Role::Input(identity) => {
                    Saved::Input { identity: identity.clone(), position: position()? }
                }
                &Role::Output { before } => {
                    let now = Found::descriptor(proc::own(), stream.fd)?;
                    let contents =
                        kept.as_mut().map(|kept| kept.want(&now, before.size)).transpose()?;
                    let position = position()?.saturating_sub(before.size);
                    Saved::Output { name, before, contents, position }
                }
            };
            saved.push((stream.fd, state));
        }
        Ok(saved)
    }

    fn with_inode(&self, inode: Inode) -> impl Iterator<Item = &Stream> {
        self.0.iter().filter(move |stream| stream.found.inode() == inode)
    }
}

impl Stream {
    fn choose_role(&self, all: &[Self], store: &Path, keep: &Patterns) -> io::Result<Role> {
        let (kind, access) = (self.found.metadata.file_type(), self.flags & O_ACCMODE);
        let mut twins = all.iter().filter(|s| s.fd != self.fd && s.source == self.source);
        if kind.is_fifo() && access == O_RDONLY || kind.is_socket() && self.fd == 0 {
            // With its other end at hand, it is for talking, as the jobserver of `make` is.
            let is_input = twins
                .all(|twin| twin.fd > self.fd && twin.flags & O_ACCMODE == O_RDONLY)
                && !self.is_listening();
            return Ok(if is_input {
                Role::Piped(Relay::new(self.file.try_clone()?)?)
            } else {
                Role::Plain
            });
        }
        let is_kept =
            keep.has(&self.found.name) || self.fd == 1 && keep.has("/dev/stdout".as_ref());
        if kind.is_fifo()
            && self.fd == 1
            && access == O_WRONLY
            && twins.clone().all(|twin| twin.flags & O_ACCMODE == O_WRONLY)
        {
            let spool = Spool::new(output::copy_path(store, self.fd));
            return Ok(if is_kept {
                Role::Uncopied
            } else {
                Role::Copied(Copier::new(self.file.try_clone()?, spool)?)
            });
        }
        if !self.found.holds_data() {
            return Ok(Role::Plain);
        }
        if access == O_RDONLY {
            return Ok(Role::Input(Identity::of(&self.found)));
        }
        let (size, position) = (self.found.metadata.len(), (&self.file).stream_position()?);
        let is_new =
            self.flags & O_APPEND == 0 && position >= size && (access == O_WRONLY || self.fd == 1);
        let is_shared = || {
            self.fd == 2
                || twins.clone().any(|twin| twin.fd == 2)
                || self.fd == 1 && batch::is_script_output(&self.found)
        };
        let is_log = self.flags & O_APPEND != 0 && (is_kept || is_shared());
        Ok(match twins.find(|twin| twin.fd < self.fd && twin.flags & O_ACCMODE != O_RDONLY) {
            Some(twin) if matches!(twin.role, Role::Ordinary) => Role::Ordinary,
            Some(_) => Role::Plain,
            None if is_log => Role::Log,
            None if self.fd == 2 && (is_kept || !is_new) => Role::Plain,
            None if is_kept && is_new => Role::Uncopied,
            None if is_new || self.found.is_unlinked && self.fd == 1 => {
                Role::Output { before: Sample::of(&self.found.reader()?, size)? }
            }
            None => Role::Ordinary,
        })
    }

    fn take_role(&mut self, role: Role) -> io::Result<()> {
        if let Role::Piped(relay) = &role {
            self.found = Found::descriptor(proc::own(), relay.reader().as_raw_fd())?;
        }
        self.role = role;
        Ok(())
    }

    fn is_listening(&self) -> bool {
        rustix::net::sockopt::socket_acceptconn(&self.file).unwrap_or(false)
    }
}

impl Identity {
    pub fn of(input: &Found) -> Self {
        // A descriptor can be handed to a user who could not open its file.
        let is_small = input.metadata.len() <= SMALL || input.is_unlinked;
        let checksum = is_small.then(|| input.reader().and_then(fingerprint::whole).ok()).flatten();
        checksum.map_or_else(|| Self::Name(input.name.clone()), Self::Checksum)
    }
}

/// The relay for a pipe, which several descriptors may lead to.
fn relay_of(streams: &[Stream], source: Inode) -> Option<RawFd> {
    streams.iter().find_map(|stream| match &stream.role {
        Role::Piped(relay) if stream.source == source => Some(relay.reader().as_raw_fd()),
        Role::Copied(copier) if stream.source == source => Some(copier.writer.as_raw_fd()),
        _ => None,
    })
}

fn describe(fd: i32) -> String {
    ["stdin", "stdout", "stderr"]
        .get(fd as usize)
        .map_or(format!("descriptor {fd}"), |&name| name.into())
}
