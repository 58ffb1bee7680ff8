//! Describes the mappings of the job's processes, and gathers the memory that they share.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::slice::from_ref;

use libc::*;
use procfs_core::process::{MMPermissions, MMapPath, MemoryMap, VmFlags};
use storage::PAGE;

use super::mappings::{ADVICE, Backing, Mapping};
use super::vdso;
use crate::error::{Context, Error, Result};
use crate::files::found::{Found, is_hidden, without_deleted};
use crate::files::manifest::{Change, Usage};
use crate::files::writing::Writing;
use crate::name::Name;
use crate::objects::save::Saver;
use crate::objects::segments::{self, Home, Segment, Source};
use crate::ranges::{self, Ranges};
use crate::store::feed::Feed;
use crate::sys::ipc::{Kind, Object};
use crate::sys::task::Task;
use crate::sys::{memory, proc};
use crate::trace::handle::Handle;

/// What one commit has learnt from the mappings so far.
#[derive(Default)]
pub struct Mapper {
    files: HashMap<PathBuf, Found>,
    /// Segments with no name, by the device and inode that `maps` shows.
    nameless: HashMap<((i32, i32), u64), usize>,
    /// Bytes of segments, and where they can be read.
    sources: Vec<(usize, Ranges, Source)>,
}

impl Mapper {
    /// Begins with the job's System V memory, attached or not.
    pub fn new(saver: &mut Saver) -> Result<Self> {
        let (mut mapper, objects) = (Self::default(), &mut saver.objects);
        for saved in objects.system_v.iter().filter(|saved| saved.object.0 == Kind::Memory) {
            let object = saver.notes.ipc.real(Kind::Memory, saved.object.1).unwrap_or(saved.object);
            let memory = object.attach().to("attach shared memory")?;
            let (index, Range { start, end }) = (objects.segments.len(), memory.range());
            let mut segment = Segment::new(Home::SystemV(saved.object.1), index);
            segment.mapped.push(0..end - start);
            let resident = segments::resident(0, &memory.residence()?);
            let touched =
                if is_swapped(proc::own(), start)? { segment.mapped.clone() } else { resident };
            mapper.sources.push((index, segment.touch(&touched), Source::Attached(memory)));
            objects.segments.push(segment);
        }
        Ok(mapper)
    }

    /// Once the descriptors of all processes have been seen.
    pub fn describe(
        &mut self,
        handle: &Handle,
        maps: &[MemoryMap],
        saver: &mut Saver,
    ) -> Result<Vec<Mapping>> {
        let mut mappings = Vec::new();
        for map in maps.iter().filter(|map| !vdso::is_part(map)) {
            let bits = [MMPermissions::READ, MMPermissions::WRITE, MMPermissions::EXECUTE];
            let advice = ADVICE.iter().filter(|advice| map.extension.vm_flags.contains(advice.0));
            mappings.push(Mapping {
                range: map.address.0..map.address.1,
                access: (0..)
                    .zip(bits)
                    .map(|(at, bit)| i32::from(map.perms.contains(bit)) << at)
                    .sum(),
                is_shared: map.perms.contains(MMPermissions::SHARED),
                backing: self.backing(handle, map, saver)?,
                offset: map.offset,
                advice: advice.map(|advice| advice.1).collect(),
                is_locked: map.extension.vm_flags.contains(VmFlags::LO),
            });
        }
        Ok(mappings)
    }

    /// Feeds the segments to the commit.
    pub fn copy(&self, segments: &[Segment], feed: &mut Feed) -> io::Result<()> {
        self.sources
            .iter()
            .try_for_each(|(index, bytes, source)| segments[*index].copy(bytes, source, feed))
    }

    fn backing(&mut self, handle: &Handle, map: &MemoryMap, saver: &mut Saver) -> Result<Backing> {
        let unsaveable = |what: &str| Err(Error::Unsaveable(what.into()));
        let shown = match &map.pathname {
            MMapPath::Stack => return Ok(Backing::Stack),
            MMapPath::Vsys(_) => return system_v(map, saver),
            MMapPath::Path(path) => path.to_string_lossy(),
            _ if map.perms.contains(MMPermissions::SHARED) => {
                return self.nameless(handle, map, true, saver);
            }
            _ => return Ok(Backing::Anonymous),
        };
        if let Some((_, what)) = shown.split_once(storage::markers::SECRET) {
            return unsaveable(what.trim_start_matches(':').trim_end_matches(" (deleted)"));
        }
        match &*shown {
            "/dev/zero" => return Ok(Backing::Anonymous),
            "anon_inode:[io_uring]" => return unsaveable("an io_uring"),
            "/[aio] (deleted)" => return unsaveable("a context for asynchronous I/O"),
            other if !other.starts_with('/') => {
                return unsaveable(&format!("a mapping of {other}"));
            }
            _ => {}
        }
        let mut path = Path::new(&*shown).to_owned();
        if shown.contains(['\\', char::REPLACEMENT_CHARACTER])
            || !(self.files.contains_key(&path) || path.exists())
        {
            path = proc::mapped_file(handle.task, map)?;
        }
        let hidden = is_hidden(&path).then_some(&*path);
        let Some(former) = without_deleted(&path).filter(|_| !path.exists()).or(hidden) else {
            return self.file(handle.task, map, path.into(), saver);
        };
        if let Some(name) =
            saver.files.journal.stash.other_names(map.inode).find(|name| is_mapped(name, map))
        {
            return self.file(handle.task, map, name.clone(), saver);
        }
        let holdings = &mut saver.files.holdings;
        let kept = holdings
            .kept
            .iter()
            .filter(|kept| kept.0.inode().1 == map.inode && is_mapped(&kept.0.handle(), map));
        // The subvolumes of btrfs have one device here, and the same inode numbers.
        if let Some((file, contents)) = kept.max_by_key(|kept| *kept.0.name == *former) {
            holdings.written_through.extend(writes_through(map).then_some(file.inode()));
            return Ok(Backing::Kept(contents.space));
        }
        if !map.perms.contains(MMPermissions::SHARED) {
            return Ok(Backing::Lost);
        }
        let is_in_memory =
            ["/dev/zero ", "/memfd:", "/dev/shm/"].iter().any(|start| shown.starts_with(start));
        self.nameless(handle, map, is_in_memory, saver)
    }

