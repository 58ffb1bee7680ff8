//! Tells the user of damage that was mended, and of spares that cannot be kept.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::Error;

/// How often this process has had something to say of each file, by whether that was a mend.
static SAID: Mutex<BTreeMap<(bool, PathBuf), u64>> = Mutex::new(BTreeMap::new());

/// Only the first line about a file is written.
fn say(is_mend: bool, path: &Path, line: impl Display) {
    // A forked child may find the lock taken for good.
    let count = SAID.try_lock_for(std::time::Duration::from_millis(10)).map(|mut said| {
        let count = said.entry((is_mend, path.into())).or_default();
        std::mem::replace(count, *count + 1)
    });
    if count.unwrap_or(0) == 0 {
        // A closed or full stderr must not end the program.
        let _ = rustix::io::write(std::io::stderr(), format!("nvthreads: {line}\n").as_bytes());
    }
}

/// A part of the file at `path` was damaged, and has been rebuilt.
pub fn mended(path: &Path) {
    let advice = "a damaged part was rebuilt from its spare. The disk may be failing";
    say(true, path, format_args!("warning: {}: {advice}", path.display()));
}

/// The end of the file at `path` cannot be read, and is taken to be empty.
pub fn guessed(path: &Path) {
    let doubt = "its end cannot be read. If the power failed, its last records may be missing";
    say(false, path, format_args!("warning: {}: {doubt}", path.display()));
}

/// The spare of a file in `directory` cannot be written.
pub fn unprotected(directory: &Path, cause: &Error) {
    say(
        false,
        directory,
        format_args!("warning: for now, there is no spare to mend a bad sector from: {cause}"),
    );
}

/// Runs a `check` of the store at `path`, for which damage is a failure even if it can be mended.
/// `remedy` is the command that would do that.
pub fn strictly<T, E: From<Error>>(
    path: &Path,
    remedy: &str,
    check: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    let places = [std::path::absolute(path), path.canonicalize()];
    let before = SAID.lock().clone();
    let value = check()?;
    let said = SAID.lock();
    let mut mends = said.iter().filter(|(key, count)| key.0 && before.get(key) != Some(count));
    match mends.find(|((_, file), _)| places.iter().flatten().any(|at| file.starts_with(at))) {
        Some(((_, file), _)) => {
            Err(Error::damaged(file, format!("nothing is lost yet, and `{remedy}` mends it"))
                .into())
        }
        None => Ok(value),
    }
}
