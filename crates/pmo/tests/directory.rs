//! Store directories: what is made, refused, locked and discarded.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use pmo::directory::{self, Directory, Kind};
use pmo::storage::{Access, Fault, Simulator, Storage};
use pmo::{Error, Result};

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
fn a_power_cut_while_making_or_discarding_leaves_a_whole_store_or_none() {
    let on = |disk: &Simulator| Directory::on(Arc::new(disk.clone()), Kind::Heap);
    for operations in 0..16 {
        let disk = Simulator::new();
        disk.fail_after(operations, Fault::Stop);
        let finished = on(&disk).and_then(fill).and_then(|_| directory::discard_on(&disk)).is_ok();
        assert!(finished || operations < 15);
        for seed in 0..40 {
            let after = disk.power_cut(seed);
            let directory = on(&after).unwrap();
            match after.open("log", Access::Read) {
                Ok(log) => assert!(!directory.is_new() && log.read_all().unwrap() == b"first"),
                Err(_) => assert!(directory.is_new()),
            }
        }
    }
}
