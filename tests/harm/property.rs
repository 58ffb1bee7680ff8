//! Mixes a job's file operations, kills, and a stranger's operations after a kill.
//! `SEED=N cargo test --test harm property` makes the same choices again, and `ROUNDS` more of them.

use std::fs;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;

use crate::harness::{Scratch, Watched, compile, wait_until};
use crate::mounts::Mount;
use crate::project::{Project, tree};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Writes `mark` somewhere among the job's files. Returns whether it could.
fn meddle(top: &Path, random: &mut Rng, mark: &str) -> bool {
    let directory = random.choice(["tree", "tree", "tree/a", "tree/b", "tree/a/c"]).unwrap();
    let path =
        top.join(directory).join(random.choice(["one", "two ", "new\nline", "notes"]).unwrap());
    let mut options = fs::File::options();
    let outcome = match random.u8(..5) {
        0 => options
            .append(true)
            .create(true)
            .open(path)
            .and_then(|mut file| file.write_all(mark.as_bytes())),
        1 => options
            .write(true)
            .open(path)
            .and_then(|file| file.write_all_at(mark.as_bytes(), random.u64(..100_000))),
        2 => fs::write(path, mark),
        3 => fs::write(top.join("draft"), mark).and_then(|()| fs::rename(top.join("draft"), path)),
        _ => fs::remove_file(&path).and_then(|()| fs::write(path, mark)),
    };
    outcome.is_ok()
}

fn has_mark(project: &Project, mark: &str) -> bool {
    let files =
        project.tree().into_values().chain(tree(&project.0.path("s/aside"), &[]).into_values());
    files
        .into_iter()
        .any(|(_, bytes)| bytes.windows(mark.len()).any(|part| part == mark.as_bytes()))
}

/// Returns whether a stranger's change was refused.
fn round(mount: &Mount, random: &mut Rng) -> Option<bool> {
    let project = Project::within(Scratch::under(mount.top()), "")?;
    let program = compile("tests/resume/programs/shuffle.c", &[]);
    let job = format!(
        "run --store s --sync 30ms -- {} {} 0 > /dev/null",
        program.display(),
        random.u32(..)
    );
    // With no stranger, each kill is followed by a resume or a new start.
    for _ in 0..random.u8(1..4) {
        let commits =
            || nvthreads::resume::inspect(&project.0.path("s")).map_or(0, |report| report.commits);
        let (wanted, running) =
            (commits() + random.u64(..3), project.command(&format!("exec $NV {job}")).start());
        wait_until("it commits", || {
            commits() >= wanted && project.has("tree") || running.has_ended()
        });
        std::thread::sleep(Duration::from_micros(random.u64(..60_000)));
        let ended = running.kill();
        assert_eq!(ended.status.code(), None, "{ended}");
    }
    // The script's next command, or a later one.
    std::thread::sleep(Duration::from_millis(random.choice([0, 0, 50]).unwrap()));
    let mut marks: Vec<_> =
        (0..random.u8(1..6)).map(|number| format!("<the stranger's mark {number}>")).collect();
    marks.retain(|mark| meddle(project.0.dir(), random, mark));
    // The stranger may have overwritten a mark of its own, and so may the job in its last moment.
    project.ok("flock s/state.alive true");
    marks.retain(|mark| has_mark(&project, mark));

    let (before, recovered) = (project.tree(), project.sh("$NV recover s"));
    if !recovered.status.success() {
        assert!(
            project.tree() == before && recovered.stderr.contains("cannot recover"),
            "{recovered}"
        );
        project.refused(&format!("$NV {job}"));
        project.sh("$NV recover s --accept .");
    }
    for mark in marks {
        assert!(has_mark(&project, &mark), "{mark} is lost: {recovered}");
    }
    Some(!recovered.status.success())
}

fn holds_on(kind: &str) {
    let seed = setting("SEED", fastrand::u64(..));
    println!("SEED={seed}");
    let (Some(mount), mut random) = (Mount::new(kind), Rng::with_seed(seed)) else { return };
    let (mut rounds, mut refusals) = (0, 0);
    while rounds < setting("ROUNDS", pmo::storage::effort::share_of(8) as u64) || refusals == 0 {
        let Some(was_refused) = round(&mount, &mut random) else { return };
        (rounds, refusals) = (rounds + 1, refusals + u64::from(was_refused));
        assert!(rounds < 200 || refusals > 0, "no stranger was ever noticed");
    }
    println!("{kind}: {refusals} refusals in {rounds} rounds");
}

macro_rules! on {
    ($($kind:ident)*) => {$(
        #[test]
        fn $kind() {
            holds_on(stringify!($kind));
        }
    )*};
}

on!(ext4 xfs btrfs tmpfs overlay fuse);
