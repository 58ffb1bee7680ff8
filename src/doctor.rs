//! `nvthreads doctor`: what this machine offers, found by trying, and what that selects.

#![allow(unsafe_code)]

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use rustix::process::{Resource, getrlimit};

use crate::{carried, process};

#[derive(clap::Args)]
pub struct Args {}

pub fn main(_: Args) -> Result<ExitCode> {
    let library = carried::library_path();
    let mut rows = vec![
        ("nvthreads", env!("CARGO_PKG_VERSION").to_owned()),
        ("kernel", rustix::system::uname().release().to_string_lossy().into_owned()),
        ("library", library.map_or_else(|why| format!("{why:#}"), |at| at.display().to_string())),
        ("stores here", store_back_end().unwrap_or_else(|why| why.to_string())),
        ("page diff", pmo::diff::Path::best().name().to_owned()),
        (
            "heap, named modes",
            isolated_engine().unwrap_or_else(|why| format!("not available: {why}")),
        ),
    ];
    rows.extend(process::doctor());
    let width = rows.iter().map(|(subject, _)| subject.len()).max().unwrap_or(0);
    for (subject, finding) in rows {
        println!("{subject:width$}  {finding}");
    }
    Ok(ExitCode::SUCCESS)
}

fn store_back_end() -> pmo::Result<String> {
    pmo::storage::Disk::new(".".as_ref())?.back_end().map(str::to_owned)
}

fn isolated_engine() -> Result<String> {
    const PR_SET_SYSCALL_USER_DISPATCH: libc::c_int = 59;
    // SAFETY: this turns off what is already off, and passes no pointer.
    if unsafe { libc::prctl(PR_SET_SYSCALL_USER_DISPATCH, 0usize, 0usize, 0usize, 0usize) } != 0 {
        let cause = std::io::Error::last_os_error();
        bail!("they need syscall user dispatch, from Linux 5.11: {cause}");
    }
    let overcommit = std::fs::read_to_string("/proc/sys/vm/overcommit_memory").unwrap_or_default();
    let reserve = "they reserve terabytes of sparse memory";
    ensure!(overcommit.trim() != "2", "{reserve}, which vm.overcommit_memory = 2 forbids");
    ensure!(getrlimit(Resource::As).current.is_none(), "{reserve}, which ulimit -v forbids");
    ensure!(getrlimit(Resource::Fsize).maximum.is_none(), "{reserve}, which ulimit -Hf forbids");
    Ok("available, through syscall user dispatch".into())
}
