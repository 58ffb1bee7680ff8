//! Recognises the log that a batch system gives a job script for its stdout.

use std::path::Path;

use crate::files::found::{Found, inode};
use crate::sys::proc;
use crate::sys::task::Task;

/// The numbers that Slurm, PBS, SGE and LSF give a job anew each time it is submitted.
const JOB_IDS: [&str; 5] =
    ["SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID", "PBS_JOBID", "JOB_ID", "LSB_JOBID"];

/// Whether the name of the file at `path` has the number of the present batch job in it.
pub fn is_numbered(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let numbers = |text: &str| -> Vec<String> {
        text.split(|sign: char| !sign.is_ascii_digit())
            .filter(|part| !part.is_empty())
            .map(String::from)
            .collect()
    };
    let ids =
        JOB_IDS.iter().filter_map(|name| numbers(&std::env::var(name).ok()?).into_iter().next());
    ids.into_iter().any(|id| numbers(&name).contains(&id))
}

/// Whether `file` is the stdout of the Slurm script that started this command.
pub fn is_script_output(file: &Found) -> bool {
    let script = std::env::var("SLURM_TASK_PID").ok().and_then(|id| id.parse().ok()).map(Task);
    let stdout =
        script.filter(|&script| script != proc::own()).map(|script| proc::fd_path(script, 1));
    stdout.is_some_and(|stdout| stdout.metadata().is_ok_and(|found| inode(&found) == file.inode()))
}
