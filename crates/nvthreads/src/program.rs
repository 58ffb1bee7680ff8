//! Finds a program as `env` would, and tells whether the library can be loaded into it.
//!
//! The loader ignores `LD_PRELOAD` where it cannot honour it, so whatever is missed here would
//! run unprotected.

#![allow(missing_docs, reason = "shared with the command, and no part of the interface")]

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use elf::endian::AnyEndian;
use elf::{ElfStream, abi};
use rustix::fs::{Access, AtFlags, CWD};

use crate::options::{Options, Persist};

/// The name by which the library is linked and preloaded. Its soname adds a version to this.
pub const LIBRARY_NAME: &str = "libnvthreads.so";

/// Whether a path, or a name that a program needs, is the library's.
pub fn is_library(path: &[u8]) -> bool {
    let name = Path::new(OsStr::from_bytes(path)).file_name();
    name.is_some_and(|name| name.as_bytes().starts_with(LIBRARY_NAME.as_bytes()))
}

/// How many scripts the kernel follows to reach a binary.
const SCRIPT_DEPTH: usize = 5;

/// Only the code that spawns a thread of Rust's std reads this variable. Stripping leaves its name.
const RUST_SPAWN: &str = "RUST_MIN_STACK";

/// A program that could not be started.
#[derive(Debug, thiserror::Error)]
#[error("cannot run {program:?}: {cause}")]
pub struct CannotExecute {
    pub program: OsString,
    pub cause: io::Error,
}

/// An executable file.
pub struct Program {
    /// What to execute.
    pub path: PathBuf,
    /// How it gets the runtime.
    pub runtime: Runtime,
    /// Why `heap` and `named` cannot run it.
    obstacle: Option<String>,
}

/// How a program gets the runtime.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runtime {
    /// Only by a preload.
    Absent,
    /// It is linked with the library.
    Linked,
    /// It is built with the Rust crate, and starts the runtime itself.
    BuiltIn,
}

impl Program {
    /// Looks `name` up in `PATH`, unless it has a slash.
    pub fn find(name: &OsStr) -> Result<Self, CannotExecute> {
        let failed = |program: &OsStr, cause| CannotExecute { program: program.into(), cause };
        let path = search(name).map_err(|cause| failed(name, cause))?;
        let mut binary = path.clone();
        for _ in 0..SCRIPT_DEPTH {
            let Some(next) = interpreter(&binary) else { break };
            check_executable(&next).map_err(|cause| failed(next.as_os_str(), cause))?;
            binary = next;
        }
        let mut runtime = Runtime::Absent;
        let obstacle = examine(&binary, &mut runtime).err().map(|why| match binary == path {
            true => format!("{} {why}", path.display()),
            false => format!("{} runs in {}, which {why}", path.display(), binary.display()),
        });
        Ok(Self { path, runtime, obstacle })
    }

    /// What to tell the user, if it cannot run as `options` ask.
    pub fn refusal_of(&self, options: &Options, mode: Persist) -> Option<String> {
        let obstacle = match self.runtime {
            _ if !options.is_private() => return self.refusal(mode),
            Runtime::BuiltIn => &format!("{} has a runtime of its own", self.path.display()),
            _ => self.obstacle.as_ref()?,
        };
        Some(format!("{obstacle}. Its stacks and heaps cannot be made private"))
    }

    /// What to tell the user, if `mode` cannot run it.
    pub fn refusal(&self, mode: Persist) -> Option<String> {
        let obstacle = self.obstacle.as_ref().filter(|_| mode != Persist::Process)?;
        Some(format!("{obstacle}. --persist {mode} cannot run it: use --persist process"))
    }
}

fn search(name: &OsStr) -> io::Result<PathBuf> {
    if name.is_empty() || name.as_bytes().contains(&b'/') {
        return check_executable(Path::new(name)).map(|()| name.into());
    }
    let list = std::env::var_os("PATH").unwrap_or_else(|| OsString::from("/bin:/usr/bin"));
    let mut failure = io::Error::from_raw_os_error(libc::ENOENT);
    for dir in std::env::split_paths(&list) {
        let path = Path::new(".").join(dir).join(name);
        match check_executable(&path) {
            Ok(()) => return Ok(path),
            Err(cause) if path.exists() => failure = cause,
            Err(_) => {}
        }
    }
    Err(failure)
}

