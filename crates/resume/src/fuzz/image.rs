//! Forged heads, tables, commands and images.

use std::sync::Mutex;

use storage::fuzz::{Patch, patches};
use storage::{Access, Simulator, Storage};
use storage::{PAGE, checksum};

use super::{Memory, Run, open, sample};
use crate::command::Command;
use crate::commit::writer::Outcome;
use crate::error::Result;
use crate::inspect::verify;
use crate::store::head::Phase;
use crate::store::pages::Space;
use crate::store::{Store, decode, encode};
use crate::tree::Image;

const FILES: [&str; 8] = [
    "state",
    "state.command",
    "table.0",
    "pages",
    "journal.1",
    "pages.spare",
    "table.0.spare",
    "state.command.spare",
];
/// The image comes first and counts thrice, being the largest. Then a file with no checksum mended.
const PLACES: usize = 7;

/// What passes `check` can be read as a resume would, and takes a further commit. Unless a checksum
/// was mended, it has the right bytes.
pub fn image(input: &[u8]) -> bool {
    let (disk, mut image) = (Simulator::new(), sample::image());
    let memory = Memory::from([(1, 1), (2, 0), (4, 9)]);
    let (of_image, others): (Vec<_>, Vec<_>) = patches(input).partition(|p| p.place(PLACES) < 3);
    of_image.iter().for_each(|patch| patch.apply(&mut image));
    let mut run = Run::begin(disk.clone()).unwrap();
    run.commit(1, (image, memory.clone()), &[], |_| Ok(())).unwrap();
    others.iter().for_each(|patch| forge(&disk, &run.store, patch));

    let Ok(store) = open(disk).and_then(|store| store.pages().and(Ok(store))) else { return false };
    let head = store.head.get();
    let Some(commit) = head.commit.filter(|_| head.phase == Phase::Unfinished) else {
        return false;
    };
    if verify(&store).is_err() {
        return false;
    }
    if patches(input).all(|patch| patch.place(PLACES) == 6) {
        assert_eq!(read_memory(&store).unwrap(), memory);
    }
    let command: Command = Command::load(&store).unwrap();
    assert!(command.difference(&command).is_none());
    assert!(humantime::format_rfc3339_seconds(commit.time).to_string().ends_with('Z'));
    let pages = store.pages().unwrap();
    let image = Image::load(&pages).unwrap();
    let _ =
        (image.machine.verify(true), image.machine.clocks_ran_on(), image.processes[0].vdso.span());
    for unlinked in &image.objects.unlinked {
        let file = std::fs::File::from(
            rustix::fs::memfd_create("unlinked", rustix::fs::MemfdFlags::CLOEXEC).unwrap(),
        );
        unlinked.contents.restore(&pages, &file, &unlinked.name, 0).unwrap();
    }
    let (mut run, next) = (Run::on(store).unwrap(), Memory::from([(1, 1), (3, 5)]));
    let outcome = run.commit(2, (sample::image(), next.clone()), &[], |_| Ok(())).unwrap();
    assert!(
        matches!(outcome, Outcome::Durable { .. }) || others.iter().any(|p| p.place(PLACES) == 4)
    );
    assert!(
        !matches!(outcome, Outcome::Durable { .. }) || read_memory(&run.store).unwrap() == next
    );
    true
}

/// `store` was opened before any patch, so a mended table or command undoes those to the head.
fn forge(disk: &Simulator, store: &Store, patch: &Patch) {
    let change = |name: &str, change: &dyn Fn(&mut [u8])| {
        let file = disk.open(name, Access::Write).unwrap();
        let mut bytes = file.read_all().unwrap();
        change(&mut bytes);
        file.write_at(0, &bytes).unwrap();
        bytes
    };
    match patch.place(PLACES) {
        3 => drop(change("state", &|copies| {
            for copy in copies.chunks_mut(PAGE) {
                patch.apply(&mut copy[8..104]);
                let sum = checksum::of(&copy[8..]);
                copy[..8].copy_from_slice(&sum.to_le_bytes());
            }
        })),
        4 => {
            let table = change("table.0", &|bytes| patch.apply(bytes));
            let extent = encode(&(0usize, table.len(), checksum::seeded(0, &table[8..])));
            let extent = decode(store.path(), &extent).unwrap();
            store.head.update(|head| head.commit.as_mut().unwrap().table = extent).unwrap();
        }
        5 => {
            let command = change("state.command", &|bytes| patch.apply(bytes));
            store.head.update(|head| head.command = checksum::of(&command)).unwrap();
        }
        _ => drop(change(FILES[patch.place(PLACES * FILES.len()) / PLACES], &|b| patch.apply(b))),
    }
}

/// The first byte of each page of the last commit.
pub fn read_memory(store: &Store) -> Result<Memory> {
    let memory = Mutex::new(Memory::new());
    store.pages()?.read(Some(Space::MEMORY), true, |keys, data| {
        memory.lock().unwrap().extend(keys.iter().copied().zip(data.iter().copied().step_by(PAGE)));
        Result::<()>::Ok(())
    })?;
    Ok(memory.into_inner().unwrap())
}

#[test]
fn a_forged_store_is_refused_or_can_be_read_and_committed_to() {
    storage::fuzz::feed(1500, image);
}
