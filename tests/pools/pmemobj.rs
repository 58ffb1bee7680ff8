//! Programs that were written for libpmemobj, against Debian's and against ours.

use std::path::{Path, PathBuf};

use crate::harness::{self, Finished, Scratch, Watched, compile, compile_linked, prefix};

fn ours(name: &str) -> PathBuf {
    let include = format!("-I{}/include/nvthreads-pmemobj", prefix().display());
    compile_linked(&format!("tests/pools/pmemobj/{name}.c"), &[&include])
}

fn pmdk(name: &str) -> Option<PathBuf> {
    if !Path::new("/usr/include/libpmemobj.h").exists() {
        harness::skip("libpmemobj-dev is not installed");
        return None;
    }
    Some(compile(&format!("tests/pools/pmemobj/{name}.c"), &["-lpmemobj"]))
}

/// PMDK syncs several times for each step, which takes long on a disk.
fn printed(program: &Path) -> String {
    Scratch::under("/dev/shm").command(program).finish().success().text()
}

fn prints_as_pmdk_does(name: &str) {
    let found = printed(&ours(name));
    let Some(expected) = pmdk(name).map(|program| printed(&program)) else { return };
    let pairs = found.lines().zip(expected.lines()).enumerate();
    let differing: Vec<_> = pairs.filter(|(_, (ours, theirs))| ours != theirs).take(9).collect();
    assert!(found == expected, "ours and PMDK's differ: {differing:#?}");
    assert!(found.lines().count() > 10);
}

macro_rules! programs {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            prints_as_pmdk_does(stringify!($name));
        }
    )*};
}

programs!(transactions atomic lists threads kills);

#[test]
fn pkg_config_builds_a_cxx_program_that_needs_nothing_of_pmdk() {
    if !harness::have("pkg-config") {
        return;
    }
    let scratch = Scratch::new();
    let script = r#"c++ -Wall -Wextra -Werror -x c++ "$0" $(pkg-config --cflags --libs nvthreads-pmemobj) &&
        ! nm -D a.out | grep ' pmemobj_' && ./a.out"#;
    let mut shell = scratch.command("sh");
    shell.args(["-c", script, concat!(env!("CARGO_MANIFEST_DIR"), "/tests/pools/pmemobj/lists.c")]);
    let done = shell.env("PKG_CONFIG_PATH", prefix().join("lib/pkgconfig")).finish();
    assert_eq!(done.success().text(), printed(&ours("lists")));
}

fn visit(scratch: &Scratch, arguments: &[&str]) -> Finished {
    scratch.command(ours("visit")).args(arguments).finish()
}

#[test]
fn what_differs_fails_clearly() {
    let scratch = Scratch::new();
    let set = "PMEMPOOLSET\n16M /nowhere/part\n";
    scratch.write("set", set);
    for arguments in [&["set"][..], &["set", "0"]] {
        visit(&scratch, arguments).exits(1).says("not supported: set: pool sets");
    }
    assert_eq!(scratch.read("set"), set.as_bytes());
    scratch.write("text", "precious");
    visit(&scratch, &["text", "0"]).exits(1).says("exists");
    visit(&scratch, &["text"]).exits(1).says("no pool");
    visit(&scratch, &["."]).exits(1).says("no pool");
    visit(&scratch, &["/dev/null", "0"]).exits(1).says("cannot be a device");
    visit(&scratch, &["pool", "100000000000"]).success();
    visit(&scratch, &["pool", "8388608"]).exits(1).says("exists already");
    visit(&scratch, &["pool", "control"]).exits(1).says("no controls").says("stats.enabled");
    visit(&scratch, &["pool", "class"]).exits(1).says("no allocation classes");
    if let Some(pmdk) = pmdk("visit") {
        scratch.command(&pmdk).args(["theirs", "8388608"]).finish().success();
        visit(&scratch, &["theirs"]).exits(1).says("PMDK made this file");
        assert_eq!(scratch.command(&pmdk).arg("theirs").finish().success().text(), "2\n");
    }
}

#[test]
fn a_pool_is_one_file_that_can_be_copied_moved_linked_checked_and_unlinked() {
    let scratch = Scratch::new();
    visit(&scratch, &["pool", "8388608"]).success();
    let script = "test -f pool && cp pool copy && mv pool moved && ln -s copy link";
    scratch.command("sh").args(["-c", script]).finish().success();
    let pool =
        |words: &[&str]| scratch.nvthreads(["pool"]).args(words).env("PMO_HOME", "moved").finish();
    for words in [&["gc", "--free"][..], &["compact", "moved"], &["check"], &["info", "./copy"]] {
        pool(words).success();
    }
    for words in [&["rm", "moved"][..], &["chmod", "644", "moved"], &["snapshot", "moved", "other"]]
    {
        pool(words).exits(1).says("no directory of pools");
    }
    for (path, visits) in [("moved", "2\n"), ("copy", "2\n"), ("link", "3\n")] {
        assert_eq!(visit(&scratch, &[path]).success().text(), visits);
    }
    std::fs::remove_file(scratch.path("moved")).unwrap();
    assert_eq!(visit(&scratch, &["moved", "8388608"]).success().text(), "1\n");
    assert_eq!(std::fs::read_dir(scratch.dir()).unwrap().count(), 3);
}

#[test]
fn a_damaged_file_is_mended_or_refused() {
    let scratch = Scratch::new();
    visit(&scratch, &["pool", "8388608"]).success();
    let sound = scratch.read("pool");
    let pool = |verb| scratch.nvthreads(["pool", verb, "hurt"]).finish();
    for len in [20, 4096, sound.len() - 1] {
        scratch.write("hurt", &sound[..len]);
        visit(&scratch, &["hurt"]).exits(1).says("hurt");
        pool("check").exits(1).says("/hurt");
    }
    let descriptor = sound.windows(8).rposition(|word| word == b"nvt-obj1").unwrap();
    for at in [0, 4096, descriptor - descriptor % 512, sound.len() - 4096] {
        let mut bytes = sound.clone();
        bytes[at..at + 512].fill(0);
        scratch.write("hurt", &bytes);
        pool("check").exits(1).says("/hurt").says("damaged: nothing is lost yet");
        assert!(pool("repair").success().text().contains("nothing is lost"));
        assert!(pool("check").success().text().contains("sound"));
        scratch.write("hurt", bytes);
        assert_eq!(visit(&scratch, &["hurt"]).success().says("was rebuilt").text(), "2\n");
    }
}
