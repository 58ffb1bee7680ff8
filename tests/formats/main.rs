//! Stores and pools as earlier code wrote them, which every later release must read. `v1/` has those
//! of the first release, and `v2/` those of the formats that came after it.
//!
//! `cargo test --test formats -- --ignored` makes the archives that are missing. Never make one again
//! to get a test to pass: users have such stores.

#[path = "../harness/mod.rs"]
mod harness;
mod later;

use std::path::{Path, PathBuf};
use std::process::Command;

use harness::{Scratch, Watched, compile, compile_linked};
use pmo::{Home, PMap, PString, PVec, Persistent, Pool};

const ENDINGS: [&str; 2] = ["clean", "crashed"];
const CHAIN: &str = "2: link-2. link-1.\n";

#[derive(Persistent)]
struct Book {
    edition: Option<u16>,
    entries: PMap<str, PVec<PString>>,
}

fn archive(medium: &str, ending: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/formats/v1/{medium}-{ending}.tar.gz"))
}

fn with_sample() -> Scratch {
    let scratch = Scratch::new();
    scratch.adopt(&compile_linked("tests/formats/sample.c", &[]));
    scratch
}

fn unpacked(medium: &str, ending: &str) -> Scratch {
    let scratch = with_sample();
    let mut tar = scratch.command("tar");
    tar.args(["--no-same-owner", "-xzf"]).arg(archive(medium, ending)).finish().success();
    scratch
}

/// Some stores name absolute paths, so in a private namespace the scratch directory becomes `/srv`.
fn in_srv(scratch: &Scratch) -> Command {
    let mut command = scratch.command("unshare");
    let script = r#"mount --bind . /srv && cd /srv && exec env -i PMO_HOME=pools "$@""#;
    command.args(["-Urm", "sh", "-c", script, "sh"]);
    command
}

fn can_mount(scratch: &Scratch) -> bool {
    harness::have("unshare") && in_srv(scratch).arg("true").finish().status.success()
}

fn sample(mut launcher: Command, scratch: &Scratch, medium: &str, verb: &str) -> Command {
    let options = match medium {
        "pools" | "spaces" => None,
        "file" => Some(["--file", "mapped"]),
        mode => Some(["--persist", mode]),
    };
    if let Some(options) = options {
        launcher.arg(scratch.binary()).args(["run", "--store", "store"]).args(options);
    }
    launcher.args(["./sample", medium, verb]);
    launcher
}

fn read(scratch: &Scratch, launcher: Command, medium: &str) -> String {
    sample(launcher, scratch, medium, "read").finish().success().text()
}

fn checked(medium: &str, ending: &str) -> Scratch {
    let scratch = unpacked(medium, ending);
    scratch.nvthreads(["check", "store"]).finish().success();
    assert_eq!(scratch.inspect("store")["state"], ending);
    scratch
}

#[test]
fn named_and_heap() {
    for (mode, ending) in ["named", "heap"].into_iter().flat_map(|mode| ENDINGS.map(|e| (mode, e)))
    {
        let scratch = checked(mode, ending);
        assert_eq!(scratch.inspect("store")["objects"][0]["name"], "корень");
        assert_eq!(read(&scratch, scratch.command("env"), mode), CHAIN);
    }
}

#[test]
fn mapped_file() {
    let clean = checked("file", "clean");
    assert_eq!(read(&clean, clean.command("env"), "file"), CHAIN);
    let crashed = checked("file", "crashed");
    if !can_mount(&crashed) {
        return harness::skip("this user cannot mount the crashed file's directory in a namespace");
    }
    assert_eq!(read(&crashed, in_srv(&crashed), "file"), CHAIN);
}

/// A resume needs the same processor and files, but `check` decodes all that it would.
#[test]
fn process() {
    assert_eq!(checked("process", "clean").inspect("store")["commits"], 1);
    let crashed = checked("process", "crashed");
    assert_eq!(crashed.inspect("store")["commits"], 1);
    let page: Vec<u8> = (0..4096).map(|at| (at % 251) as u8).collect();
    assert!(crashed.read("store/pages").chunks(4096).any(|slot| slot == page));
}

