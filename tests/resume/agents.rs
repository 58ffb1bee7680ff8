//! A process that notes its own calls on files is rolled back like any other, and cannot tell.

use std::time::Duration;

use rustix::process::Signal;

use crate::harness::{Watched, skip, wait_until};
use crate::job::{Job, MACHINES};

/// `None` if this machine has no agents.
fn hurried(case: &str) -> Option<Job> {
    let job = Job::of_c("hurried", &["-mno-red-zone"], &[case]);
    let has_agents = job.scratch.nvthreads(["doctor"]).finish().text().contains("and agents");
    has_agents.then_some(job).or_else(|| {
        skip("this machine allows no agents");
        None
    })
}

fn with_old_files(job: &Job, directory: &str, count: u32) {
    job.beside(&format!(
        "mkdir {directory}; cd {directory}; for n in {{0..{}}}; do echo $n > $n; done",
        count - 1
    ));
}

macro_rules! resumes {
    ($($case:ident)*) => {$(
        #[test]
        fn $case() {
            for machine in MACHINES {
                let Some(job) = hurried(stringify!($case)).map(|job| job.on(machine)) else { return };
                job.crash();
                job.resume();
            }
        }
    )*};
}

resumes! {
    old_files_take_new_names
    scattered_writes
    forks
    committed_with_an_agent
    calls_fail_as_ever
}

#[test]
#[ignore = "slow"]
fn a_storm_of_signals_neither_repeats_a_call_nor_changes_a_register() {
    let Some(job) = hurried("storm") else { return };
    ["a", "b"].into_iter().for_each(|directory| with_old_files(&job, directory, 4000));
    job.crash();
    job.resume();
}

#[test]
#[ignore = "slow"]
fn two_processes_remove_the_same_files() {
    let Some(job) = hurried("rivals") else { return };
    with_old_files(&job, "files", 4000);
    job.crash();
    job.resume();
}

#[test]
fn code_that_needs_its_flags_after_a_call_keeps_them() {
    hurried("keeps_its_flags").map(|job| job.command().finish().success());
}

/// Kills a resumed job when its last calls are only notes, and returns what is in `files` after a rollback.
fn rolled_back_from_notes(case: &str, old_files: u32) -> Option<usize> {
    // A burst may end just before the tracer stops, and then the job waits for it.
    for _ in 0..10 {
        let job = hurried(case)?;
        job.beside("touch signs");
        (old_files > 0).then(|| with_old_files(&job, "files", old_files));
        let running = job.command().start();
        running.wait_for_error("at the commit point");
        running.signal(Signal::HUP);
        job.await_commits(&running, u64::from(job.commits() == 0));
        // A resumed job may have other mounts than its tracer.
        running.kill();
        job.scratch.write("go", "");
        let running = job.command().start();
        wait_until("it is ready", || job.has("ready"));
        running.signal(Signal::STOP);
        std::thread::sleep(Duration::from_millis(20));
        job.scratch.write("stopped", "");
        let is_done = (0..200).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            job.text("signs") == "done"
        });
        running.kill();
        if is_done {
            job.scratch.nvthreads(["recover", "store"]).finish().success();
            return Some(job.scratch.path("files").read_dir().unwrap().count());
        }
    }
    panic!("the job never got on without its tracer");
}

#[test]
fn files_that_only_a_note_tells_of_are_taken_away() {
    rolled_back_from_notes("made_unseen", 0).inspect(|&left| assert_eq!(left, 0));
}

#[test]
fn files_that_only_a_note_tells_of_are_brought_back() {
    rolled_back_from_notes("removed_unseen", 1000).inspect(|&left| assert_eq!(left, 1000));
}

#[test]
fn inputs_that_an_agent_has_noted_are_checked() {
    let Some(job) = hurried("reads_inputs") else { return };
    with_old_files(&job, "files", 1000);
    job.beside("ln -s files link");
    job.crash();
    job.beside("cp -p files/990 was; echo other > files/990");
    job.command().finish().exits(125).says("files/990 has changed");
    job.beside("mv was files/990; cp -a files copy; ln -sfn copy link");
    job.command().finish().exits(125).says("link");
    job.beside("ln -sfn files link");
    job.resume();
}

#[test]
fn a_seccomp_filter_of_the_job_s_own_never_sees_the_agent() {
    hurried("confines_itself").map(|job| job.command().finish().success());
}

#[test]
fn the_user_can_forbid_agents() {
    let Some(job) = hurried("is_left_alone") else { return };
    job.command().env("NVTHREADS_NO_AGENT", "1").finish().success();
    job.command().finish().exits(70);
}
