//! Builds C and C++ programs against an installed copy of the product, and keeps them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::Watched;

/// Where `nvthreads install` has put the product under test.
pub fn prefix() -> &'static Path {
    static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
        let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("prefix");
        let mut install = Command::new(env!("CARGO_BIN_EXE_nvthreads"));
        install.args(["install", "--prefix"]).arg(&prefix).finish().success();
        prefix
    });
    &PREFIX
}

/// Builds a `.c` or `.cc` file, named from the top of the repository, with further `flags`.
/// The result is named after the source. It is rebuilt when that or one of its headers changes.
pub fn compile(source: &str, flags: &[&str]) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(source);
    let include = prefix().join("include");
    let mut inputs = vec![source.clone()];
    let shared = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/behaviour/programs");
    for dir in [source.parent().unwrap(), &include, &include.join("nvthreads-pmemobj"), &shared] {
        let entries = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
        inputs.extend(
            entries.filter(|path| path.extension().is_some_and(|end| end == "h" || end == "hpp")),
        );
    }
    inputs.sort();
    let mut hash = pmo::checksum::Stream::default();
    hash.update(flags.join("\0").as_bytes());
    for input in inputs {
        hash.update(&fs::read(&input).unwrap_or_else(|why| panic!("{}: {why}", input.display())));
    }
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("built/{:016x}", hash.digest()));
    let program = dir.join(source.file_stem().unwrap());
    if !program.exists() {
        fs::create_dir_all(&dir).unwrap();
        let staging = tempfile::tempdir_in(&dir).unwrap();
        let staged = staging.path().join("out");
        let is_c = source.extension().is_some_and(|end| end == "c");
        let mut compiler = Command::new(if is_c { "cc" } else { "c++" });
        compiler.arg(if is_c { "-std=gnu11" } else { "-std=gnu++17" });
        compiler.args(["-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", "-I"]).arg(include);
        compiler.arg(&source).arg("-o").arg(&staged).args(flags).finish().success();
        // Never a rename: another test may already run the program, and expect it to stay.
        let _ = fs::hard_link(staged, &program);
    }
    program
}

/// Like [`compile`], and links with `libnvthreads.so`.
pub fn compile_linked(source: &str, flags: &[&str]) -> PathBuf {
    let lib = prefix().join("lib");
    let (search, rpath) = (format!("-L{}", lib.display()), format!("-Wl,-rpath,{}", lib.display()));
    compile(source, &[flags, &[&search, &rpath, "-Wl,--no-as-needed", "-lnvthreads"]].concat())
}