/// `make-job` made it with the release, as task 7 of an array, under the default name of its store.
#[test]
fn a_job_is_resumed_by_the_same_command() {
    let scratch = unpacked("job", "crashed");
    if !can_mount(&scratch) {
        return harness::skip("this user cannot mount the job's directory in a namespace");
    }
    let run = |task: u8, words: &str| {
        let script =
            format!(r#"SLURM_ARRAY_TASK_ID={task} exec "$0" run --sync 1h -- ./job {words}"#);
        in_srv(&scratch).args(["sh", "-c", &script]).arg(scratch.binary()).finish()
    };
    let head = || scratch.read(".nvthreads/job-2d06800538d394c2/state");
    let before = head();
    scratch.write("input", "other\nsecond\n");
    run(7, "> out").exits(125).says("/srv/input has changed");
    assert_eq!(head(), before, "a refusal leaves the store to the release that made it");
    scratch.write("input", "first\nsecond\n");
    // The first resume is killed at the same place, before a commit of its own.
    run(7, "> out").says("rolled back").says("resuming from");
    scratch.write("again", "");
    run(7, "> out").says("resuming from").success();
    let texts = ["out", "log", "table", "mapped", "made/moved"]
        .map(|name| String::from_utf8(scratch.read(name)).unwrap());
    assert_eq!(texts, ["first\nsecond\npiped\nold\ne\nhandled\n", "once\n", "new\n", "2\n", ""]);
    assert!(!scratch.path("removed").exists());

    let scratch = unpacked("job", "crashed");
    let mut other_task = in_srv(&scratch);
    other_task
        .args(["sh", "-c", r#"SLURM_ARRAY_TASK_ID=8 exec "$0" run -- ./job > out"#])
        .arg(scratch.binary());
    assert!(!other_task.finish().says("SLURM_ARRAY_TASK_ID=7, not").stderr.contains("resuming"));
}

#[test]
fn plain_and_encrypted_pools_and_a_snapshot() {
    for ending in ENDINGS {
        let scratch = unpacked("pools", ending);
        let info = scratch.nvthreads(["pool", "info", "plain", "--json"]).finish().success();
        let info: serde_json::Value = serde_json::from_slice(&info.stdout).unwrap();
        assert_eq!(info["state"], ending);
        let expected = format!("{CHAIN}{CHAIN}1: link-1.\n");
        assert_eq!(read(&scratch, scratch.command("env"), "pools"), expected);
    }
}

/// A program is known by its path, so this one must be in `/srv` again.
#[test]
fn spaces() {
    for ending in ENDINGS {
        let scratch = unpacked("spaces", ending);
        scratch.nvthreads(["pool", "check"]).finish().success();
        if !can_mount(&scratch) {
            return harness::skip("this user cannot mount the program's directory in a namespace");
        }
        let expected = format!("{ending}, 2 spaces\n{CHAIN}1: link-1.\nsecret 2\ngranted\n");
        assert_eq!(read(&scratch, in_srv(&scratch), "spaces"), expected);
    }
}

#[test]
fn a_pool_of_rust_types() {
    for ending in ENDINGS {
        let scratch = unpacked("typed", ending);
        let home = Home::at(scratch.path("pools")).unwrap();
        let found = Pool::options().home(&home).attach("book").unwrap().read(|view| {
            let book = view.get(view.root::<Book>()?.unwrap())?;
            let texts = book.entries.get(view, "ключ")?.unwrap().to_vec(view)?;
            Ok((book.edition, texts.len(), texts[0].get(view)?))
        });
        assert_eq!(found.unwrap(), (Some(7), 1, "a text".into()));
    }
}

fn make_book(scratch: &Scratch) -> pmo::Result<Pool> {
    let pool = Pool::options().home(&Home::at(scratch.path("pools"))?).create("book")?;
    pool.root(|tx| {
        let (entries, texts, text) = (PMap::new(tx)?, PVec::new(tx)?, PString::new(tx, "a text")?);
        texts.push(tx, &text)?;
        entries.insert(tx, "ключ", &texts)?;
        Ok(Book { edition: Some(7), entries })
    })?;
    Ok(pool)
}

#[test]
#[ignore = "writes to the source tree"]
fn make_the_missing_archives() {
    for medium in ["named", "heap", "file", "pools", "spaces", "typed", "process"] {
        for ending in ENDINGS.into_iter().filter(|ending| !archive(medium, ending).exists()) {
            let (scratch, crashes) = (with_sample(), ending == "crashed");
            let run = |mut command: Command, crashes: bool| {
                let done = command.finish();
                assert!(done.status.success() != crashes && done.stderr.is_empty(), "{done}");
            };
            // The files of an attached pool are those that a crash would leave.
            let _attached =
                (medium == "typed").then(|| make_book(&scratch).unwrap()).filter(|_| crashes);
            if medium == "process" {
                let flags = ["-static", "-nostdlib", "-fno-stack-protector", "-s", "-DCRASH"];
                scratch
                    .adopt(&compile("tests/formats/process.c", &flags[..4 + usize::from(crashes)]));
                let mut command = in_srv(&scratch);
                command.arg(scratch.binary()).args(["run", "--store", "store", "--sync", "1h"]);
                assert!(command.arg("./process").finish().status.success() != crashes);
            } else if medium != "typed" {
                run(sample(in_srv(&scratch), &scratch, medium, "add"), false);
                let last = if crashes { "crash" } else { "add" };
                run(sample(in_srv(&scratch), &scratch, medium, last), crashes);
            }
            let files = ["store", "mapped", "pools"].into_iter();
            let mut tar = scratch.command("tar");
            tar.args(["--sparse", "--numeric-owner", "--owner=0", "--group=0", "-czf"]);
            tar.arg(archive(medium, ending)).args(files.filter(|name| scratch.path(name).exists()));
            tar.finish().success();
        }
    }
}
