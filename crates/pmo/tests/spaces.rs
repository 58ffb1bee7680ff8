//! Spaces from Rust, and their files under faults.

mod walks;

use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pmo::storage::Simulator;
use pmo::{Home, Result, SpaceId, Spaces};
use tempfile::TempDir;

/// A process has one use of spaces at a time.
fn home() -> (MutexGuard<'static, ()>, TempDir, Home) {
    static TURN: Mutex<()> = Mutex::new(());
    let scratch = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let home = Home::at(scratch.path().join("home")).unwrap();
    (TURN.lock().unwrap_or_else(PoisonError::into_inner), scratch, home)
}

fn errno<T>(outcome: Result<T>) -> i32 {
    outcome.err().expect("a refusal").errno()
}

fn in_new_space(home: &Home) -> (Spaces, SpaceId) {
    let mut spaces = Spaces::open_in(home).unwrap();
    let space = spaces.create().unwrap();
    spaces.switch(space).map(|()| (spaces, space)).unwrap()
}

#[test]
fn spaces_have_typed_variables_and_know_a_crash() {
    let (_turn, _scratch, home) = home();
    let (mut spaces, space) = in_new_space(&home);
    assert_eq!(errno(Spaces::open_in(&home)), libc::EBUSY);
    spaces.variable::<u8>("text", 3).unwrap().copy_from_slice(b"abc");
    spaces.variable::<f64>("sums", 2).unwrap()[1] = 0.5;
    spaces.persist().unwrap();
    let [text, sums] = spaces.get_disjoint_mut::<u8, 2>(["text", "sums"]).unwrap();
    text[0] = sums[15];
    assert_eq!(spaces.get::<u8>("text").unwrap(), b"\x3fbc");
    assert_eq!(errno(spaces.get_disjoint_mut::<u8, 2>(["text", "text"])), libc::EINVAL);
    spaces.remove("sums").unwrap();
    assert_eq!(errno(spaces.get::<u16>("text")), libc::EINVAL);
    drop(spaces);

    let mut spaces = Spaces::open_in(&home).unwrap();
    assert!(spaces.crashed());
    assert_eq!(spaces.recover().unwrap(), [spaces.main(), space]);
    assert!(spaces.variables().eq([(&b"sums"[..], 16), (b"text", 3)]));
    assert_eq!(spaces.variable::<u8>("text", 3).unwrap(), b"abc");
    let snapshot = spaces.snapshot(space).unwrap();
    spaces.switch(snapshot).unwrap();
    assert_eq!(spaces.get::<f64>("sums").unwrap(), [0.0, 0.5]);
    assert_eq!(errno(spaces.variable::<u8>("text", 3)), libc::EACCES);
    spaces.finish().unwrap();
    drop(spaces);
    assert!(!Spaces::open_in(&home).unwrap().crashed());
}

#[test]
fn a_private_variable_is_open_only_to_its_closure() {
    let is_readable = |address: usize| {
        let maps = procfs::process::Process::myself().unwrap().maps().unwrap();
        let map = maps.into_iter().find(|map| map.address.1 > address as u64).unwrap();
        map.perms.contains(procfs::process::MMPermissions::READ)
    };
    let (_turn, _scratch, home) = home();
    let (mut spaces, space) = in_new_space(&home);
    let fill = |key: &mut [u8]| {
        key.fill(7);
        assert!(is_readable(key.as_ptr().addr()));
        key.as_ptr().addr()
    };
    let address = spaces.with_private("keys", "key", 32, fill).unwrap();
    assert!(!is_readable(address));
    assert_eq!(errno(spaces.get::<u8>("key")), libc::EACCES);
    assert_eq!(errno(spaces.with_private("others", "key", 32, fill)), libc::EEXIST);
    spaces.switch(spaces.main()).unwrap();
    assert!(is_readable(address));
    spaces.finish().unwrap();
    drop(spaces);

    let mut spaces = Spaces::open_in(&home).unwrap();
    let snapshot = spaces.snapshot(space).unwrap();
    for space in [snapshot, space] {
        spaces.switch(space).unwrap();
        assert_eq!(spaces.read_private("key", <[u8]>::to_vec).unwrap(), [7; 32]);
        assert!(!is_readable(address));
    }
    spaces.persist().and_then(|()| spaces.remove("key")).unwrap();
    assert!(is_readable(address));
}