    fn file(
        &mut self,
        task: Task,
        map: &MemoryMap,
        name: Name,
        saver: &mut Saver,
    ) -> Result<Backing> {
        let holdings = &mut saver.files.holdings;
        if !self.files.contains_key(&*name) {
            let file = Found::open(&name, true).on(&name, "examine")?;
            if !file.holds_data() {
                return Err(Error::Unsaveable(format!("a mapping of {}", name.display())));
            }
            holdings.changes.push(Change::Mapped(name.clone(), (&file.metadata).into()));
            self.files.insert(name.to_path_buf(), file);
        }
        if writes_through(map) {
            let (file, bytes) = (&self.files[&*name], bytes_of(map));
            let size = file.metadata.size().next_multiple_of(PAGE as u64);
            let usage = if bytes.start == 0 && bytes.end >= size {
                Usage::MappedWhole
            } else {
                Usage::Mapped
            };
            holdings.writing.push(Writing::new(file, name.clone(), usage));
            let (all, home) = (&mut saver.objects.segments, Home::File(name.clone()));
            let index = all.iter().position(|segment| segment.home == home).unwrap_or(all.len());
            all.extend((index == all.len()).then(|| Segment::new(home, index)));
            let new = ranges::difference(
                from_ref(&(bytes.start..bytes.end.min(size))),
                &all[index].mapped,
            );
            if !new.is_empty() {
                let reader = file.reader().on(&name, "read")?;
                all[index].mapped = ranges::union(&all[index].mapped, &new);
                let touched = all[index].touch(&segments::data_within(&reader, &new));
                self.sources.push((index, touched, Source::File(reader)));
            }
        }
        let is_writable = writes_through(map)
            || map.perms.contains(MMPermissions::SHARED) && proc::may_write(task, map)?;
        Ok(Backing::File { name, is_writable })
    }

    /// Only a mapping leads to such memory, and reading a page through it would fill that page.
    fn nameless(
        &mut self,
        handle: &Handle,
        map: &MemoryMap,
        is_in_memory: bool,
        saver: &mut Saver,
    ) -> Result<Backing> {
        let all = &mut saver.objects.segments;
        let index = *self.nameless.entry((map.dev, map.inode)).or_insert(all.len());
        all.extend((index == all.len()).then(|| Segment::new(Home::Nameless, index)));
        let (new, base) = (
            ranges::difference(&[bytes_of(map)], &all[index].mapped),
            map.address.0.wrapping_sub(map.offset),
        );
        let mut touched = Vec::new();
        for piece in new
            .iter()
            .flat_map(|bytes| storage::ranges::pieces(bytes.clone(), 1 << 30))
            .filter(|_| is_in_memory)
        {
            let (remote, len) = (handle.remote()?, piece.end - piece.start);
            let pages = remote.room(len as usize / PAGE)?;
            remote.call(SYS_mincore, &[base.wrapping_add(piece.start), len, pages])?;
            touched.extend(segments::resident(
                piece.start,
                &remote.memory().read_bytes(pages, len as usize / PAGE)?,
            ));
        }
        all[index].mapped = ranges::union(&all[index].mapped, &new);
        if !new.is_empty() && (!is_in_memory || is_swapped(handle.task, map.address.0)?) {
            touched = new;
        }
        self.sources.push((index, all[index].touch(&touched), Source::Process(handle.task, base)));
        Ok(Backing::Segment(index))
    }
}

fn system_v(map: &MemoryMap, saver: &Saver) -> Result<Backing> {
    let home = Home::SystemV(saver.notes.ipc.known(Object(Kind::Memory, map.inode as i32)));
    let what =
        match saver.objects.segments.iter().enumerate().find(|segment| segment.1.home == home) {
            Some((index, segment)) if segment.mapped == [bytes_of(map)] => {
                return Ok(Backing::Segment(index));
            }
            Some(_) => "a part of System V shared memory",
            None => "System V shared memory of another program",
        };
    Err(Error::Unsaveable(what.into()))
}

fn bytes_of(map: &MemoryMap) -> Range<u64> {
    map.offset..map.offset + (map.address.1 - map.address.0)
}

fn writes_through(map: &MemoryMap) -> bool {
    map.perms.contains(MMPermissions::SHARED | MMPermissions::WRITE)
}

/// Whether `map`, whose inode number is that of `path`, is of that file. On btrfs and overlayfs,
/// `stat` and `maps` give different devices, so the file is mapped here to compare.
fn is_mapped(path: &Path, map: &MemoryMap) -> bool {
    let device = makedev(map.dev.0 as u32, map.dev.1 as u32);
    path.metadata().is_ok_and(|file| file.dev() == device)
        || memory::device_in_maps(path).is_ok_and(|shown| shown == map.dev)
}

/// Whether the shared memory at `address` has pages in swap, which `mincore` takes for untouched.
fn is_swapped(task: Task, address: u64) -> io::Result<bool> {
    if !proc::has_swap() {
        return Ok(false);
    }
    let maps = proc::maps(task, true)?;
    Ok(maps.iter().any(|map| map.address.0 == address && map.extension.map.get("Swap") != Some(&0)))
}
