//! Builds `libnvthreads.so`, which the command carries: `cargo install` installs no libraries.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// By this name a preloaded copy, whatever its file is called, also satisfies a linked program.
const SONAME: &str = "libnvthreads.so.1";

/// What lints, model checking and coverage set for the outer build. None may shape the library.
const OUTER_SETTINGS: [&str; 6] = [
    "CARGO_BUILD_BUILD_DIR",
    "CARGO_INCREMENTAL",
    "CLIPPY_ARGS",
    "CLIPPY_CONF_DIR",
    "RUSTC_WORKSPACE_WRAPPER",
    "RUSTFLAGS",
];

fn main() -> Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);
    let workspace = workspace(&out)?;
    let library = fs::read(build_library(&workspace, &out)?)?;
    println!("cargo::rustc-env=LIBRARY_HASH={:016x}", twox_hash::XxHash3_64::oneshot(&library));
    println!("cargo::rustc-env=LIBRARY_SONAME={SONAME}");
    fs::write(out.join("libnvthreads.so"), library)?;
    fs::write(out.join("headers.rs"), header_table(&workspace)?)?;
    Ok(())
}

/// The checkout, or in a package a copy of it.
///
/// `cargo package` leaves out each directory that has a `Cargo.toml`, but follows links. So
/// `packaging/workspace` links to the parts of each crate, and gives cargo's files other names.
fn workspace(out: &Path) -> Result<PathBuf> {
    let top = env::current_dir()?;
    if top.join("crates").exists() {
        for input in ["crates", "Cargo.toml", "Cargo.lock"] {
            println!("cargo::rerun-if-changed={input}");
        }
        return Ok(top);
    }
    println!("cargo::rerun-if-changed=packaging/workspace");
    let workspace = out.join("workspace");
    copy(&top.join("packaging/workspace"), &workspace)?;
    // The manifest names targets in these.
    for dir in ["benches", "src"] {
        copy(&top.join(dir), &workspace.join(dir))?;
    }
    Ok(workspace)
}

/// Copies a tree, and gives cargo's files their names back.
fn copy(from: &Path, to: &Path) -> Result<()> {
    if from.is_file() {
        return Ok(fs::write(to, fs::read(from)?)?);
    }
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let name = match entry.file_name() {
            name if name == "manifest" => "Cargo.toml".into(),
            name if name == "lockfile" => "Cargo.lock".into(),
            name => name,
        };
        copy(&entry.path(), &to.join(name))?;
    }
    Ok(())
}

/// Always an optimized build, and one for all profiles, so that the tests run what is shipped.
fn build_library(workspace: &Path, out: &Path) -> Result<PathBuf> {
    let triple = env::var("TARGET")?;
    let profile_dir = out.ancestors().find(|dir| dir.ends_with("build")).and_then(Path::parent);
    let target_dir = profile_dir.and_then(Path::parent).unwrap_or(out).join("library");
    let mut cargo = Command::new(env::var_os("CARGO").ok_or("cargo did not set CARGO")?);
    for name in OUTER_SETTINGS {
        cargo.env_remove(name);
    }
    let status = cargo
        .args(["rustc", "--release", "--package", "nvthreads-ffi", "--target", &triple])
        .arg("--manifest-path")
        .arg(workspace.join("Cargo.toml"))
        .arg("--target-dir")
        .arg(&target_dir)
        .args(["--", &format!("-Clink-arg=-Wl,-soname,{SONAME}")])
        .env("CARGO_ENCODED_RUSTFLAGS", "")
        .env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "16")
        .env("CARGO_PROFILE_RELEASE_INCREMENTAL", "true")
        .env("CARGO_PROFILE_RELEASE_LTO", "false")
        // Cancellation and C++ exceptions pass through the library, whatever the user's cargo prefers.
        .env("CARGO_PROFILE_RELEASE_PANIC", "unwind")
        .status()?;
    if !status.success() {
        return Err(format!("building libnvthreads.so failed: {status}").into());
    }
    Ok(target_dir.join(triple).join("release/libnvthreads_ffi.so"))
}

/// A Rust expression that lists the name and text of every C header.
fn header_table(workspace: &Path) -> Result<String> {
    let top = workspace.join("crates/ffi/include");
    let (mut rows, mut paths) = (Vec::new(), vec![top.clone()]);
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            for entry in fs::read_dir(path)? {
                paths.push(entry?.path());
            }
        } else {
            rows.push(format!("({:?}, include_str!({path:?}))", path.strip_prefix(&top)?));
        }
    }
    rows.sort();
    Ok(format!("&[{}]", rows.join(", ")))
}
