//! Bursts whose loose records a power cut has taken, in any number.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use storage::Disk;

use super::journal::Journal;
use crate::fuzz::{Run, open, roll_back};
use crate::name::Name;

/// The mode and the bytes of all that is below `top`.
fn tree(top: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let (mut tree, mut pending) = (BTreeMap::new(), vec![top.to_owned()]);
    while let Some(directory) = pending.pop() {
        for path in fs::read_dir(directory).into_iter().flatten().map(|e| e.unwrap().path()) {
            let state = (path.metadata().unwrap().mode(), fs::read(&path).unwrap_or_default());
            pending.extend(path.is_dir().then(|| path.clone()));
            tree.insert(path, state);
        }
    }
    tree
}

/// Does to `files` what a job might, and tells the journal as the tracer would.
fn work(journal: &mut Journal, files: &Path, steps: usize) {
    let name = |path: String| Name::from(files.join(path));
    let create = |journal: &mut Journal, path: &Name| {
        journal.creates(path).unwrap();
        fs::write(path, "new").unwrap();
    };
    for step in 0..steps {
        let (old, new) = (format!("old{}", step / 10), format!("new{}", step / 10));
        if step % 10 == 0 {
            journal.creates_directory(&name(new.clone())).unwrap();
            fs::create_dir(name(new.clone())).unwrap();
        }
        let (from, to) = (name(format!("{new}/part")), name(format!("{new}/{step}")));
        create(journal, &from);
        assert!(journal.renames_new(&from, &to).unwrap());
        fs::rename(from, to).unwrap();
        let path = name(format!("{old}/{}", step % 10));
        if !journal.shelves(&path).unwrap() {
            journal.removes(&path).unwrap();
            fs::remove_file(&path).unwrap();
        }
        if step == 33 {
            create(journal, &path);
        } else if step % 10 == 9 {
            journal.removes(&name(old.clone())).unwrap();
            assert_eq!(fs::remove_dir(name(old)).is_ok(), step != 39);
        }
    }
}

#[test]
fn a_burst_is_rolled_back_however_many_of_its_records_are_lost() {
    let mut most_lost = 0;
    for round in 0..40 {
        let scratch = tempfile::tempdir_in("/dev/shm").unwrap();
        let (files, store) = (scratch.path().join("files"), scratch.path().join("store"));
        if scratch.path().metadata().unwrap().created().is_err() {
            let line = b"SKIPPED bursts: this kernel's tmpfs has no times of birth\n";
            return std::io::Write::write_all(&mut std::io::stderr(), line).unwrap();
        }
        for index in 0..70 {
            let directory = files.join(format!("old{}", index / 10));
            fs::create_dir_all(&directory).unwrap();
            fs::set_permissions(&directory, PermissionsExt::from_mode(0o710)).unwrap();
            fs::write(directory.join((index % 10).to_string()), index.to_string()).unwrap();
        }
        fs::create_dir(&store).unwrap();
        let (before, mut run) = (tree(&files), Run::begin(Disk::new(&store).unwrap()).unwrap());
        run.journal.feign_earlier_boot();
        std::thread::sleep(std::time::Duration::from_millis(15));
        work(&mut run.journal, &files, 31 + round);
        let (log, mut loose) = (run.store.log().unwrap(), Vec::new());
        log.scan(|at, _| {
            match log.is_loose(at) {
                Some(offset) => loose.push(offset),
                None => loose.clear(),
            }
            Ok(())
        })
        .unwrap();
        drop((run, log));
        // Those after the first lost one may well have reached the disk.
        if let Some(lost) = fastrand::choice(0..loose.len()) {
            let journal = fs::File::options().write(true).open(store.join("journal.0")).unwrap();
            journal.write_all_at(&[0; 8], loose[lost]).unwrap();
            most_lost = most_lost.max(loose.len() - lost);
        }
        roll_back(&open(Disk::new(&store).unwrap()).unwrap()).unwrap();
        assert_eq!(tree(&files), before);
    }
    assert!(most_lost > 10, "{most_lost}");
}
