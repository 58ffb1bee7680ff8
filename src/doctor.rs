//! `nvthreads doctor`: what this machine offers, found by trying, and what that selects.

#![allow(unsafe_code)]

use std::process::ExitCode;

use anyhow::Result;

use crate::{carried, process};

#[derive(clap::Args)]
pub struct Args {}

pub fn main(_: Args) -> Result<ExitCode> {
    let library = carried::library_path();
    let mut rows = vec![
        ("nvthreads", env!("CARGO_PKG_VERSION").to_owned()),
        ("kernel", rustix::system::uname().release().to_string_lossy().into_owned()),
        ("library", library.map_or_else(|why| format!("{why:#}"), |at| at.display().to_string())),
        ("heap, named modes", isolated_engine()),
    ];
    rows.extend(process::doctor());
    let width = rows.iter().map(|(subject, _)| subject.len()).max().unwrap_or(0);
    for (subject, finding) in rows {
        println!("{subject:width$}  {finding}");
    }
    Ok(ExitCode::SUCCESS)
}

fn isolated_engine() -> String {
    const PR_SET_SYSCALL_USER_DISPATCH: libc::c_int = 59;
    // SAFETY: this turns off what is already off, and passes no pointer.
    if unsafe { libc::prctl(PR_SET_SYSCALL_USER_DISPATCH, 0usize, 0usize, 0usize, 0usize) } == 0 {
        return "available: the kernel has syscall user dispatch".into();
    }
    let cause = std::io::Error::last_os_error();
    format!("not available: they need syscall user dispatch, from Linux 5.11: {cause}")
}