fn check_executable(path: &Path) -> io::Result<()> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::from_raw_os_error(libc::EACCES));
    }
    Ok(rustix::fs::accessat(CWD, path, Access::EXEC_OK, AtFlags::EACCESS)?)
}

/// What runs `path`, if it is a script. As with `execvp`, the shell runs one that names nothing.
fn interpreter(path: &Path) -> Option<PathBuf> {
    let mut head = Vec::new();
    File::open(path).ok()?.take(256).read_to_end(&mut head).ok()?;
    if head.starts_with(&abi::ELFMAGIC) {
        return None;
    }
    let line = head.split(|&byte| byte == b'\n').next()?.strip_prefix(b"#!").unwrap_or_default();
    let word = line.split(|byte| b" \t".contains(byte)).find(|word| !word.is_empty());
    Some(OsStr::from_bytes(word.unwrap_or(b"/bin/sh")).into())
}

type Elf = ElfStream<AnyEndian, File>;

/// Sets `runtime`, and fails with a predicate, such as "is statically linked".
fn examine(path: &Path, runtime: &mut Runtime) -> Result<(), &'static str> {
    const UNREADABLE: &str = "cannot be read to see whether it takes a preloaded library";
    let file = File::open(path).map_err(|_| UNREADABLE)?;
    let mode = file.metadata().map_err(|_| UNREADABLE)?.mode();
    let capable = rustix::fs::fgetxattr(&file, "security.capability", &mut [0u8; 64]).is_ok();
    let mut elf = Elf::open_stream(file).map_err(|_| "is not a well-formed ELF program")?;
    if elf.ehdr.e_machine != abi::EM_X86_64 || elf.ehdr.class != elf::file::Class::ELF64 {
        return Err("is not an x86-64 program");
    }
    if section(&mut elf, ".nvthreads").is_some() {
        *runtime = Runtime::BuiltIn;
        return Ok(());
    }
    if is_linked(&mut elf).unwrap_or(false) {
        *runtime = Runtime::Linked;
    }
    let set_group = libc::S_ISGID | libc::S_IXGRP;
    if mode & libc::S_ISUID != 0 || mode & set_group == set_group {
        Err("is setuid or setgid, so the loader would not preload the library")
    } else if capable {
        Err("has file capabilities, so the loader would not preload the library")
    } else if section(&mut elf, ".go.buildinfo").is_some() {
        Err("is a Go program, whose runtime locks with bare futexes that the library cannot see")
    } else if !elf.segments().iter().any(|segment| segment.p_type == abi::PT_INTERP) {
        Err("is statically linked, so the library cannot be preloaded")
    } else if section_has(&mut elf, ".interp", "ld-musl") {
        Err("uses musl, and the library needs glibc")
    } else if section_has(&mut elf, ".rodata", RUST_SPAWN) {
        Err("uses the threads of Rust's std, which lock with bare futexes that the library \
             cannot see (those of the nvthreads crate do not)")
    } else {
        Ok(())
    }
}

fn section<'a>(elf: &'a mut Elf, name: &str) -> Option<&'a [u8]> {
    let header = *elf.section_header_by_name(name).ok()??;
    Some(elf.section_data(&header).ok()?.0)
}

fn section_has(elf: &mut Elf, name: &str, text: &str) -> bool {
    section(elf, name).is_some_and(|data| memchr::memmem::find(data, text.as_bytes()).is_some())
}

fn is_linked(elf: &mut Elf) -> Option<bool> {
    let entries = elf.dynamic().ok()??.iter();
    let needed: Vec<_> = entries.filter(|entry| entry.d_tag == abi::DT_NEEDED).collect();
    let names = elf::string_table::StringTable::new(section(elf, ".dynstr")?);
    Some(needed.iter().any(|entry| names.get_raw(entry.d_val() as usize).is_ok_and(is_library)))
}
