//! A path as a store holds it: bytes, in any encoding.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::ffi::OsString;
use std::ops::Deref;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// A path that can be stored even if it is not UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "Vec<u8>")]
pub struct Name(PathBuf);

type Renaming = Box<dyn Fn(&Name) -> Name>;

thread_local! {
    static RENAMING: RefCell<Option<Renaming>> = const { RefCell::new(None) };
}

/// Runs `decode`, and renames every name that it makes from bytes. So no name in a record can be
/// overlooked when a job moves.
pub fn with_renaming<T>(renaming: Renaming, decode: impl FnOnce() -> T) -> T {
    let outer = RENAMING.replace(Some(renaming));
    let decoded = decode();
    RENAMING.set(outer);
    decoded
}

impl Name {
    /// What this path is called once `from`, itself or a directory above it, is renamed to `to`.
    pub fn moved(&self, from: &Path, to: &Path) -> Option<Self> {
        let rest = self.strip_prefix(from).ok()?;
        Some(Self(to.components().chain(rest.components()).collect()))
    }
}

/// As paths are ordered, by their components, if there is no `.` and no needless `/` among them.
/// Sets of many names spend much of their time here.
impl Ord for Name {
    fn cmp(&self, other: &Self) -> Ordering {
        let [own, other] = [self, other].map(|name| name.as_os_str().as_bytes());
        let rank = |byte: &u8| if *byte == b'/' { 0 } else { *byte };
        let words = own.as_chunks::<8>().0.iter().zip(other.as_chunks::<8>().0);
        let skipped = 8 * words.take_while(|pair| pair.0 == pair.1).count();
        let bytes = own[skipped..].iter().zip(&other[skipped..]);
        let same = skipped + bytes.take_while(|pair| pair.0 == pair.1).count();
        own.get(same).map(rank).cmp(&other.get(same).map(rank))
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Serialize for Name {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.as_os_str().as_bytes())
    }
}

impl Deref for Name {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl AsRef<Path> for Name {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

impl std::borrow::Borrow<Path> for Name {
    fn borrow(&self) -> &Path {
        &self.0
    }
}

impl From<&Path> for Name {
    fn from(path: &Path) -> Self {
        Self(path.into())
    }
}

impl From<PathBuf> for Name {
    fn from(path: PathBuf) -> Self {
        Self(path)
    }
}

impl From<Vec<u8>> for Name {
    fn from(bytes: Vec<u8>) -> Self {
        let name = Self(OsString::from_vec(bytes).into());
        RENAMING
            .with_borrow(|renaming| renaming.as_ref().map(|rename| rename(&name)))
            .unwrap_or(name)
    }
}

impl From<Name> for Vec<u8> {
    fn from(name: Name) -> Self {
        name.as_os_str().as_bytes().into()
    }
}

#[test]
fn names_are_ordered_as_paths() {
    let ends = ["/a", "/a/b", "/a b", "/a.b", "/a/b/c", "/ab", "/\u{1}", "/a/long/long/way"];
    let paths = ["", "stash", "/a/long"].map(|top| ends.map(|end| format!("{top}{end}"))).concat();
    let paths = || paths.iter().map(Path::new).chain([Path::new("/")]);
    for (one, other) in paths().flat_map(|one| paths().map(move |other| (one, other))) {
        assert_eq!(Name::from(one).cmp(&other.into()), one.cmp(other), "{one:?} {other:?}");
    }
}
