//! `nvthreads doctor`: what this machine offers, found by trying, and what to do about what it lacks.

#![allow(unsafe_code)]

use std::fmt::Display;
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};
use nvthreads::{options, resume};
use pmo::domains::Backend;
use procfs::KernelVersion;
use rustix::process::{Resource, getrlimit};

use crate::carried;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Args {}

struct Finding {
    found: String,
    /// What to do, if something is missing.
    remedy: Option<&'static str>,
}

fn fine(found: impl Display) -> Finding {
    Finding { found: found.to_string(), remedy: None }
}

fn lacking(found: impl Display, remedy: &'static str) -> Finding {
    Finding { found: found.to_string(), remedy: Some(remedy) }
}

pub fn main(_: Args) -> Result<ExitCode> {
    let mechanisms = resume::mechanisms();
    let rows = [
        ("nvthreads", fine(VERSION)),
        ("kernel", fine(rustix::system::uname().release().to_string_lossy())),
        ("library", library()),
        ("building with it", development_files()),
        ("stores here", stores()),
        ("page diff", fine(pmo::diff::Path::best().name())),
        ("heap, named modes", isolated_engine()),
        ("process mode", resume_engine()),
        ("process: changed pages", tracking(mechanisms.tracking)),
        ("process: calls on files", file_calls(mechanisms.notifications, mechanisms.agents)),
        ("process: thread ids", ids(mechanisms.namespaces)),
        ("guarded pools", guards()),
    ];
    let width = rows.iter().map(|(subject, _)| subject.len()).max().unwrap_or(0);
    for (subject, Finding { found, remedy }) in rows {
        println!("{subject:width$}  {found}");
        for (index, line) in remedy.unwrap_or_default().lines().enumerate() {
            println!("{:width$}  {} {line}", "", if index == 0 { "->" } else { "  " });
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn library() -> Finding {
    let remedy = "Set XDG_CACHE_HOME to a directory that only you can write, that is not\n\
                  mounted noexec, and that has no space, colon or $ in its path.";
    match carried::library_path() {
        Ok(path) if path.starts_with("/proc") => lacking("a copy in memory for each run", remedy),
        Ok(path) => fine(path.display()),
        Err(why) => lacking(format!("{why:#}"), remedy),
    }
}

fn development_files() -> Finding {
    let remedy = "To build C or C++ with it, run: nvthreads install --prefix ~/.local\n\
                  and: export PKG_CONFIG_PATH=~/.local/lib/pkgconfig";
    match Command::new("pkg-config").args(["--modversion", "nvthreads"]).output() {
        Err(why) => lacking(
            format!("cannot run pkg-config: {why}"),
            "To build C or C++ with it, install pkg-config, or use CMake's find_package.",
        ),
        Ok(answer) => match String::from_utf8_lossy(&answer.stdout).trim() {
            VERSION => fine("pkg-config finds this version"),
            "" => lacking("pkg-config does not find it", remedy),
            other => lacking(format!("pkg-config finds version {other}"), remedy),
        },
    }
}

fn stores() -> Finding {
    let remedy = "Give --store, and PMO_HOME, a directory of yours on a local disk.";
    match pmo::storage::Disk::new(".".as_ref()).and_then(|disk| disk.back_end()) {
        Ok(back_end) if back_end.starts_with("tmpfs") => lacking(back_end, remedy),
        Ok(back_end) => fine(back_end),
        Err(why) => lacking(why, remedy),
    }
}

fn isolated_engine() -> Finding {
    const PR_SET_SYSCALL_USER_DISPATCH: libc::c_int = 59;
    // SAFETY: this turns off what is already off, and passes no pointer.
    if unsafe { libc::prctl(PR_SET_SYSCALL_USER_DISPATCH, 0usize, 0usize, 0usize, 0usize) } != 0 {
        let cause = std::io::Error::last_os_error();
        return lacking(
            format!("not available: no syscall user dispatch: {cause}"),
            "Use Linux 5.11 or later, outside any sandbox that forbids this prctl.",
        );
    }
    let overcommit = std::fs::read_to_string("/proc/sys/vm/overcommit_memory").unwrap_or_default();
    let (limit, remedy) = if overcommit.trim() == "2" {
        ("vm.overcommit_memory = 2", "As root, run: sysctl vm.overcommit_memory=0")
    } else if getrlimit(Resource::As).current.is_some() {
        ("ulimit -v", "Run: ulimit -v unlimited. Limit memory by a cgroup instead.")
    } else if getrlimit(Resource::Fsize).maximum.is_some() {
        ("ulimit -Hf", "Log in without a hard limit on file size: see fsize in limits.conf.")
    } else {
        return fine("available, through syscall user dispatch");
    };
    lacking(format!("not available: {limit} forbids their terabytes of sparse memory"), remedy)
}

fn resume_engine() -> Finding {
    if KernelVersion::current().is_ok_and(|kernel| kernel < KernelVersion::new(5, 13, 0)) {
        return lacking("not available: the kernel is too old", "Use Linux 5.13 or later.");
    }
    match trial_run() {
        Ok(()) => fine("available, through ptrace"),
        Err(why) => lacking(
            format!("a trial failed: {why}"),
            "It needs ptrace and seccomp: kernel.yama.ptrace_scope at 0 or 1, no debugger,\n\
             and no sandbox that forbids them. This trial also needs a writable TMPDIR.",
        ),
    }
}

/// Runs this command itself in the `process` mode.
fn trial_run() -> Result<()> {
    let (command, scratch) = (std::env::current_exe()?, tempfile::tempdir()?);
    let mut run = Command::new(&command);
    for name in options::VARIABLES {
        run.env_remove(name);
    }
    run.args(["run", "--persist", "process", "--store"]).arg(scratch.path().join("store"));
    let done = run.arg("--").arg(&command).arg("--version").output()?;
    let said = String::from_utf8_lossy(&done.stderr);
    ensure!(done.status.success(), "{} ({})", said.trim(), done.status);
    Ok(())
}

fn tracking(trial: std::io::Result<()>) -> Finding {
    match trial {
        Ok(()) => fine("userfaultfd and PAGEMAP_SCAN"),
        Err(why) => lacking(
            format!("page checksums, with longer pauses (userfaultfd and PAGEMAP_SCAN: {why})"),
            "For shorter pauses, use Linux 6.7 or later, and let a container's seccomp\n\
             profile allow userfaultfd.",
        ),
    }
}

fn file_calls(notifications: std::io::Result<()>, agents: std::io::Result<()>) -> Finding {
    match (notifications, agents) {
        (Ok(()), Ok(())) => fine("seccomp notifications, and agents in busy processes"),
        (Ok(()), Err(why)) => lacking(
            format!("seccomp notifications (agents: {why})"),
            "For faster work on many small files, leave NVTHREADS_NO_AGENT unset, and run\n\
             outside any sandbox that forbids making code, such as MemoryDenyWriteExecute.",
        ),
        (Err(why), _) => lacking(
            format!("ptrace stops, which slow file work (seccomp notifications: {why})"),
            "For faster file work, use Linux 6.6 or later, outside any sandbox that has a\n\
             seccomp listener of its own, and leave NVTHREADS_PTRACE_ONLY unset.",
        ),
    }
}

fn ids(trial: std::io::Result<()>) -> Finding {
    match trial {
        Ok(()) => fine("pid and time namespaces"),
        Err(why) => lacking(
            format!("translation (namespaces: {why})"),
            "This serves nearly every program. For namespaces, allow unprivileged user\n\
             namespaces: see user.max_user_namespaces, AppArmor, and a container's profile.",
        ),
    }
}

fn guards() -> Finding {
    match Backend::hardware_has_keys() {
        true => fine("protection keys"),
        false => lacking(
            "page tables: this CPU or kernel has no protection keys",
            "For rights per thread, run the program with --persist named. Otherwise add\n\
             PMO_PROCESS_WIDE to PMO_GUARDED.",
        ),
    }
}
