//! Imports run one way: between crates, and between a folder and whatever stands beside it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each crate, with the crates of the workspace that it may use.
const CRATES: [(&str, &[&str]); 7] = [
    ("domains", &[]),
    ("storage", &["domains"]),
    ("resume", &["storage"]),
    ("pmo-derive", &[]),
    ("pmo", &["domains", "storage", "pmo-derive"]),
    ("nvthreads", &["domains", "storage", "resume", "pmo", "pmo-derive"]),
    ("ffi", &["pmo", "nvthreads"]),
];

type Module = Vec<String>;
/// The source of each module that has a file.
type Sources = BTreeMap<Module, String>;
/// What `paths` finds in each.
type Paths = BTreeMap<Module, Vec<(Module, bool)>>;

fn read(directory: &Path, module: &[String], sources: &mut Sources) {
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let inner = [module, &[name.into()]].concat();
        if name.ends_with("tests") || name == "fuzz" {
            continue;
        } else if path.is_dir() {
            read(&path, &inner, sources);
        } else if path.extension().is_some_and(|end| end == "rs") {
            let own = if ["mod", "lib", "main"].contains(&name) { module.into() } else { inner };
            sources.insert(own, fs::read_to_string(&path).unwrap());
        }
    }
}

/// Each path with `::` in `source`, braces multiplied out, and whether it is in a `use`.
fn paths(source: &str) -> Vec<(Module, bool)> {
    let code = source.split("\nmod tests {").next().unwrap().lines();
    let code: String = code.flat_map(|line| [line.split("//").next().unwrap(), " "]).collect();
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let (mut found, mut path, mut open) = (Vec::new(), Module::new(), Vec::<Module>::new());
    let mut in_use = false;
    for piece in
        code.replace("(in crate::", "(").replace("::", "§").split_inclusive(|c| !is_word(c))
    {
        let (word, mark) = piece.split_at(piece.trim_end_matches(|c| !is_word(c)).len());
        path.extend((!word.is_empty()).then(|| word.into()));
        match mark {
            "§" => continue,
            "{" if in_use => open.push(path.clone()),
            _ if path.len() > 1 && !word.is_empty() => found.push((path.clone(), in_use)),
            _ => {}
        }
        open.truncate(open.len().saturating_sub(usize::from(mark == "}")));
        in_use = (in_use || word == "use") && !matches!(mark, ";" | "<");
        path = open.last().cloned().unwrap_or_default();
    }
    found
}

/// The module that defines what `path` names in `from`, through any re-exports.
fn resolve(sources: &Paths, from: &Module, path: &[String], hops: usize) -> Option<Module> {
    let mut at = from.clone();
    for (index, word) in path.iter().enumerate() {
        let inner = [&at[..], std::slice::from_ref(word)].concat();
        match word.as_str() {
            "crate" => at.clear(),
            "super" => drop(at.pop()),
            "self" => {}
            _ if sources.contains_key(&inner) => at = inner,
            _ => {
                let mut imports = sources.get(&at)?.iter();
                return match imports.find(|(path, in_use)| *in_use && path.last() == Some(word)) {
                    Some((origin, _)) if hops > 0 => {
                        resolve(sources, &at, &[origin, &path[index + 1..]].concat(), hops - 1)
                    }
                    _ => (index > 0).then_some(at),
                };
            }
        }
    }
    Some(at)
}

/// The imports that lie on a circle through a folder.
fn circles(sources: &Sources) -> BTreeSet<String> {
    let all: Paths =
        sources.iter().map(|(module, source)| (module.clone(), paths(source))).collect();
    let mut edges = BTreeMap::new();
    for (from, source) in sources {
        // To pass an item on is not to use it.
        let is_export = |it: &&str| {
            it.lines().any(|line| line.trim().starts_with("pub") && line.contains(" use "))
        };
        let own: String = source.split_inclusive(";\n").filter(|it| !is_export(it)).collect();
        for to in paths(&own).iter().filter_map(|(path, _)| resolve(&all, from, path, 8)) {
            let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            let part = |module: &Module| match module.get(..=shared) {
                Some(part) => part.to_vec(),
                None => [module, &["mod".into()][..]].concat(),
            };
            if *from != to {
                edges.insert(
                    (part(from), part(&to)),
                    format!("{} uses {}", from.join("/"), to.join("/")),
                );
            }
        }
    }
    let reach = |start: &Module| {
        let mut seen = vec![start.clone()];
        while let Some((_, to)) = edges.keys().find(|(a, b)| seen.contains(a) && !seen.contains(b))
        {
            seen.push(to.clone());
        }
        seen
    };
    let folders: BTreeSet<_> =
        sources.keys().filter_map(|it| Some(it.split_last()?.1.to_vec())).collect();
    let mut found = BTreeSet::new();
    for folder in &folders {
        let reached = reach(folder);
        let back = edges.iter().filter(|((from, to), _)| to == folder && reached.contains(from));
        found.extend(back.map(|(_, import)| import.clone()));
    }
    found
}

#[test]
fn no_circle_of_imports_spans_two_folders() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let crates = fs::read_dir(top.join("crates")).unwrap().map(|entry| entry.unwrap().path());
    let mut report = String::new();
    for directory in crates.chain([top.into()]) {
        let mut sources = Sources::new();
        read(&directory.join("src"), &[], &mut sources);
        for import in circles(&sources) {
            report +=
                &format!("{}: {import}, whose folder leads back there\n", directory.display());
        }
    }
    assert!(report.is_empty(), "{report}");
}

#[test]
fn a_circle_is_found_through_a_re_export() {
    let with = |leaf: &str| {
        let files = [
            ("", "pub use top::Top;\n"),
            ("top", "use crate::{low::leaf::Leaf};"),
            ("low", ""),
            ("low/leaf", leaf),
        ];
        let module = |name: &str| name.split_terminator('/').map(String::from).collect();
        circles(&files.map(|(name, source)| (module(name), source.into())).into())
    };
    assert_eq!(with("fn f(_: crate::Top) {}"), ["top uses low/leaf".into()].into());
    assert_eq!(with("// crate::Top"), [].into());
}

#[test]
fn crates_use_only_those_below_them() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).join("crates");
    assert_eq!(fs::read_dir(&crates).unwrap().count(), CRATES.len(), "a crate is not listed");
    for (name, allowed) in CRATES {
        let manifest = fs::read_to_string(crates.join(name).join("Cargo.toml")).unwrap();
        for key in manifest.lines().filter_map(|line| line.split([' ', '.']).next()) {
            let is_ours = CRATES.iter().any(|(other, _)| *other == key);
            let is_feature = manifest.contains(&format!("\n{key} = ["));
            assert!(!is_ours || is_feature || allowed.contains(&key), "{name} uses {key}");
        }
    }
}
