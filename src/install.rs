//! `nvthreads install`: unpacks the command, the library and its headers under a prefix.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::carried;

#[derive(clap::Args)]
pub struct Args {
    /// Where bin/, lib/ and include/ go, such as ~/.local
    #[arg(long, value_name = "DIR")]
    prefix: PathBuf,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let prefix = std::path::absolute(&args.prefix).context("--prefix")?;
    let command = fs::read("/proc/self/exe").context("cannot read this command")?;
    put(&prefix.join("bin/nvthreads"), &command, 0o755)?;
    put(&prefix.join("lib").join(carried::LIBRARY_NAME), carried::LIBRARY, 0o755)?;
    put(&prefix.join("lib/pkgconfig/nvthreads.pc"), PKG_CONFIG.as_bytes(), 0o644)?;
    for (name, text) in carried::HEADERS {
        put(&prefix.join("include").join(name), text.as_bytes(), 0o644)?;
    }
    println!("Installed in {}. To build against it:", prefix.display());
    println!("  export PKG_CONFIG_PATH={:?}", prefix.join("lib/pkgconfig"));
    println!("  cc program.c $(pkg-config --cflags --libs nvthreads)");
    Ok(ExitCode::SUCCESS)
}

/// Relative to its own place, so that the prefix can be moved or staged for a package.
const PKG_CONFIG: &str = concat!(
    "prefix=${pcfiledir}/../..\n",
    "libdir=${prefix}/lib\n",
    "includedir=${prefix}/include\n\n",
    "Name: nvthreads\n",
    "Description: Lets threaded programs survive crashes\n",
    concat!("Version: ", env!("CARGO_PKG_VERSION"), "\n"),
    "Cflags: -I${includedir} -pthread\n",
    "Libs: -L${libdir} -Wl,-rpath,${libdir} -lnvthreads -pthread\n",
);

fn put(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| carried::write_file(path, bytes, mode))
        .with_context(|| format!("cannot write {}", path.display()))
}