#[test]
fn a_damaged_or_lost_record_is_made_again() {
    let (_turn, _scratch, home) = home();
    let (mut spaces, first) = in_new_space(&home);
    let all = [spaces.main(), first, spaces.create().unwrap(), spaces.create().unwrap()];
    spaces.snapshot(first).and_then(|_| spaces.finish()).unwrap();
    drop(spaces);
    let paths = home.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let is_record = |path: &PathBuf| path.to_str().unwrap().contains(".nvthreads-program-");
    let record = paths.filter(is_record).last().unwrap();
    let sound = std::fs::read(&record).unwrap();
    let file = std::fs::File::options().write(true).open(&record).unwrap();
    let is_made_again = || {
        assert_eq!(Spaces::open_in(&home).unwrap().list(), all);
        file.write_all_at(&sound, 0).unwrap();
    };
    for (at, byte) in (0..).zip(&sound).step_by(3 * pmo::storage::effort::stride()) {
        file.write_all_at(&[byte ^ 4], at).map(|()| is_made_again()).unwrap();
        file.set_len(at.max(8)).map(|()| is_made_again()).unwrap();
    }
    std::fs::remove_file(&record).unwrap();
    assert_eq!(Spaces::open_in(&home).unwrap().list(), all);
}

/// What each of the program's spaces holds, in order.
fn contents(spaces: &mut Spaces) -> Vec<Option<u64>> {
    let all = spaces.recover().unwrap();
    let value = |space| {
        spaces.switch(space).unwrap();
        let table = spaces.get::<u64>("table").ok()?;
        assert!(table.iter().all(|word| *word == table[0]), "a persist is torn");
        Some(table[0])
    };
    all.into_iter().map(value).collect()
}

fn store(spaces: &mut Spaces, value: u64) -> Result<()> {
    spaces.variable("table", 1500).map(|table| table.fill(value))
}

type Step = fn(&mut Spaces) -> Result<()>;

/// Fails a run of `steps` at each write and sync. `states` has the contents before each, and after all.
fn walk(
    before: impl FnOnce(&Home),
    steps: &[Step],
    states: &[&[Option<u64>]],
) -> pmo::storage::Tally {
    let (_turn, _scratch, home) = home();
    let disk = Simulator::new();
    disk.on_disk(home.path(), || before(&home));
    let run = || {
        let mut spaces = Spaces::open_in(&home).ok()?;
        Some(steps.iter().take_while(|step| step(&mut spaces).is_ok()).count())
    };
    let recover = || drop(Spaces::open_in(&home).and_then(|mut spaces| spaces.recover()));
    let check = |done: Option<usize>| {
        let mut spaces = Spaces::open_in(&home).unwrap();
        // The last step finishes, and the run of a recovery does not.
        assert!(spaces.crashed() || done.is_none_or(|done| done + 1 >= steps.len()));
        let (found, done) = (contents(&mut spaces), done.unwrap_or(0));
        assert!(states[done..].iter().take(2).any(|state| *state == found), "{done}: {found:?}");
    };
    let work = |disk: &Simulator| disk.on_disk(home.path(), run);
    let check = |disk: &Simulator, done: &_| disk.on_disk(home.path(), || check(*done));
    walks::run(&disk, work, |disk| disk.on_disk(home.path(), recover), check)
}

#[test]
fn a_first_run_can_fail_at_each_write_and_sync() {
    let steps: [Step; 4] = [
        |spaces| spaces.create().and_then(|space| spaces.switch(space)),
        |spaces| store(spaces, 1).and_then(|()| spaces.persist()),
        |spaces| store(spaces, 2).and_then(|()| spaces.switch(spaces.main())),
        Spaces::finish,
    ];
    let states: [&[_]; 5] =
        [&[None], &[None, None], &[None, Some(1)], &[None, Some(1)], &[None, Some(2)]];
    assert!(walk(|_| {}, &steps, &states).exceeds(150));
}

#[test]
fn rolling_back_and_killing_can_fail_at_each_write_and_sync() {
    let before = |home: &Home| {
        let (mut spaces, space) = in_new_space(home);
        store(&mut spaces, 1).and_then(|()| spaces.persist()).unwrap();
        spaces.snapshot(space).and_then(|_| store(&mut spaces, 2)).unwrap();
        spaces.finish().unwrap();
    };
    let steps: [Step; 3] = [
        |spaces| {
            let space = spaces.list()[1];
            spaces.switch(space).and_then(|()| store(spaces, 3))?;
            spaces.roll_back(space, spaces.snapshots(space)?[0])
        },
        |spaces| {
            let space = spaces.current();
            spaces.switch(spaces.main()).and_then(|()| spaces.kill(space))
        },
        Spaces::finish,
    ];
    assert!(
        walk(before, &steps, &[&[None, Some(2)], &[None, Some(1)], &[None], &[None]]).exceeds(100)
    );
}
