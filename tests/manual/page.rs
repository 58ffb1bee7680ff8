//! The pages of the manual, split into prose and fenced blocks.

use std::fs;
use std::path::{Path, PathBuf};

use crate::TOP;

pub struct Page {
    pub path: PathBuf,
    /// All that is not in a block.
    pub prose: String,
    pub blocks: Vec<Block>,
}

pub struct Block {
    /// The page and line, for messages.
    pub place: String,
    /// The first word after the fence.
    pub language: String,
    /// The second, which no reader sees.
    pub frame: Option<String>,
    pub text: String,
}

/// The README, and then the pages under docs/.
pub fn all() -> Vec<Page> {
    let docs = fs::read_dir(Path::new(TOP).join("docs")).unwrap().map(|it| it.unwrap().path());
    let docs = docs.filter(|path| path.extension().is_some_and(|end| end == "md"));
    [Path::new(TOP).join("README.md")].into_iter().chain(docs).map(read).collect()
}

pub fn read(path: PathBuf) -> Page {
    let whole = fs::read_to_string(&path).unwrap();
    let (mut prose, mut blocks, mut open) = (String::new(), Vec::new(), None::<Block>);
    for (number, line) in (1..).zip(whole.split_inclusive('\n')) {
        match (line.trim_start().strip_prefix("```"), &mut open) {
            (Some(_), Some(_)) => blocks.extend(open.take()),
            (Some(words), None) => {
                let mut words = words.split_whitespace().map(str::to_owned);
                let place = format!("{}:{number}", path.strip_prefix(TOP).unwrap().display());
                let (language, frame) = (words.next().unwrap_or_default(), words.next());
                open = Some(Block { place, language, frame, text: String::new() });
            }
            (None, Some(block)) => block.text += line,
            (None, None) => prose += line,
        }
    }
    assert!(open.is_none(), "{} ends within a block", path.display());
    Page { path, prose, blocks }
}
