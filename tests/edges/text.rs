//! Paths, names and arguments stay the text that they were.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use crate::harness::{Scratch, Watched};
use crate::limits::scratch;

/// With marks that combine, which careless quoting turns into numbers.
const SCRIPTS: &str = "हिन्दी ไทย 名簿 données";
const AWKWARD: &str = "-a b\nc\t\"d\" \\ :$e\x1b[31m";

#[test]
fn paths_and_names_of_objects() {
    for text in [SCRIPTS, AWKWARD] {
        let (scratch, store) = (scratch(), format!("./{text}/store {text}"));
        let file = format!("./{text} file");
        for expected in ["", text] {
            let mut run = scratch.nvthreads(["run", "--store", &store, "--file", &file]);
            assert_eq!(run.args(["./edges", "name", text]).finish().success().text(), expected);
        }
        assert_eq!(scratch.inspect(&store)["objects"][0]["name"], text);
        let exported = scratch.nvthreads(["export", "--", &store, text]).finish().success();
        assert!(exported.stdout[8..].starts_with(text.as_bytes()));

        fs::rename(scratch.path(&store), scratch.path("moved")).unwrap();
        let missing = format!("{text}?");
        let printed = [
            scratch.nvthreads(["inspect", "moved"]).finish().success().text(),
            scratch.nvthreads(["check", "moved"]).finish().success().text(),
            scratch.nvthreads(["export", "--", "moved", &missing]).finish().exits(1).stderr,
        ];
        printed.iter().for_each(|printed| assert_shown(text, printed));
    }
}

/// Letters are shown as they are, and what would drive a terminal is spelled out.
fn assert_shown(text: &str, printed: &str) {
    let expected = if text == SCRIPTS { text } else { r"a b\nc\t" };
    assert!(printed.contains(expected) && !printed.contains('\x1b'), "{printed}");
}

#[test]
fn names_of_pools() {
    for text in [SCRIPTS, AWKWARD] {
        let scratch = Scratch::new();
        let pool = |words: &[&str]| scratch.nvthreads(["pool"]).args(words).finish().success();
        pool(&["create", "--", text]);
        let list: serde_json::Value =
            serde_json::from_slice(&pool(&["list", "--json"]).stdout).unwrap();
        assert_eq!(list[0]["name"], text);
        assert_shown(text, &pool(&["list"]).text());
        pool(&["rm", "--", text]);
    }
}

#[test]
fn arguments_and_a_default_store_in_each_mode() {
    let name = [SCRIPTS.as_bytes(), b" \n\xff"].concat();
    for mode in ["process", "heap", "named"] {
        let scratch = Scratch::new();
        let program = scratch.path(OsStr::from_bytes(&name));
        std::os::unix::fs::symlink("/bin/sh", &program).unwrap();
        let mut run = scratch.nvthreads(["run", "--persist", mode]);
        run.arg(program).args(["-c", r#"printf %s "$0" "$1""#, AWKWARD]);
        let done = run.arg(OsStr::from_bytes(&name)).finish().success();
        assert_eq!(done.stdout, [AWKWARD.as_bytes(), &name].concat());
        let store = scratch.path(".nvthreads").read_dir().unwrap().next().unwrap().unwrap();
        assert!(store.file_name().as_bytes().starts_with(&name));
        let done = scratch.nvthreads(["inspect", "--json"]).arg(store.path()).finish().success();
        let summary: serde_json::Value = serde_json::from_slice(&done.stdout).unwrap();
        assert_eq!(summary["mode"], mode);
    }
}

#[test]
fn sizes_take_their_usual_spellings() {
    let scratch = Scratch::new();
    for size in ["1572864", "1536K", "1536k", "1.5M", "1.5MB", "1.5 MiB", "1536 kib"] {
        let pool = |words: &[&str]| scratch.nvthreads(["pool"]).args(words).finish().success();
        pool(&["create", size, "--limit", size]);
        let info: serde_json::Value =
            serde_json::from_slice(&pool(&["info", size, "--json"]).stdout).unwrap();
        assert_eq!(info["limit"], 1536 << 10, "{size}");
    }
    // It could be one and a half, or fifteen hundred.
    scratch
        .nvthreads(["pool", "create", "p", "--limit", "1,500M"])
        .finish()
        .exits(2)
        .says("1,500M");
}
