//! Forged marks and packs of a mirror.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::UNIX_EPOCH;

use storage::fuzz::patches;
use storage::{PAGE, checksum};

use super::index::Index;
use super::mark::{self, Catalog, Entry, Mark};
use super::pack::{self, Label, Pack};
use crate::files::made::{Kind, Node};
use crate::fuzz::sample;
use crate::medium::Mirror;
use crate::store::encode;
use crate::store::head::Head;

/// Objects that are only read.
struct Objects(BTreeMap<String, Vec<u8>>);

impl Mirror for Objects {
    fn name(&self) -> String {
        "forged".into()
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        Ok(self.0.iter().map(|(name, bytes)| (name.clone(), bytes.len() as u64)).collect())
    }

    fn get(&self, name: &str, limit: Option<u64>) -> io::Result<Vec<u8>> {
        let bytes = self.0.get(name).ok_or(io::ErrorKind::NotFound)?;
        Ok(bytes[..bytes.len().min(limit.unwrap_or(u64::MAX) as usize)].to_vec())
    }

    fn put(&self, _: &str, _: Vec<u8>) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn put_new(&self, name: &str, bytes: Vec<u8>) -> io::Result<bool> {
        self.put(name, bytes).map(|()| true)
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        self.put(name, Vec::new())
    }
}

/// What a fetch would take has only blocks that fit their checksums, and no name that leads upwards.
pub fn mirror(input: &[u8]) -> bool {
    let (mut pack, mut index) = (Pack::default(), Index::default());
    for (stream, number) in [(pack::PAGES, 1), (pack::PAGES, 2), (pack::PAGES, 9), (5, 0)] {
        let mut bytes = vec![0; pack::block_len(stream)];
        bytes[..PAGE / 64].fill(number as u8 + 1);
        pack.push(stream, number, checksum::of(&bytes), &bytes);
    }
    let (label, mut object) = pack.encode(7);
    index.add(label, &pack.blocks);
    let list_len = encode(&pack.blocks).len();
    patches(input)
        .filter(|it| it.place(3) == 0)
        .for_each(|it| it.apply(&mut object[..list_len + 8]));
    let forged = encode(&(7u64, object.len(), list_len, checksum::of(&object[..list_len])));
    let label: Label = postcard::from_bytes(&forged).unwrap();

    let node = Node {
        name: Path::new("/job/./a").into(),
        kind: Kind::File(64),
        mode: 0o600,
        modified: (1, 2),
    };
    let catalog = Catalog {
        time: UNIX_EPOCH,
        head: Head::default(),
        packs: vec![label],
        streams: [pack::PAGES, 5].map(|stream| (stream, index.describe(stream))).into(),
        entries: vec![Entry { node, is_kept: false, stream: Some(5) }],
        gone: vec![Path::new("/job/b").into()],
    };
    let mut mark =
        Mark { writer: 1, command: encode(&sample::command()), catalog: Some(catalog) }.encode();
    let (front, body) = mark.split_at_mut(24);
    patches(input).filter(|it| it.place(3) > 0).for_each(|it| it.apply(body));
    front[16..].copy_from_slice(&checksum::of(body).to_le_bytes());
    read(&Objects([(mark::name(1), mark), (pack::name(7), object)].into())).is_some()
}

fn read(mirror: &Objects) -> Option<()> {
    let (listing, mark) = Mark::newest(mirror).ok()?;
    let catalog = mark?.catalog?;
    assert!(catalog.entries.iter().all(|entry| entry.node.name.iter().all(|part| part != "..")));
    let (mut index, lost) = Index::load(mirror, &catalog, &listing).ok()?;
    let adds_up = catalog.streams.iter().all(|(&number, stream)| index.describe(number) == *stream);
    index.weed();
    for label in &catalog.packs {
        let is_whole = |block: &pack::Block, bytes: &[u8]| {
            (checksum::of(bytes) == block.checksum).then_some(()).ok_or(())
        };
        Pack::get(mirror, label).ok()??.each(is_whole).unwrap();
    }
    (adds_up && lost.is_empty()).then_some(())
}

#[test]
fn a_forged_mirror_is_refused_or_adds_up() {
    storage::fuzz::feed(3000, mirror);
}
