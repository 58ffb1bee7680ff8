//! Notices that a command is given again with other variables. A resumed job keeps those that it had.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Serialize};

/// The variables that differ from login to login, or from allocation to allocation.
const INCIDENTAL: &str = "\
    _ PWD OLDPWD SHLVL HOST HOSTNAME MAIL MOTD_SHOWN LINES COLUMNS LS_COLORS TMP TMPDIR TEMP \
    TERM TERM_* TERMCAP TERMINFO* COLORTERM COLORFGBG TMUX* STY WINDOW WINDOWID WINDOWPATH ZELLIJ* \
    VTE_* KONSOLE_* GNOME_* KITTY_* ITERM_* ALACRITTY_* WEZTERM_* TILIX_* WT_* WSL_* VSCODE_* GIT_ASKPASS \
    DISPLAY WAYLAND_DISPLAY XAUTHORITY XDG_* DBUS_* SESSION_MANAGER DESKTOP_* SSH_* GPG_* KRB5CCNAME SUDO_* \
    INVOCATION_ID JOURNAL_STREAM SYSTEMD_EXEC_PID MAINPID MANAGERPID NOTIFY_SOCKET WATCHDOG_* MEMORY_PRESSURE_* \
    SLURM_* SLURMD_* SRUN_* SBATCH_* SALLOC_* ENVIRONMENT PBS_* SGE_* JOB_ID JOB_NAME JOB_SCRIPT QUEUE NHOSTS \
    NQUEUES NSLOTS PE_HOSTFILE RESTARTED LSB_* LSF_* LS_* \
    OMPI_* PMIX_* PMI_* PRTE_* ORTE_* HYDRA_* HYDI_* I_MPI_HYDRA_* MV2_COMM_* PALS_* \
    CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL NVIDIA_VISIBLE_DEVICES ZE_AFFINITY_MASK \
    KUBERNETES_* *_SERVICE_HOST *_SERVICE_PORT* *_PORT_*_TCP* AWS_BATCH_* AWS_CONTAINER_* ECS_* \
    AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN \
    NVTHREADS_*";

/// The checksum of each variable's value. The values may be secret, and only the job needs them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Environment(BTreeMap<String, u64>);

impl Environment {
    pub fn new(variables: &[(OsString, OsString)]) -> Self {
        let incidental: Vec<_> =
            INCIDENTAL.split_whitespace().flat_map(glob::Pattern::new).collect();
        let digest = |(name, value): &(OsString, OsString)| {
            let name = name.to_string_lossy();
            let is_own = name == "LD_PRELOAD" && names_the_library(&value.to_string_lossy());
            let matters = !is_own && !incidental.iter().any(|pattern| pattern.matches(&name));
            matters.then(|| (name.into(), storage::checksum::of(value.as_bytes())))
        };
        Self(variables.iter().filter_map(digest).collect())
    }

    /// "A and B differ", if any were set, unset or changed.
    pub fn difference(&self, new: &Self) -> Option<String> {
        let names = self.0.keys().chain(new.0.keys());
        let changed: BTreeSet<_> =
            names.filter(|name| self.0.get(*name) != new.0.get(*name)).collect();
        let names = changed.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(", ");
        match changed.len() {
            0 => None,
            1 => Some(format!("the variable {names} differs")),
            _ => Some(format!("the variables {names} differ")),
        }
    }
}

/// The command preloads the library from a place that changes with each release. With no cache to
/// keep it in, that is a descriptor of its own, which changes with each run.
fn names_the_library(preload: &str) -> bool {
    preload.contains("libnvthreads") || preload.starts_with("/proc/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_place_of_the_library_makes_no_difference() {
        let preloading = |path: &str| Environment::new(&[("LD_PRELOAD".into(), path.into())]);
        let first = preloading("/proc/81/fd/3");
        assert_eq!(first.difference(&preloading("/proc/95/fd/3")), None);
        assert_eq!(first.difference(&preloading("/cache/0f/libnvthreads.so")), None);
        assert_eq!(
            first.difference(&preloading("a.so")).unwrap(),
            "the variable LD_PRELOAD differs"
        );
    }
}
