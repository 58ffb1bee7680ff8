//! `recover`, `--fresh`, and jobs that could not commit.

use crate::harness::wait_until;
use crate::project::{Project, project};
use crate::strangers::kill;

const SPOILS: &str =
    "read('data'); commit(); write('data', ''); os.remove('other'); write('new', ''); die()";

fn spoiled(directory: &str) -> Option<Project> {
    let project = Project::new(SPOILS)?;
    project.ok(&format!("mkdir -p {directory}; cp -n job.py {directory}; cd {directory}; seq 3 > data; seq 2 > other"));
    project.crash(&format!("cd {directory}; job"));
    Some(project)
}

#[test]
fn recover_works_after_the_program_was_mended() {
    let Some(project) = spoiled("p") else { return };
    project.ok("echo '# mended' >> p/job.py");
    project.sh("cd p; job").exits(125).says("/job.py has changed");
    assert_eq!(project.ok("$NV recover p/s > /dev/null; cat p/data p/other"), "1\n2\n3\n1\n2\n");
}

#[test]
fn fresh_keeps_the_old_contents() {
    let project = project!(SPOILS);
    project.ok("seq 3 > data; seq 2 > other");
    project.crash("job");
    let fresh = project
        .sh("run --store s --fresh -- true")
        .success()
        .says("removed or overwritten is kept in");
    assert_eq!(
        (&*project.aside(&fresh, "data"), &*project.aside(&fresh, "other")),
        ("1\n2\n3\n", "1\n2\n")
    );
    assert!(project.text("data").is_empty() && !project.has("other"));
}

#[test]
fn fresh_keeps_the_removed_files_of_a_damaged_store() {
    let project = project!(SPOILS);
    project.ok("seq 3 > data; seq 2 > other");
    project.crash("job");
    let fresh = project.sh("rm s/state; run --store s --fresh -- true").success();
    assert_eq!(project.aside(&fresh, "removed/1"), "1\n2\n");
}

#[test]
fn recover_in_a_copy_leaves_the_original_alone() {
    for copy in ["cp -a p copy", "cp -r p copy", "mkdir copy; tar cC p . | tar xC copy"] {
        let Some(project) = spoiled("p") else { return };
        project.ok(copy);
        let original = || crate::project::tree(&project.0.path("p"), &[]);
        let before = original();
        project.ok("cd p; $NV recover ../copy/s; cd ../copy; $NV recover s");
        assert_eq!(project.ok("cat copy/data copy/other"), "1\n2\n3\n1\n2\n", "{copy}");
        assert!(original() == before && !project.has("copy/new"), "{copy}");
    }
}

#[test]
fn recover_in_a_copy_refuses_files_outside_it() {
    let project = project!("commit(); write('../shared', 'job'); die()");
    project.crash("mkdir p; mv job.py p; cd p; job");
    project.refused("$NV recover $(cp -a p s; echo s/s)").says("/shared is outside this copy");
}

#[test]
fn recover_follows_a_renamed_project_or_store() {
    for (rename, store, files) in
        [("mv p q", "q/s", "q"), ("mkdir q; mv p/s q/s", "q/s", "p"), ("mv p/s p/t", "p/t", "p")]
    {
        let Some(project) = spoiled("p") else { return };
        let script =
            format!("{rename}; $NV recover {store} > /dev/null; cat {files}/data {files}/other");
        assert_eq!(project.ok(&script), "1\n2\n3\n1\n2\n", "{rename}");
    }
}

#[test]
fn a_removed_file_whose_directory_is_gone_is_not_dropped() {
    let project = project!("commit(); os.remove('d/only'); die()");
    project.ok("mkdir d; echo only > d/only");
    project.crash("job");
    project.ok("rmdir d");
    project.refused("$NV recover s").says("/d/only cannot be brought back");
    assert_eq!(project.ok("$NV recover s --accept d > /dev/null; cat d/only"), "only\n");
}

/// The job holds a netlink socket, which no commit can save, and goes on from a checkpoint of its own.
fn after_a_long_wait(first: &str) -> Option<Project> {
    let project = Project::new(&format!(
        "
        {first}
        ctypes.CDLL(None).socket(16, 2, 0)
        ctypes.CDLL(None).prctl(0x4e565443)
        say('from', read('checkpoint'))
        write('checkpoint', 'epoch 9')
        hang()"
    ))?;
    project.ok("echo -n epoch 0 > checkpoint");
    let running = project.start("--store s --sync 1h -- $JOB");
    wait_until("it says that commits wait", || running.errors().contains("commits wait"));
    assert!(project.0.inspect("s")["commits_wait"].as_str().unwrap().contains("socket"));
    std::thread::sleep(std::time::Duration::from_secs(4));
    kill(&project, running);
    Some(project)
}

#[test]
fn a_job_that_never_could_commit_keeps_its_files() {
    let Some(project) = after_a_long_wait("") else { return };
    let rerun =
        project.sh("job").success().says("starting anew, with the files as the last run left them");
    assert_eq!(rerun.text(), "from epoch 9\n");
}

#[test]
fn a_job_with_an_old_commit_is_offered_both_ways() {
    let Some(project) = after_a_long_wait("commit()") else { return };
    project.refused("job").says("`nvthreads recover s`").says("With --fresh they stay as they are");
    assert_eq!(project.ok("$NV recover s > /dev/null; job"), "from epoch 0\n");
}
