//! The Debian package, and what cargo needs to install from git or from a package.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::TOP;
use crate::harness::{Scratch, Watched, have};

fn main_job(paths: &[PathBuf]) {
    let done = Command::new(format!("{TOP}/tests/install/main-job")).args(paths).finish().success();
    assert_eq!(done.text().matches("got the work back").count(), 2, "{done}");
    assert!(!done.text().contains("user 0 "));
}

#[test]
fn the_command_alone_does_the_main_job() {
    if have("pkg-config") {
        let scratch = Scratch::unprivileged();
        main_job(&[scratch.adopt(&scratch.binary())]);
    }
}

#[test]
fn the_debian_package_does_the_main_job() {
    if !have("pkg-config") || !have("dpkg-shlibdeps") {
        return;
    }
    let scratch = Scratch::unprivileged();
    let mut pack = Command::new(format!("{TOP}/packaging/deb"));
    pack.arg(scratch.binary()).arg(scratch.dir()).env("DPKG_DEB_COMPRESSOR_TYPE", "none");
    pack.finish().success();
    let script = "dpkg-deb --extract *.deb root; dpkg-deb --field *.deb Depends
        ls root/usr/share/{man/man1/nvthreads.1.gz,zsh/vendor-completions/_nvthreads}";
    assert!(crate::shell(&scratch, script).success().text().contains("libc6 (>= 2."));
    main_job(&[scratch.path("root/usr/bin/nvthreads"), scratch.path("root/usr")]);
}

/// The files under `dir`, through links, but for the hidden ones and what cargo built.
fn files(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap());
    paths
        .filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'))
        .map(|entry| entry.path())
        .filter(|path| !path.join("CACHEDIR.TAG").exists() && !path.ends_with("target"))
        .flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] })
        .collect()
}

/// `cargo install --git URL` searches these same directories, and will not choose.
#[test]
fn only_one_package_has_binaries() {
    let top = Path::new(TOP);
    for manifest in files(top).iter().filter(|path| path.ends_with("Cargo.toml")) {
        let dir = manifest.parent().unwrap();
        let has_binaries = fs::read_to_string(manifest).unwrap().contains("[[bin]]")
            || ["src/main.rs", "src/bin"].iter().any(|path| dir.join(path).exists());
        assert_eq!(has_binaries, dir == top, "{}", manifest.display());
    }
}

#[test]
fn the_commands_package_links_to_all_that_the_library_is_built_from() {
    let top = Path::new(TOP).canonicalize().unwrap();
    let linked = files(&top.join("packaging/workspace"));
    let linked: BTreeSet<_> = linked.iter().map(|path| path.canonicalize().unwrap()).collect();
    for path in files(&top.join("crates")) {
        let part = path.strip_prefix(&top).unwrap().iter().nth(2).unwrap().to_str().unwrap();
        let is_needed = ["Cargo.toml", "build.rs", "include", "src"].contains(&part);
        assert!(!is_needed || linked.contains(&path), "packaging/workspace lacks {path:?}");
    }
    // Cargo loads every member of a workspace, whichever it builds.
    for path in files(&top.join("benches")).iter().filter(|path| path.ends_with("Cargo.toml")) {
        assert!(linked.contains(path), "packaging/workspace lacks {path:?}");
    }
    let manifest = fs::read_to_string(top.join("Cargo.toml")).unwrap();
    for target in ["[[example]]", "[[test]]"] {
        assert!(!manifest.contains(target), "the package lacks the file of a declared {target}");
    }
}
