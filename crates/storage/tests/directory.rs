//! Store directories: what is made, refused, locked and discarded.

use std::fs;
use std::io::{Write, stderr};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::fs::{CWD, FileType, Mode, mknodat};
use storage::directory::{self, Directory, Kind};
use storage::{Access, Disk, Simulator, Storage, Walk};
use storage::{Error, Result};

fn fill(mut directory: Directory) -> Result<Directory> {
    if directory.is_new() {
        let log = directory.storage().create("log")?;
        log.write_at(0, b"first")?;
        log.sync()?;
        directory.publish()?;
    }
    Ok(directory)
}

fn make(path: &Path, kind: Kind) -> Result<Directory> {
    fill(Directory::open(path, kind)?)
}

#[test]
fn a_new_store_is_private_and_remembers_its_kind() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("a/b c/störe");
    drop(make(&path, Kind::Heap).unwrap());
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(directory::kind(&path).unwrap(), Kind::Heap);
    let message = make(&path, Kind::Named).err().unwrap().to_string();
    assert!(message.contains("`heap`") && message.contains("`named`"), "{message}");
}

#[test]
fn a_foreign_directory_is_left_alone() {
    for name in ["thesis.tex", "log"] {
        let scratch = tempfile::tempdir().unwrap();
        fs::write(scratch.path().join(name), "mine").unwrap();
        assert_eq!(make(scratch.path(), Kind::Heap).err().unwrap().errno(), libc::EBADMSG);
        assert!(directory::discard(scratch.path()).is_err());
        assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
    }
}

#[test]
fn a_newer_or_damaged_store_is_refused_but_can_be_discarded() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path();
    drop(make(path, Kind::Heap).unwrap());
    fs::write(path.join("identity"), "nvthreads store 2 heap\n").unwrap();
    assert!(matches!(make(path, Kind::Heap), Err(Error::Newer { found: 2, .. })));
    fs::remove_file(path.join("identity")).unwrap();
    assert!(matches!(make(path, Kind::Heap), Err(Error::Damaged { .. })));
    directory::discard(path).unwrap();
    drop(make(path, Kind::Named).unwrap());

    fs::write(path.join("notes"), "mine").unwrap();
    directory::discard(path).unwrap();
    assert!(path.join("notes").exists() && !path.join("log").exists());
    assert!(Directory::open(path, Kind::Process).unwrap().is_new());
}

#[test]
fn a_live_store_is_refused() {
    let scratch = tempfile::tempdir().unwrap();
    let held = make(scratch.path(), Kind::Heap).unwrap();
    assert!(directory::is_running(scratch.path()).unwrap());
    let error = directory::discard(scratch.path()).unwrap_err();
    assert!(error.to_string().ends_with(&format!("in use by process {}", std::process::id())));
    drop(held);
    make(scratch.path(), Kind::Heap).unwrap();
}

#[test]
fn the_heirs_of_a_dead_run_are_waited_for() {
    use std::os::fd::AsFd;
    let scratch = tempfile::tempdir().unwrap();
    let held = make(scratch.path(), Kind::Heap).unwrap();
    let lock = held.lock().unwrap().as_fd().try_clone_to_owned().unwrap();
    let mut heir = Command::new("sleep").arg("1.5").stdin(Stdio::from(lock)).spawn().unwrap();
    let mut dead = Command::new("true").spawn().unwrap();
    dead.wait().unwrap();
    fs::write(scratch.path().join("lock"), format!("{:10}\n", dead.id())).unwrap();
    drop(held);
    make(scratch.path(), Kind::Heap).unwrap();
    heir.wait().unwrap();
}

#[test]
fn discarding_spares_files_whose_names_only_resemble_the_stores() {
    let mine = [
        "log.txt",
        "image.20250101",
        "seals.01",
        "image.png",
        "table.csv",
        "state.json",
        "files",
        "journal",
        "log.1",
    ];
    for is_store in [true, false] {
        let scratch = tempfile::tempdir().unwrap();
        match is_store {
            true => drop(make(scratch.path(), Kind::Heap).unwrap()),
            false => fs::write(scratch.path().join("lock"), "").unwrap(),
        }
        mine.iter().for_each(|name| fs::write(scratch.path().join(name), "mine").unwrap());
        assert_eq!(directory::discard(scratch.path()).is_ok(), is_store);
        assert!(mine.iter().all(|name| fs::read(scratch.path().join(name)).unwrap() == b"mine"));
    }
}

#[test]
fn discarding_spares_foreign_directories_with_the_names_of_a_store() {
    let scratch = tempfile::tempdir().unwrap();
    fs::write(scratch.path().join("lock"), "").unwrap();
    fs::create_dir(scratch.path().join("log")).unwrap();
    assert!(directory::discard(scratch.path()).is_err() && scratch.path().join("log").is_dir());
}

