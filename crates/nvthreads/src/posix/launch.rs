//! When the library starts the engine: as it is loaded, or at a linked program's first call.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::named::Failure;
use super::{malloc, smv};
use crate::engine::{self, Caller, caller, is_only_thread};
use crate::options::{Options, Persist, Threads, VARIABLES};
use crate::os::objects::{self, Object};
use crate::os::stop;
use crate::program::{Program, is_library};
use crate::settings::{Stage, stage};
use crate::{isolated, shared};

const PRELOAD: &str = "LD_PRELOAD";

/// Under `--persist process` the command saves the whole process, and the library stays passive.
pub(super) fn is_traced() -> bool {
    static TRACED: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| std::env::var_os("NVTHREADS_TRACED").is_some());
    *TRACED
}

fn options() -> Options {
    let options = Options::from_env().and_then(|options| options.check().map(|()| options));
    options.unwrap_or_else(|cause| stop(format_args!("{cause}")))
}

/// The library's constructor. Also called before a thread is made, since the constructors of other
/// libraries run first and may make some.
pub fn loaded() {
    static DONE: AtomicBool = AtomicBool::new(false);
    if DONE.load(Relaxed) || DONE.swap(true, Relaxed) || is_traced() {
        return;
    }
    let (own, mut options) = (objects::own(), options());
    if options.threads == Some(Threads::Shared) {
        // Now, so that it comes after the destructors of the program's globals.
        shared::end_at_exit();
    }
    let preloaded = remove_from_preload(&own);
    let is_ours = |name: &CString| is_library(name.to_bytes());
    let mode = options.mode(
        !preloaded || objects::loaded().iter().any(|object| object.needed.iter().any(is_ours)),
    );
    if !preloaded && mode == Persist::Named && options.files.is_empty() && !options.is_private() {
        return;
    } else if mode == Persist::Process {
        run_through_command(&own);
    } else if !is_only_thread() {
        stop(format_args!(
            "cannot start in a process that already has threads: link with the library or preload it"
        ));
    }
    let program = std::env::current_exe().ok().and_then(|path| Program::find(path.as_ref()).ok());
    if let Some(refusal) =
        program.filter(|_| preloaded).and_then(|program| program.refusal_of(&options, mode))
    {
        stop(format_args!("{refusal}"));
    }
    options.persist = Some(mode).filter(|_| !options.is_only_private());
    if mode == Persist::Heap && !malloc::is_interposed() {
        stop(format_args!(
            "the program brings its own allocator, so --persist heap would keep nothing of it: \
             use --persist named or --persist process"
        ));
    }
    // The program's children are not to use its store.
    edit_environment(|entry| {
        (!VARIABLES.iter().any(|name| value_of(entry, name).is_some())).then_some(entry)
    });
    let (stacks, heaps) = (options.private_stacks, options.private_heaps);
    start(options, preloaded.then(|| OsStr::from_bytes(own.path.to_bytes()).into()));
    smv::make_private(stacks, heaps);
}

/// Starts the engine in `named` mode, unless it runs, and sees that it has a store.
pub(super) fn ensure_store() -> Result<Caller, Failure> {
    const CALL: &str = "the first call of an nv* function";
    match ensure_started(Some(Persist::Named), CALL)? {
        Caller::Isolated(local) if !isolated::has_store() && !isolated::open_store(local) => {
            Err(too_late(CALL))
        }
        caller => Ok(caller),
    }
}

