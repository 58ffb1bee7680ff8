//! Follows a path as the kernel would if each new place were mounted on its old one.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::files::found::is_kernel_file;
use crate::moves::Moves;

const MOST_LINKS: usize = 40;

#[derive(Default)]
pub struct Routes {
    pub moves: Moves,
    /// Empty directories below this stand in for those above an old place that are gone. Programs
    /// such as `realpath` and `mkdir -p` visit each directory on the way.
    pub stand_ins: PathBuf,
}

impl Routes {
    /// Where `path` leads from the real directory `base`, if the kernel alone would go elsewhere.
    /// A symbolic link at its end counts if it is to `follow` that.
    pub fn lead(&self, base: &Path, path: &Path, follow: bool) -> Option<PathBuf> {
        let (mut done, mut is_other) = match base.strip_prefix(&self.stand_ins) {
            Ok(rest) => (Path::new("/").join(rest), true),
            Err(_) => (base.to_owned(), false),
        };
        let (mut rest, mut links) = (parts(path).collect::<VecDeque<_>>(), 0);
        // Within a new place, names are real ones, even if it holds the old place.
        let mut is_within = self.moves.0.iter().any(|pair| base.starts_with(&pair.1));
        while let Some(part) = rest.pop_front() {
            if part == ".." {
                // A way out of the job's directory and back into it goes by the old name.
                let returns = |from: &Path| normal(&from.join(".."), &rest).starts_with(from);
                let left = self.moves.0.iter().find(|pair| *pair.1 == done && returns(&pair.0));
                if let Some((from, _)) = left {
                    (done, is_other, is_within) = (from.to_path_buf(), true, false);
                }
                done.pop();
                continue;
            }
            is_within &= part != "/";
            done.push(part);
            if is_kernel_file(&done) {
                done.extend(rest);
                break;
            }
            let is_real = |from: &Path, to: &Path| {
                from.starts_with(to) && is_within
                    || to.starts_with(from) && normal(from, &rest).starts_with(to)
            };
            let entered =
                self.moves.0.iter().find(|(from, to)| **from == done && !is_real(from, to));
            // What is above an old place may have become a link since.
            let is_on_the_way =
                |from: &Path| from.starts_with(&done) && normal(&done, &rest).starts_with(from);
            if let Some((_, to)) = entered {
                (done, is_other, is_within) = (to.to_path_buf(), true, true);
            } else if (follow || !rest.is_empty())
                && !self.moves.0.iter().any(|pair| is_on_the_way(&pair.0))
                && let Ok(target) = fs::read_link(&done)
            {
                links += 1;
                if links > MOST_LINKS {
                    return None;
                }
                done.pop();
                parts(&target).rev().for_each(|part| rest.push_front(part));
            }
        }
        if self.moves.0.iter().any(|pair| pair.0.starts_with(&done)) && !done.exists() {
            let stand_in = self.stand_ins.join(done.strip_prefix("/").ok()?);
            // If it cannot be made, the call fails there.
            let _ = fs::create_dir_all(&stand_in);
            return Some(stand_in);
        }
        is_other.then_some(done)
    }

    /// What the job calls the file with the `real` path.
    pub fn known(&self, real: &Path) -> PathBuf {
        match real.strip_prefix(&self.stand_ins) {
            Ok(rest) => Path::new("/").join(rest),
            Err(_) => self.moves.reversed().apply(&real.into()).to_path_buf(),
        }
    }
}

fn parts(path: &Path) -> impl DoubleEndedIterator<Item = OsString> {
    path.components().filter(|part| *part != Component::CurDir).map(|part| part.as_os_str().into())
}

/// `rest` after `start`, with each `..` taking away the name before it.
fn normal(start: &Path, rest: &VecDeque<OsString>) -> PathBuf {
    let mut path = PathBuf::new();
    for part in start.iter().chain(rest.iter().map(|part| &**part)) {
        if part == ".." {
            path.pop();
        } else {
            path.push(part);
        }
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_into_the_old_place_leads_to_the_new_one() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        fs::create_dir_all(top.join("new/b")).unwrap();
        std::os::unix::fs::symlink(top.join("old/a/x"), top.join("new/b/link")).unwrap();
        let lead = |from: &str, to: &str, base: &str, path: &str, follow| {
            let moves = Moves(vec![(top.join(from).into(), top.join(to).into())]);
            let path = path.replace('@', top.to_str().unwrap());
            let led = Routes { moves, stand_ins: top.join("in") }.lead(
                &top.join(base),
                path.as_ref(),
                follow,
            );
            led.map(|led| led.strip_prefix(&top).unwrap().to_str().unwrap().to_owned())
        };
        for (path, follow, expected) in [
            ("@/old/a/x", true, Some("new/b/x")),
            ("@/old/./a/../a/x", true, Some("new/b/x")),
            ("../a/x", true, Some("new/b/x")),
            ("link", true, Some("new/b/x")),
            ("link", false, None),
            ("../sibling", true, None),
            ("@/old/ab", true, None),
        ] {
            assert_eq!(
                lead("old/a", "new/b", "new/b", path, follow).as_deref(),
                expected,
                "{path}"
            );
        }
        assert!(lead("old/a", "new/b", "new/b", "@/old", true).unwrap().starts_with("in/"));
        assert_eq!(lead("new", "new/b", "new/b", "@/new/x", true).unwrap(), "new/b/x");
        assert_eq!(lead("new", "new/b", "new/b", "@/new/b/x", true), None);
        assert_eq!(lead("new/b", "new", "new", "b/x", true), None);
        assert_eq!(lead("new/b", "new", "new", "@/new/b/b/x", true).unwrap(), "new/b/x");
    }
}
