//! Lets a job resume after its temporary directories were wiped.
//!
//! The rollback passes over what is lost, and the commit's own copies take its place.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;

use crate::command::Command;
use crate::error::Result;
use crate::files::made::Kind;
use crate::files::manifest::Manifest;
use crate::files::rollback::{Rollback, Terms};
use crate::files::temporary::{self, Belongings, Kept, Temporary};
use crate::store::Store;
use crate::store::pages::Pages;

/// The entries that no rollback would bring back, and the terms for one that does without them.
pub fn find<'a>(
    store: &Store,
    manifest: &Manifest,
    terms: &Terms,
    belongings: &'a Belongings,
    temporary: &Temporary,
) -> Result<(Terms, Vec<&'a Kept>)> {
    let mut lenient = terms.clone();
    if belongings.temporary.iter().all(|kept| kept.0.name.symlink_metadata().is_ok()) {
        return Ok((lenient, Vec::new()));
    }
    let rollback = Rollback::plan(store, manifest, terms)?;
    let is_lost = |kept: &&Kept| rollback.would_lack(&kept.0.name) && !terms.keep.has(&kept.0.name);
    let lost: Vec<_> = belongings.temporary.iter().filter(is_lost).collect();
    for kept in lost.iter().filter(|kept| kept.0.kind != Kind::Directory) {
        lenient.keep.add(&kept.0.name);
    }
    rollback.orphans().filter(|name| temporary.has(name)).for_each(|name| lenient.accept.add(name));
    Ok((lenient, lost))
}

/// After the rollback of the job of `command`. Returns what to tell the user.
pub fn restore(lost: &[&Kept], command: &Command, pages: &Pages) -> Result<Option<String>> {
    if let Some(directory) = &command.temporary {
        // If it cannot be made, the job finds that out as any program would.
        let _ = DirBuilder::new().recursive(true).mode(0o700).create(directory);
    }
    temporary::restore(lost, pages)?;
    Ok(lost.first().map(|first| match lost.len() {
        1 => format!("brought back {}", first.0.name.display()),
        count => format!(
            "brought back {} and {} more temporary files",
            first.0.name.display(),
            count - 1
        ),
    }))
}
