//! What tells a job from others with the same command line, and which store it gets by default.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::files::found::Found;
use crate::name::Name;
use crate::streams::batch;
use crate::sys::proc;

/// The variables that number the tasks of an array or the ranks of a parallel job, each with the
/// value that it also has when there is only one.
const TASK_VARIABLES: [(&str, &str); 16] = [
    ("SLURM_ARRAY_TASK_ID", ""),
    ("SLURM_PROCID", "0"),
    ("PBS_ARRAY_INDEX", ""),
    ("PBS_ARRAYID", ""),
    ("PBS_VNODENUM", "0"),
    ("SGE_TASK_ID", "undefined"),
    ("LSB_JOBINDEX", "0"),
    ("OMPI_COMM_WORLD_RANK", "0"),
    ("PMIX_RANK", "0"),
    ("PMI_RANK", "0"),
    ("PMI_ID", "0"),
    ("MV2_COMM_WORLD_RANK", "0"),
    ("PALS_RANKID", "0"),
    ("JOB_COMPLETION_INDEX", ""),
    ("AWS_BATCH_JOB_ARRAY_INDEX", ""),
    ("AWS_BATCH_JOB_NODE_INDEX", ""),
];
const KEY: &str = "--key";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Identity {
    /// The key and the task variables that are set, each with its value.
    pub labels: Vec<(String, Name)>,
    /// The files that stdin and stdout are redirected to. One below the working directory is relative.
    pub files: [Option<Name>; 2],
}

impl Identity {
    /// That of a job which this process starts.
    pub fn new(key: Option<&OsStr>) -> Self {
        let directory = std::env::current_dir().unwrap_or_default();
        let file = |fd| {
            let found = Found::descriptor(proc::own(), fd).ok()?;
            // A batch system's log has another name each time that the same job is submitted.
            let is_chosen = found.holds_data()
                && !found.is_unlinked
                && (fd == 0 || !batch::is_numbered(&found.name));
            is_chosen.then(|| relative(&found.name, &directory))
        };
        let mut labels = task_labels(|name| Some(PathBuf::from(std::env::var_os(name)?).into()));
        labels.extend(key.map(|key| (KEY.into(), Path::new(key).into())));
        Self { labels, files: [0, 1].map(file) }
    }

    /// Names the first label in which the `new` one differs: "with A=1, not A=2".
    pub fn other_label(&self, new: &Self) -> Option<String> {
        let value = |identity: &Self, name: &str| {
            identity
                .labels
                .iter()
                .find(|label| label.0 == name)
                .map(|label| label.1.as_os_str().to_owned())
        };
        let mut names = self.labels.iter().chain(&new.labels).map(|label| &label.0);
        let name = names.find(|name| value(self, name) != value(new, name))?;
        let [old, new] = [self, new].map(|identity| match value(identity, name) {
            Some(value) => format!("{name}={}", value.display()),
            None => format!("no {name}"),
        });
        Some(format!("with {old}, not {new}"))
    }

    /// Like [`Identity::other_label`], and also for the files.
    pub fn difference(&self, new: &Self) -> Option<String> {
        let other_file = || {
            let fd = (0..2).find(|&fd| self.files[fd] != new.files[fd])?;
            let shown = |identity: &Self| {
                identity.files[fd]
                    .as_ref()
                    .map_or("a pipe or terminal".into(), |name| name.display().to_string())
            };
            Some(format!(
                "with {} {}, not {}",
                ["stdin from", "stdout to"][fd],
                shown(self),
                shown(new)
            ))
        };
        self.other_label(new).or_else(other_file)
    }

    /// What the labels add to the name of a default store, and what the files add after that.
    pub fn suffixes(&self) -> [String; 2] {
        let digest = |mark: char, parts: Vec<&[u8]>| match parts.iter().all(|part| part.is_empty())
        {
            true => String::new(),
            false => format!("-{mark}{:012x}", storage::checksum::of(&parts.join(&0)) >> 16),
        };
        let labels = self
            .labels
            .iter()
            .flat_map(|(name, value)| [name.as_bytes(), value.as_os_str().as_bytes()]);
        let files = self
            .files
            .iter()
            .map(|file| file.as_ref().map_or(&[][..], |name| name.as_os_str().as_bytes()));
        [digest('k', labels.collect()), digest('r', files.collect())]
    }
}

/// The labels for the task variables, whose values `variable` finds.
pub fn task_labels(variable: impl Fn(&str) -> Option<Name>) -> Vec<(String, Name)> {
    let label = |&(name, alone): &(&str, &str)| {
        let value = variable(name)
            .filter(|value| ![alone, ""].map(OsStr::new).contains(&value.as_os_str()))?;
        Some((name.into(), value))
    };
    TASK_VARIABLES.iter().filter_map(label).collect()
}

pub fn relative(name: &Name, directory: &Path) -> Name {
    name.strip_prefix(directory).map_or_else(|_| name.clone(), Name::from)
}
