//! Real text in bulk: this machine's headers, documentation and scripts.

use std::fs;
use std::path::{Path, PathBuf};

/// A file of `megabytes` million bytes of text, made once.
pub fn text(megabytes: usize) -> PathBuf {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (path, size) = (dir.join(format!("text-{megabytes}")), megabytes * 1_000_000);
    if !path.exists() {
        let mut text = Vec::new();
        for top in ["/usr/include", "/usr/share", "/usr/lib"] {
            gather(Path::new(top), size, &mut text);
        }
        assert!(text.len() >= size, "this machine has only {} bytes of text", text.len());
        let staged = tempfile::NamedTempFile::new_in(dir).unwrap();
        fs::write(&staged, &text[..size]).unwrap();
        let _ = fs::hard_link(&staged, &path);
    }
    path
}

fn gather(dir: &Path, size: usize, text: &mut Vec<u8>) {
    let mut entries: Vec<_> = fs::read_dir(dir).into_iter().flatten().flatten().collect();
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        match entry.file_type() {
            _ if text.len() >= size => return,
            Ok(kind) if kind.is_dir() => gather(&entry.path(), size, text),
            Ok(kind) if kind.is_file() => {
                text.extend(fs::read_to_string(entry.path()).unwrap_or_default().bytes());
            }
            _ => {}
        }
    }
}

/// The numbers from 1 to `count`, one a line.
pub fn lines(count: u32) -> String {
    (1..=count).map(|number| format!("{number}\n")).collect()
}
