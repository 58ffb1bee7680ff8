//! The recipes of `docs/slurm.md` under a real Slurm. The scenarios are in `slurm/scenarios.sh`.

use std::time::Duration;

use crate::harness::{self, Scratch, Watched};
use crate::site::Site;

/// Runs `scenario` in namespaces that have only loopback, and whose end takes every daemon along.
fn run(scenario: &str) {
    if !["slurmd", "slurmctld", "sbatch", "munged", "ip"].into_iter().all(harness::have) {
        return;
    }
    let site = Site(Scratch::new());
    if !site.run("unshare --net --pid --fork --mount-proc true").status.success() {
        return harness::skip("a cluster of its own needs root");
    }
    let script = format!(
        "exec unshare --net --pid --fork --mount-proc --kill-child bash $TOP/tests/outlive/slurm/scenarios.sh {scenario}"
    );
    let mut command = site.shell(&script.replace("$TOP", "\"$TOP\""));
    command
        .env("TOP", env!("CARGO_MANIFEST_DIR"))
        .start()
        .within(Duration::from_secs(420))
        .finish()
        .success();
}

#[test]
#[ignore = "starts Slurm"]
fn a_job_three_times_its_time_limit_finishes_unattended() {
    run("long");
}

#[test]
#[ignore = "starts Slurm"]
fn a_pipeline_survives_preemption_and_a_failed_node() {
    run("pipeline");
}

#[test]
#[ignore = "starts Slurm"]
fn an_mpi_job_goes_on_on_the_other_node() {
    if harness::have("mpicc.mpich") {
        run("mpi");
    }
}

#[test]
#[ignore = "starts Slurm"]
fn each_task_of_a_killed_array_or_srun_resumes_its_own_work() {
    run("tasks");
}

#[test]
#[ignore = "starts Slurm"]
fn a_job_in_a_nodes_scratch_space_goes_on_from_its_mirror() {
    run("scratch");
}
