//! Directories that a job knew by one name, and that now have another.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::name::{self, Name};

/// Each old place with its new one. Of two old places that hold a path, the deeper counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Moves(pub Vec<(Name, Name)>);

impl Moves {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What the file that was called `name` is called now.
    pub fn apply(&self, name: &Name) -> Name {
        let holders = self.0.iter().filter(|pair| name.starts_with(&pair.0));
        let deepest = holders.max_by_key(|pair| pair.0.as_os_str().len());
        deepest.and_then(|(from, to)| name.moved(from, to)).unwrap_or_else(|| name.clone())
    }

    pub fn reversed(&self) -> Self {
        Self(self.0.iter().map(|(from, to)| (to.clone(), from.clone())).collect())
    }

    /// These moves, followed by the `next`.
    pub fn then(&self, next: &Self) -> Self {
        let back = self.reversed();
        let onward = self.0.iter().map(|(from, to)| (from.clone(), next.apply(to)));
        let further = next.0.iter().map(|(from, to)| (back.apply(from), to.clone()));
        let mut all: Vec<_> = onward.chain(further).filter(|(from, to)| from != to).collect();
        all.sort();
        all.dedup();
        Self(all)
    }

    /// Runs `decode`, and moves every [`Name`] that it decodes.
    pub fn reading<T>(&self, decode: impl FnOnce() -> T) -> T {
        let moves = self.clone();
        name::with_renaming(Box::new(move |name| moves.apply(name)), decode)
    }

    /// A copy of `record` with every [`Name`] in it moved.
    pub fn convert<T: Serialize + DeserializeOwned>(&self, record: &T) -> T {
        let bytes = postcard::to_stdvec(record).expect("every stored type can be encoded");
        self.reading(|| postcard::from_bytes(&bytes)).expect("it was just encoded")
    }

    /// Whether the word `new` is `old`, perhaps with the new places in it for the old ones.
    pub fn is_same_word(&self, old: &Path, new: &Path) -> bool {
        let (old_text, new_text) = (old.to_str(), new.to_str());
        let replaced =
            |(from, to): &(Name, Name)| Some(old_text?.replace(from.to_str()?, to.to_str()?));
        old.as_os_str() == new.as_os_str()
            || self.0.iter().filter_map(replaced).any(|word| Some(&*word) == new_text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(from: &str, to: &str) -> Moves {
        Moves(vec![(Path::new(from).into(), Path::new(to).into())])
    }

    #[test]
    fn moves_add_up_to_one_from_the_first_place() {
        assert_eq!(one("/a", "/b").then(&one("/b", "/c")), one("/a", "/c"));
        assert!(one("/a", "/b").then(&one("/b", "/a")).is_empty());
        let wider = one("/p/a", "/p/b").then(&one("/p", "/q"));
        let name = |text: &str| Name::from(Path::new(text));
        assert_eq!(
            wider.convert(&["/p/a/x", "/p/y", "/pp"].map(name)),
            ["/q/b/x", "/q/y", "/pp"].map(name)
        );
    }
}
