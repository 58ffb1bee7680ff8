//! Builds `libnvthreads.so`, which the command carries: `cargo install` installs no libraries.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// What lints, model checking and coverage set for the outer build. None may shape the library.
const OUTER_SETTINGS: [&str; 6] = [
    "CARGO_BUILD_BUILD_DIR",
    "CARGO_INCREMENTAL",
    "CLIPPY_ARGS",
    "CLIPPY_CONF_DIR",
    "RUSTC_WORKSPACE_WRAPPER",
    "RUSTFLAGS",
];

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);
    let library = fs::read(build_library(&out)?)?;
    println!("cargo::rustc-env=LIBRARY_HASH={:016x}", xxhash_rust::xxh3::xxh3_64(&library));
    fs::write(out.join("libnvthreads.so"), library)?;
    fs::write(out.join("headers.rs"), header_table()?)?;
    for input in ["crates", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    Ok(())
}

/// Always an optimized build, and one for all profiles, so that the tests run what is shipped.
fn build_library(out: &Path) -> Result<PathBuf, Box<dyn Error>> {
    let triple = env::var("TARGET")?;
    let profile_dir = out.ancestors().find(|dir| dir.ends_with("build")).and_then(Path::parent);
    let target_dir = profile_dir.and_then(Path::parent).unwrap_or(out).join("library");
    let mut cargo = Command::new(env::var_os("CARGO").ok_or("cargo did not set CARGO")?);
    for name in OUTER_SETTINGS {
        cargo.env_remove(name);
    }
    let status = cargo
        .args(["rustc", "--release", "--package", "nvthreads-ffi", "--target", &triple])
        .arg("--target-dir")
        .arg(&target_dir)
        // With this name, a preloaded copy also satisfies a program that is linked with it.
        .args(["--", "-Clink-arg=-Wl,-soname,libnvthreads.so"])
        .env("CARGO_ENCODED_RUSTFLAGS", "")
        .env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "16")
        .env("CARGO_PROFILE_RELEASE_INCREMENTAL", "true")
        .env("CARGO_PROFILE_RELEASE_LTO", "false")
        .status()?;
    if !status.success() {
        return Err(format!("building libnvthreads.so failed: {status}").into());
    }
    Ok(target_dir.join(triple).join("release/libnvthreads_ffi.so"))
}

/// A Rust expression that lists the name and text of every C header.
fn header_table() -> Result<String, Box<dyn Error>> {
    let mut rows = Vec::new();
    for entry in fs::read_dir(fs::canonicalize("crates/ffi/include")?)? {
        let entry = entry?;
        rows.push(format!("({:?}, include_str!({:?}))", entry.file_name(), entry.path()));
    }
    rows.sort();
    Ok(format!("&[{}]", rows.join(", ")))
}
