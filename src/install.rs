//! `nvthreads install`: unpacks the command, the library and all that goes with them under a prefix.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::Subcommand;
use crate::carried::{self, LIBRARY_NAME};

const SONAME: &str = env!("LIBRARY_SONAME");
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What tells build systems where the library is.
const FINDERS: [(&str, &str); 4] = [
    ("lib/pkgconfig/nvthreads-pmemobj.pc", include_str!("../packaging/nvthreads-pmemobj.pc")),
    ("lib/pkgconfig/nvthreads.pc", include_str!("../packaging/nvthreads.pc")),
    (
        "lib/cmake/nvthreads/nvthreads-config.cmake",
        include_str!("../packaging/nvthreads-config.cmake"),
    ),
    (
        "lib/cmake/nvthreads/nvthreads-config-version.cmake",
        include_str!("../packaging/nvthreads-config-version.cmake"),
    ),
];

/// The headers of PMDK that programs include by name. Without ours, they would find PMDK's own.
const PMEMOBJ_PARTS: &str = "action action_base atomic atomic_base base ctl iterator iterator_base \
    lists_atomic lists_atomic_base pool pool_base thread tx tx_base types";

const COMPLETIONS: [(&str, Shell); 3] = [
    ("share/bash-completion/completions/nvthreads", Shell::Bash),
    ("share/fish/vendor_completions.d/nvthreads.fish", Shell::Fish),
    ("share/zsh/site-functions/_nvthreads", Shell::Zsh),
];

#[derive(clap::Args)]
pub struct Args {
    /// Where bin/, lib/, include/ and share/ go, such as ~/.local
    #[arg(long, value_name = "DIR")]
    prefix: PathBuf,
}

pub fn main(Args { prefix }: Args) -> Result<ExitCode> {
    ensure!(
        !prefix.starts_with("~"),
        "the shell left the ~ in --prefix as it is: write --prefix ~/DIR, with no = and no quotes"
    );
    let prefix = std::path::absolute(&prefix).context("--prefix")?;
    let command = fs::read("/proc/self/exe").context("cannot read this command")?;
    put(&prefix.join("bin/nvthreads"), &command, 0o755)?;
    put(&prefix.join("lib").join(SONAME), carried::LIBRARY, 0o755)?;
    link_library(&prefix.join("lib"))?;
    for (name, text) in carried::HEADERS {
        put(&prefix.join("include").join(name), text.as_bytes(), 0o644)?;
    }
    for part in PMEMOBJ_PARTS.split(' ') {
        let path = prefix.join(format!("include/nvthreads-pmemobj/libpmemobj/{part}.h"));
        put(&path, b"#include \"../libpmemobj.h\"\n", 0o644)?;
    }
    for (path, text) in FINDERS {
        let text = text.replace("@VERSION@", VERSION).replace("@SONAME@", SONAME);
        put(&prefix.join(path), text.as_bytes(), 0o644)?;
    }
    for (path, shell) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Subcommand::command(), "nvthreads", &mut script);
        put(&prefix.join(path), &script, 0o644)?;
    }
    let mut grammar = Subcommand::command().disable_help_subcommand(true);
    grammar.build();
    put_manual(&prefix.join("share/man/man1"), &grammar)?;

    let pkg_config = prefix.join("lib/pkgconfig");
    println!("Installed in {}. To build against it:", prefix.display());
    println!("  export PKG_CONFIG_PATH={}", shlex::try_quote(&pkg_config.to_string_lossy())?);
    println!("  cc program.c $(pkg-config --cflags --libs nvthreads)");
    Ok(ExitCode::SUCCESS)
}

/// A page for `command`, and one for each of its subcommands.
fn put_manual(dir: &Path, command: &clap::Command) -> Result<()> {
    let page = Man::new(command.clone()).source(format!("nvthreads {VERSION}"));
    let mut text = Vec::new();
    page.render(&mut text)?;
    put(&dir.join(page.get_filename()), &text, 0o644)?;
    command.get_subcommands().try_for_each(|subcommand| put_manual(dir, subcommand))
}

/// Gives the library the name by which it is linked and preloaded, in one step.
fn link_library(dir: &Path) -> Result<()> {
    let path = dir.join(LIBRARY_NAME);
    let link = tempfile::Builder::new().make_in(dir, |staged| symlink(SONAME, staged));
    link.and_then(|link| link.persist(&path).map_err(io::Error::from))
        .with_context(|| format!("cannot write {}", path.display()))
}

fn put(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| carried::write_file(path, bytes, mode))
        .with_context(|| format!("cannot write {}", path.display()))
}
