//! The files that `--keep` or `--accept` names.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use glob::Pattern;

/// Files, directories with all that is in them, and patterns such as `*.log`.
#[derive(Clone, Default)]
pub struct Patterns {
    /// Each is an existing directory, and what must follow it.
    patterns: Vec<(PathBuf, Pattern)>,
    /// Whatever signs a name has in it, it also stands for itself.
    names: BTreeSet<Vec<u8>>,
}

impl Patterns {
    /// Relative `words` count from the working directory.
    pub fn new(words: &[PathBuf]) -> Self {
        let mut all = Self::default();
        for word in words {
            let mut word = std::path::absolute(word).unwrap_or_else(|_| word.clone());
            if let (Ok(rest), Some(home)) = (word.strip_prefix(tilde()), std::env::home_dir()) {
                word = home.join(rest);
            }
            word.canonicalize().iter().for_each(|name| all.add(name));
            let Some((directory, rest)) = split(&word) else { continue };
            all.add(&directory.join(&rest));
            let pattern = rest.to_str().and_then(|rest| Pattern::new(rest).ok());
            all.patterns.extend(pattern.map(|pattern| (directory, pattern)));
        }
        all
    }

    pub fn add(&mut self, name: &Path) {
        self.names
            .insert(PathBuf::from_iter(name.components()).into_os_string().into_encoded_bytes());
    }

    /// `path` is absolute, and no directory in it is a symbolic link.
    pub fn has(&self, path: &Path) -> bool {
        let matches = |(directory, pattern): &(PathBuf, Pattern)| {
            let rest = path.strip_prefix(directory).into_iter().flat_map(Path::ancestors);
            rest.take_while(|part| *part != Path::new("")).any(|part| pattern.matches_path(part))
        };
        path.ancestors().any(|above| self.names.contains(above.as_os_str().as_encoded_bytes()))
            || self.patterns.iter().any(matches)
    }
}

/// Where a quoted `~`, which the shell has not expanded, seems to be.
fn tilde() -> PathBuf {
    std::path::absolute("~").unwrap_or_else(|_| "~".into())
}

/// The nearest directory above `word` that exists, without symbolic links, and the rest of `word`.
fn split(word: &Path) -> Option<(PathBuf, PathBuf)> {
    word.ancestors().skip(1).find_map(|directory| {
        let rest = word.strip_prefix(directory).ok()?;
        let is_plain = rest.components().all(|part| matches!(part, Component::Normal(_)));
        Some((directory.canonicalize().ok().filter(|_| is_plain)?, rest.components().collect()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_directories_and_patterns_as_people_type_them() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap().join("run [1]");
        std::fs::create_dir_all(top.join("real")).unwrap();
        std::os::unix::fs::symlink("real", top.join("link")).unwrap();
        for (word, path, is_named) in [
            ("log", "log", true),
            ("log", "log.1", false),
            ("./ck/", "ck/a/b", true),
            ("real/../log", "log", true),
            ("link", "real/a", true),
            ("link/new", "real/new", true),
            ("*.log", "a.log", true),
            ("*.log", "deep/a.log", true),
            ("*.log", "a.txt", false),
            ("ck-?", "ck-1/weights", true),
            ("a[1].csv", "a[1].csv", true),
            ("a[", "a[", true),
        ] {
            let patterns = Patterns::new(&[top.join(word)]);
            assert_eq!(patterns.has(&top.join(path)), is_named, "{word} and {path}");
            assert!(!patterns.has(&top.with_file_name(path)), "{word} reaches outside");
        }
    }
}
