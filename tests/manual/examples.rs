//! Takes each example from its page, and runs it with an installed copy, as a user who is not root.

use std::fs;
use std::path::{Path, PathBuf};

use crate::TOP;
use crate::harness::{self, Scratch, Watched};
use crate::page::{self, Block};

/// The status by which a script says that a tool is missing, after `need` has named it.
const SKIPPED: i32 = 77;

const PRELUDE: &str = r#"set -eo pipefail
need() { for tool; do command -v "$tool" >/dev/null || { echo "$tool is not installed" >&2; exit 77; }; done; }
need pkg-config
"$NV" install --prefix ~/.local >/dev/null
export PATH=~/.local/bin:$PATH PKG_CONFIG_PATH=~/.local/lib/pkgconfig
build() { "$@" -O1 -Wall -Wextra -Werror $(pkg-config --cflags --libs nvthreads$(grep -qs libpmemobj frame && echo -pmemobj)); }
"#;

fn blocks(languages: &[&str]) -> Vec<Block> {
    let all = page::all().into_iter().flat_map(|page| page.blocks);
    let blocks: Vec<_> = all.filter(|block| languages.contains(&&*block.language)).collect();
    assert!(!blocks.is_empty());
    blocks
}

fn frames() -> Vec<PathBuf> {
    let dir = fs::read_dir(Path::new(TOP).join("tests/manual/frames")).unwrap();
    dir.map(|entry| entry.unwrap().path()).collect()
}

fn run(block: &Block) {
    let scratch = Scratch::unprivileged();
    scratch.write("example", &block.text);
    scratch.write("check.h", include_str!("check.h"));
    scratch.write("job.c", include_str!("../install/job.c"));
    scratch.command("mkdir").arg("examples").finish().success();
    scratch.write("examples/bank.c", include_str!("../../examples/bank.c"));
    let (kind, text) = match &block.frame {
        None => (block.language.clone(), block.text.clone()),
        Some(name) => {
            let frame = frames().into_iter().find(|path| path.file_stem().unwrap() == &**name);
            let frame = frame.unwrap_or_else(|| panic!("{}: no frame {name}", block.place));
            (frame.extension().unwrap().display().to_string(), fs::read_to_string(frame).unwrap())
        }
    };
    scratch.write("frame", text);
    let action = match &*kind {
        "c" => "build cc -x c frame; ./a.out",
        "cc" | "cpp" => "build c++ -x c++ frame; ./a.out",
        "sh" => "source frame",
        _ => panic!("{}: a block of {kind} needs a frame", block.place),
    };
    let mut bash = scratch.command("bash");
    bash.arg("-c").arg(format!("{PRELUDE}{action}")).env("NV", scratch.binary());
    let done = bash.env_remove("LD_LIBRARY_PATH").finish();
    match done.status.code() {
        Some(0) => {}
        Some(SKIPPED) => harness::skip(&format!("{}: {}", block.place, done.stderr.trim())),
        _ => panic!("{} (tests/manual/main.rs explains frames): {done}", block.place),
    }
}

#[test]
fn c_and_cxx_examples_run() {
    blocks(&["c", "cpp"]).iter().for_each(run);
}

#[test]
fn shell_examples_run() {
    let blocks = blocks(&["cmake", "console", "sh"]);
    blocks.iter().filter(|block| block.frame.as_deref() != Some("slow")).for_each(run);
}

#[test]
fn slow_examples_are_well_formed() {
    for block in blocks(&["sh"]).iter().filter(|block| block.frame.as_deref() == Some("slow")) {
        Scratch::new().command("bash").args(["-nc", &block.text]).finish().success();
        let is_ours =
            |word: &&str| ["tests/", "packaging/", ".ci/"].iter().any(|top| word.starts_with(top));
        for path in block.text.split_whitespace().filter(is_ours) {
            assert!(Path::new(TOP).join(path).exists(), "{}: no {path}", block.place);
        }
    }
}

#[test]
fn rust_examples_are_those_that_run() {
    let lines = |text: &str| text.lines().flat_map(|line| ["\n", line.trim()]).collect::<String>();
    let run = lines(include_str!("rust.rs"));
    for block in blocks(&["rust"]) {
        let example = lines(&format!("// The example:\n{}// Its end.", block.text));
        assert!(run.contains(&example), "{} is not in tests/manual/rust.rs", block.place);
    }
}

#[test]
fn no_block_or_frame_is_passed_over() {
    let blocks: Vec<_> = page::all().into_iter().flat_map(|page| page.blocks).collect();
    let known = ["c", "cpp", "cmake", "console", "sh", "rust", "text", "ini", "toml", ""];
    for block in &blocks {
        assert!(known.contains(&&*block.language), "{}: unknown language", block.place);
    }
    for frame in frames() {
        let name = frame.file_stem().unwrap().to_str();
        assert!(blocks.iter().any(|block| block.frame.as_deref() == name), "{frame:?} is unused");
    }
}
