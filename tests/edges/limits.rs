//! Past each limit of `docs/limits.md` comes a refusal that names it.

use crate::harness::{Scratch, Watched, compile_linked, skip};

pub fn scratch() -> Scratch {
    let scratch = Scratch::unprivileged();
    scratch.adopt(&compile_linked("tests/edges/edges.c", &[]));
    scratch
}

#[test]
fn names_sizes_and_threads() {
    for mode in ["named", "heap"] {
        scratch().nvthreads(["run", "--persist", mode, "./edges", "limits"]).finish().success();
    }
}

#[test]
fn pools() {
    scratch().command("./edges").arg("pools").finish().success();
}

#[test]
fn mapped_files() {
    let scratch = scratch();
    let run = |files: &[String]| {
        let options = files.iter().flat_map(|file| ["--file", file]);
        scratch.nvthreads(["run"]).args(options).args(["./edges", "nothing"]).finish()
    };
    let files: Vec<_> = (0..32).map(|number| number.to_string()).collect();
    run(&files[..31]).success();
    run(&files).exits(125).says("at most 31 files");
    run(&[".".into()]).exits(125).says("not a regular file");
    let huge = std::fs::File::options().write(true).open(scratch.write("huge", "")).unwrap();
    if huge.set_len(1 << 40).is_err() {
        return skip("this file system has no sparse file of 1 TiB");
    }
    run(&["huge".into()]).exits(125).says("huge").says("larger than");
}

#[test]
fn a_store_is_closed_to_others_whatever_the_umask() {
    let scratch = scratch();
    let script = r#"umask 0; "$0" run --persist heap ./edges name x &&
        "$0" run --store a/b --file data ./edges name x && "$0" pool create p >/dev/null &&
        find .nvthreads a pools/p -perm /077"#;
    let mut shell = scratch.command("sh");
    assert_eq!(shell.args(["-c", script]).arg(scratch.binary()).finish().success().text(), "");
}
