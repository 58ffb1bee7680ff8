//! When the program executes another, that runs under the engine too, on the same store.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::options::{Persist, VARIABLES};
use crate::os::stop;
use crate::program::{Program, Runtime};
use crate::settings::settings;

/// The file that `execveat` would run. Fails as that would, as far as can be told beforehand.
pub fn find(directory: i32, name: &OsStr) -> std::io::Result<PathBuf> {
    let mut path = PathBuf::from(name);
    if directory != libc::AT_FDCWD {
        let base = PathBuf::from(format!("/proc/self/fd/{directory}"));
        path = if name.is_empty() { base } else { base.join(path) };
    }
    check(&path).map(|()| path)
}

fn check(path: &Path) -> std::io::Result<()> {
    use std::io::{Error, Read};
    rustix::fs::access(path, rustix::fs::Access::EXEC_OK)?;
    let (mut file, mut magic) = (std::fs::File::open(path)?, Vec::new());
    if !file.metadata()?.is_file() {
        return Err(Error::from_raw_os_error(libc::EACCES));
    }
    file.by_ref().take(4).read_to_end(&mut magic)?;
    let known = magic.starts_with(b"#!") || magic == b"\x7fELF";
    known.then_some(()).ok_or_else(|| Error::from_raw_os_error(libc::ENOEXEC))
}

/// What puts a new program under the engine.
#[derive(Default)]
pub struct Relaunch {
    pub variables: Vec<(&'static str, OsString)>,
    /// The library, if it was preloaded.
    pub library: Option<OsString>,
}

impl Relaunch {
    /// What to preload. Stops if the new program would run unprotected.
    fn library_for(&self, path: &[u8]) -> Option<&OsString> {
        let library = self.library.as_ref()?;
        let program =
            Program::find(Path::new(".").join(OsStr::from_bytes(path)).as_os_str()).ok()?;
        let mode = if settings().heap { Persist::Heap } else { Persist::Named };
        program.refusal(mode).inspect(|refusal| stop(format_args!("{refusal}")));
        (program.runtime != Runtime::BuiltIn).then_some(library)
    }

    /// The environment for the program at `path`, which was to get `list`.
    pub fn environment(&self, path: &[u8], mut list: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
        let value = |entry: &[u8], name: &str| {
            entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=").map(<[u8]>::to_vec)
        };
        let assign = |name: &str, value: &[u8]| [name.as_bytes(), b"=", value].concat();
        list.retain(|entry| VARIABLES.iter().all(|name| value(entry, name).is_none()));
        list.extend(self.variables.iter().map(|(name, value)| assign(name, value.as_bytes())));
        if let Some(library) = self.library_for(path) {
            let others = list.iter().filter_map(|entry| value(entry, "LD_PRELOAD"));
            let all: Vec<_> = [library.as_bytes().to_vec()].into_iter().chain(others).collect();
            list.retain(|entry| value(entry, "LD_PRELOAD").is_none());
            list.push(assign("LD_PRELOAD", &all.join(&b':')));
        }
        list
    }
}
