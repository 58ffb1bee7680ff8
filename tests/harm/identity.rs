//! Which commands are the same job.

use crate::project::project;

const TELLS: &str = "
        name = os.environ.get(os.environ.get('NAME', ''), '') + sys.stdin.read().strip(); say('of', name)
        commit(); die(); say('done')";

#[test]
fn each_task_and_rank_is_a_job_of_its_own() {
    let project = project!(TELLS);
    for name in [
        "SLURM_ARRAY_TASK_ID",
        "SLURM_PROCID",
        "PBS_ARRAY_INDEX",
        "SGE_TASK_ID",
        "LSB_JOBINDEX",
        "OMPI_COMM_WORLD_RANK",
        "PMI_RANK",
        "JOB_COMPLETION_INDEX",
        "AWS_BATCH_JOB_ARRAY_INDEX",
        "NVTHREADS_KEY",
    ] {
        let task = |number: u8| format!("NAME={name} {name}={number} run -- $JOB");
        project.crash(&format!("rm -f again; {}", task(1)));
        let other =
            project.sh(&task(2)).success().says("an unfinished run of the same command line");
        assert!(!other.stderr.contains("resuming") && !other.text().contains('1'), "{other}");
        project.sh(&task(1)).success().says("resuming");
    }
}

#[test]
fn a_named_store_refuses_another_task_or_key() {
    let project = project!(TELLS);
    project.crash("SLURM_ARRAY_TASK_ID=1 job --key a");
    project
        .refused("SLURM_ARRAY_TASK_ID=2 job --key a")
        .says("with SLURM_ARRAY_TASK_ID=1, not SLURM_ARRAY_TASK_ID=2");
    project.refused("SLURM_ARRAY_TASK_ID=1 job").says("with --key=a, not no --key");
}

#[test]
fn each_redirection_is_a_job_of_its_own() {
    let project = project!(TELLS);
    project.crash("echo a > a; echo b > b; run -- $JOB < a > a.out");
    project.sh("run -- $JOB < b > b.out").success().says("with stdin from a, not b");
    project.sh("run -- $JOB < a > c.out").success().says("with stdout to a.out, not c.out");
    project.sh("run -- $JOB < ./a > $PWD/a.out").success().says("resuming");
    assert_eq!(project.ok("cat a.out b.out"), "of a\ndone\nof b\ndone\n");
}

#[test]
fn a_rerun_from_elsewhere_still_resumes_and_says_nothing_of_the_login() {
    let project = project!(TELLS);
    for (first, second) in [
        (
            "SSH_TTY=1 TERM=xterm TMUX=a run -- $JOB > out",
            "SSH_TTY=2 TERM=screen run -- $JOB | cat",
        ),
        ("run -- $JOB | cat", "run -- $JOB > new; cat new"),
        (
            "SLURM_PROCID=0 SLURM_JOB_ID=41 run -- $JOB > slurm-41.out",
            "SLURM_JOB_ID=57 run -- $JOB > slurm-57.out; cat slurm-57.out",
        ),
    ] {
        project.crash(&format!("rm -f again; {first}"));
        let resumed = project.sh(second).success().says("resuming");
        assert!(
            resumed.text() == "of \ndone\n" && resumed.stderr.lines().count() == 1,
            "{resumed}"
        );
    }
}

#[test]
fn another_variable_is_named_with_the_remedy() {
    let project = project!(TELLS);
    project.crash("SEED=1 OLD=1 run -- $JOB");
    project
        .sh("SEED=2 run -- $JOB")
        .success()
        .says("the variables OLD, SEED differ")
        .says("--key TEXT");
}