#[test]
fn a_link_or_a_pipe_in_place_of_a_file_is_refused_and_not_followed() {
    for name in ["lock", "identity", "identity.unfinished"] {
        let scratch = tempfile::tempdir().unwrap();
        let (path, victim) = (scratch.path().join("store"), scratch.path().join("victim"));
        fs::create_dir(&path).unwrap();
        fs::write(&victim, "nvthreads store 1 heap\n").unwrap();
        symlink(&victim, path.join(name)).unwrap();
        let message = make(&path, Kind::Heap).err().unwrap().to_string();
        assert!(message.contains(&format!("{name}: damaged: it is a symbolic link")), "{message}");
        assert_eq!(fs::read(&victim).unwrap(), b"nvthreads store 1 heap\n");

        fs::remove_file(path.join(name)).unwrap();
        mknodat(CWD, path.join(name), FileType::Fifo, Mode::RWXU, 0).unwrap();
        assert_eq!(make(&path, Kind::Heap).err().unwrap().errno(), libc::EBADMSG);
    }
}

#[test]
fn others_lose_the_right_to_write_a_directory_that_becomes_a_store() {
    let scratch = tempfile::tempdir().unwrap();
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o7777;
    fs::set_permissions(scratch.path(), fs::Permissions::from_mode(0o1777)).unwrap();
    let message = make(scratch.path(), Kind::Heap).err().unwrap().to_string();
    assert!(message.contains("all users share it") && mode(scratch.path()) == 0o1777, "{message}");
    fs::set_permissions(scratch.path(), fs::Permissions::from_mode(0o777)).unwrap();
    drop(make(scratch.path(), Kind::Heap).unwrap());
    assert_eq!((mode(scratch.path()), mode(&scratch.path().join("log"))), (0o755, 0o600));
}

#[test]
fn what_another_user_has_prepared_is_refused() {
    for theirs in ["store", "store/log", "link"] {
        let scratch = tempfile::tempdir().unwrap();
        drop(make(&scratch.path().join("store"), Kind::Heap).unwrap());
        let link = scratch.path().join("link/");
        symlink("store", scratch.path().join("link")).unwrap();
        drop(make(&link, Kind::Heap).unwrap());
        if lchown(scratch.path().join(theirs), Some(4242), None).is_err() {
            // Past the capture that hides a passing test's output.
            return writeln!(stderr(), "SKIPPED another user's store: it takes root").unwrap();
        }
        for error in [make(&link, Kind::Heap).err(), directory::discard(&link).err()] {
            assert!(error.unwrap().to_string().contains("user 4242"), "{theirs}");
        }
    }
}

#[test]
fn a_failure_while_making_or_discarding_leaves_a_whole_store_or_none() {
    let scratch = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let top = scratch.path().join("top");
    let path = top.join("parent/store");
    let make_it = |disk: &Simulator| disk.on_disk(&top, || make(&path, Kind::Heap).is_ok());
    let check = |disk: &Simulator, &must_exist: &bool| {
        disk.on_disk(&top, || {
            let directory = Directory::open(&path, Kind::Heap).unwrap();
            match fs::read(path.join("log")) {
                Ok(log) => assert!(!directory.is_new() && log == b"first"),
                Err(_) => assert!(directory.is_new() && !must_exist),
            }
        })
    };
    let (walk, made) = (Walk { second_crash_every: 3, ..Walk::default() }, Simulator::new());
    assert!(walk.run(&made, make_it, |disk| _ = make_it(disk), check).exceeds(30));
    assert!(make_it(&made));
    let discard = |disk: &Simulator| disk.on_disk(&top, || drop(directory::discard(&path)));
    walk.run(&made, discard, discard, |disk, ()| check(disk, &false));
}

#[test]
#[should_panic(expected = "torn")]
fn a_walk_notices_a_missing_sync() {
    let scratch = tempfile::tempdir().unwrap();
    let top = scratch.path().join("top");
    let work = |disk: &Simulator| {
        disk.on_disk(&top, || {
            fs::write(top.join("new"), [7; 2000]).unwrap();
            let disk = Disk::new(&top)?;
            disk.rename("new", "whole").and_then(|()| disk.sync())
        })
    };
    let check = |disk: &Simulator, _: &_| {
        let bytes = disk.open("whole", Access::Read).and_then(|file| file.read_all());
        assert!(bytes.ok().is_none_or(|bytes| bytes == [7; 2000]), "torn");
    };
    Walk::default().run(&Simulator::new(), work, |_| {}, check);
}
