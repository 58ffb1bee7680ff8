//! All of a commit but the contents of memory and files.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::machine::Machine;
use super::shape::Shape;
use crate::error::Result;
use crate::files::temporary::Belongings;
use crate::intercept::paths;
use crate::moves::Moves;
use crate::name::Name;
use crate::objects::Objects;
use crate::objects::sockets::State;
use crate::process::{Kin, Saved};
use crate::store::pages::{Pages, Space};
use crate::streams;

#[derive(Serialize, Deserialize)]
pub struct Image {
    pub machine: Machine,
    /// The id of the process that was started, and its wait status if it has ended.
    pub root: (i32, Option<i32>),
    /// Parents come before their children.
    pub processes: Vec<Saved>,
    /// Each with its wait status.
    pub zombies: Vec<(Kin, i32)>,
    /// The code of the vDSO, which all processes have in common.
    #[serde(with = "serde_bytes")]
    pub vdso: Vec<u8>,
    pub objects: Objects,
    pub streams: Vec<(i32, streams::Saved)>,
    pub belongings: Belongings,
}

impl Image {
    /// That of the last commit, with all checked that restoring it takes for granted.
    pub fn load(pages: &Pages) -> storage::Result<Self> {
        let senseless = || storage::Error::damaged(pages.path(), "the image makes no sense");
        let mut image: Self = match pages.version() {
            1 => {
                super::upgrade::from_version_1(pages.decode(Space::IMAGE)?).ok_or_else(senseless)?
            }
            _ => pages.decode(Space::IMAGE)?,
        };
        let code: Arc<[u8]> = image.vdso.as_slice().into();
        image.processes.iter_mut().for_each(|process| process.vdso.code = Arc::clone(&code));
        let is_sound = image.machine.is_sound()
            && !image.processes.is_empty()
            && image.processes.iter().all(|process| process.is_sound(&image.objects))
            && image.objects.is_sound(pages, &image.streams)
            && image.streams.iter().all(|stream| stream.1.is_sound(pages))
            && image.belongings.is_sound(pages)
            && image.shape().is_some();
        is_sound.then_some(image).ok_or_else(senseless)
    }

    /// Like [`Image::load`], with the places that the job's files have after `moves`.
    pub fn load_moved(pages: &Pages, moves: &Moves) -> storage::Result<Self> {
        let mut image = moves.reading(|| Self::load(pages))?;
        for socket in &mut image.objects.sockets {
            if let State::Unjoined { peer, .. } = &mut socket.state {
                let addresses = socket.address.iter_mut().chain(peer);
                addresses.for_each(|address| paths::move_address(address, moves));
            }
        }
        Ok(image)
    }

    /// Refuses if this processor will not do, or another process has taken one of the job's locks.
    pub fn verify(&self) -> Result<()> {
        self.machine.verify(self.processes.iter().any(Saved::has_libraries))?;
        let mut descriptors = self.processes.iter().flat_map(|process| &process.descriptors);
        descriptors.try_for_each(|descriptor| descriptor.verify(&self.objects))
    }

    /// Gives the files that are written through mappings the bytes of the commit. `place` tells
    /// where a file is now, unless it is to be left alone.
    pub fn write_back(&self, pages: &Pages, place: impl Fn(&Name) -> Option<Name>) -> Result<()> {
        self.objects.segments.iter().try_for_each(|segment| segment.write_back(pages, &place))
    }

    /// The processes, and then the zombies.
    pub fn kin(&self) -> impl Iterator<Item = Kin> {
        self.processes
            .iter()
            .map(|process| process.kin)
            .chain(self.zombies.iter().map(|zombie| zombie.0))
    }

    /// All ids that the job knows.
    pub fn ids(&self) -> impl Iterator<Item = i32> {
        let threads = self
            .processes
            .iter()
            .flat_map(|process| &process.threads)
            .map(|thread| thread.facts.id);
        let relatives = self.kin().flat_map(|kin| [Some(kin.id), kin.group, kin.session]).flatten();
        threads.chain(relatives).chain([self.root.0])
    }

    /// The process that was started, unless it has ended.
    pub fn root_process(&self) -> Option<&Saved> {
        self.processes.iter().find(|process| process.kin.id == self.root.0 && self.root.1.is_none())
    }

    /// The variables that the first process was started with, unless it has overwritten them.
    pub fn environment(&self, pages: &Pages) -> Option<Vec<(OsString, OsString)>> {
        let root = self.root_process()?;
        let [.., start, end] = root.attributes.answers.layout;
        let len = end.checked_sub(start).filter(|_| end >> 56 == 0)? as usize;
        let bytes = pages.read_keys(root.pages.space.keys(start..end)).ok()?;
        let block = bytes.get(start as usize % storage::PAGE..)?.get(..len)?.strip_suffix(b"\0")?;
        let variable = |entry: &[u8]| {
            let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
            Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
        };
        block.split(|&byte| byte == 0).map(variable).collect()
    }

    pub(super) fn shape(&self) -> Option<Shape> {
        Shape::plan(
            self.kin().collect(),
            (self.root.0, self.root.1.is_some()),
            self.ids().collect(),
        )
    }
}