/// Starts the engine for `call`, unless it runs. With no mode it opens no store.
pub(super) fn ensure_started(mode: Option<Persist>, call: &str) -> Result<Caller, Failure> {
    loaded();
    let is_shared = || stage() == Stage::Shared || options().threads == Some(Threads::Shared);
    match stage() {
        _ if mode.is_none() && is_shared() => {
            return Err(Failure::new(libc::ENOTSUP, format!("{call} needs --threads isolated")));
        }
        Stage::Off if !is_only_thread() => return Err(too_late(call)),
        // The engine would copy their images, holes and all.
        Stage::Off if pmo::Spaces::are_open() => {
            return Err(Failure::new(
                libc::EBUSY,
                format!("{call} must precede petamem_main_init"),
            ));
        }
        Stage::Off => start(Options { persist: mode, ..options() }, None),
        Stage::Running | Stage::Detached | Stage::Shared => {}
    }
    caller().ok_or_else(Failure::in_child)
}

pub(super) fn too_late(call: &str) -> Failure {
    Failure::new(libc::EBUSY, format!("{call} must precede the program's first thread"))
}

fn start(mut options: Options, library: Option<OsString>) {
    options.store = Some(options.store_for(Persist::Named, &command()));
    malloc::exempt_runtimes();
    engine::start(options, true, library);
}

/// The command line as it was typed: for a script, without the interpreter.
fn command() -> Vec<OsString> {
    // SAFETY: the kernel passes the path that was executed as a string.
    let executed = unsafe {
        CStr::from_ptr(std::ptr::with_exposed_provenance(libc::getauxval(libc::AT_EXECFN) as usize))
    };
    let executed = Path::new(OsStr::from_bytes(executed.to_bytes()));
    let mut command: Vec<_> = std::env::args_os().collect();
    let is_script = std::fs::canonicalize(executed).ok() != std::env::current_exe().ok();
    match command.iter().position(|argument| is_script && Path::new(argument) == executed) {
        Some(script) => drop(command.drain(..script)),
        None if command
            .first()
            .is_some_and(|name| Path::new(name).file_name() == executed.file_name()) => {}
        None => drop(command.splice(..command.len().min(1), [executed.into()])),
    }
    command
}

fn run_through_command(own: &Object) -> ! {
    let library = PathBuf::from(OsStr::from_bytes(own.path.to_bytes()));
    let library = std::fs::canonicalize(&library).unwrap_or(library);
    let program = library.with_file_name("../bin/nvthreads");
    let cause =
        Command::new(&program).args(["run", "--persist", "process", "--"]).args(command()).exec();
    stop(format_args!(
        "the process mode needs the command that is installed beside the library, {}: {cause}",
        program.display()
    ))
}

fn value_of<'a>(entry: &'a CStr, name: &str) -> Option<&'a [u8]> {
    entry.to_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

/// Takes the library out of `LD_PRELOAD`, and says whether it was there.
fn remove_from_preload(own: &Object) -> bool {
    let mut found = false;
    edit_environment(|entry| {
        let Some(list) = value_of(entry, PRELOAD) else { return Some(entry) };
        let libraries =
            list.split(|byte| b": ".contains(byte)).filter(|library| !library.is_empty());
        let (ours, others): (Vec<_>, Vec<_>) =
            libraries.partition(|&library| library == own.path.to_bytes() || library == own.name());
        found |= !ours.is_empty();
        let rest = CString::new([PRELOAD.as_bytes(), b"=", &others.join(&b':')].concat()).ok()?;
        (!others.is_empty()).then(|| &*Box::leak(rest.into_boxed_c_str()))
    });
    found
}

/// Replaces or drops variables in the array itself. `main` is about to be given that array, and some
/// programs define an `unsetenv` of their own that works only later.
fn edit_environment(mut edit: impl FnMut(&'static CStr) -> Option<&'static CStr>) {
    unsafe extern "C" {
        static environ: *mut *const libc::c_char;
    }
    // SAFETY: the array ends in null and only shrinks, and no other thread reads it yet.
    unsafe {
        let (mut from, mut to) = (environ, environ);
        while !from.is_null() && !(*from).is_null() {
            let kept = edit(CStr::from_ptr(from.replace(std::ptr::null())));
            if let Some(entry) = kept {
                to.write(entry.as_ptr());
                to = to.add(1);
            }
            from = from.add(1);
        }
    }
}
