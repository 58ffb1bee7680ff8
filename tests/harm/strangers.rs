//! A rollback undoes only what the job did.

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Running, have};
use crate::project::{Project, project};

const FOUR_WAYS: &str = "
        commit()
        write('truncated', 'job\\n')
        write('new', 'job\\n'); os.rename('new', 'replaced')
        write('appended', 'job\\n', 'a')
        write('created', 'job\\n')
        die()";
const FOUR_FILES: [&str; 4] = ["truncated", "replaced", "appended", "created"];

/// Kills the command, and returns when its witness has noted the job's end.
pub fn kill(project: &Project, running: Running) {
    running.kill();
    project.ok("flock s/state.alive sleep 0.02; touch again");
}

fn edited_after_a_crash() -> Option<Project> {
    let project = Project::new(FOUR_WAYS)?;
    project.ok("echo old | tee truncated replaced appended");
    project.crash("job");
    project.ok("echo mine | tee truncated replaced created >> appended");
    Some(project)
}

#[test]
fn each_changed_file_is_named_with_the_ways_on() {
    let Some(project) = edited_after_a_crash() else { return };
    for command in ["job", "$NV recover s"] {
        let refusal =
            project.refused(command).says("4 files").says("--keep PATH").says("--accept PATH");
        FOUR_FILES
            .iter()
            .fold(refusal, |refusal, name| refusal.says(&format!("/{name} has changed")));
    }
    project.refused("job --accept truncated --keep 'app*'").says("2 files");
}

#[test]
fn accepted_files_are_rolled_back_and_set_aside() {
    let Some(project) = edited_after_a_crash() else { return };
    let recovered = project.sh("$NV recover s --accept .").success().says("rolled back 4 files");
    for name in FOUR_FILES {
        assert!(project.aside(&recovered, name).ends_with("mine\n"));
        assert_eq!(
            project.has(name).then(|| project.text(name)),
            (name != "created").then(|| "old\n".into())
        );
    }
    project.sh("job").success().says("resuming");
    project.sh("job --fresh").success();
    assert_eq!(project.aside(&recovered, "created"), "mine\n");
}

#[test]
fn kept_files_stay_as_they_are() {
    let Some(project) = edited_after_a_crash() else { return };
    let before = project.tree();
    project.ok("NVTHREADS_KEEP=truncated:replaced:appended:created $NV recover s");
    assert!(project.tree() == before);
}

#[test]
fn a_job_s_own_checkpoints_and_log_can_be_kept() {
    let project = project!(
        "
        log, next = open('run.log', 'a'), open('next', 'w')
        commit()
        log.write('line\\n'); log.flush()
        next.write('epoch'); next.close(); os.rename('next', 'ck/last')
        os.remove('ck/first') if not again() else None
        write('result', 'x')
        die()"
    );
    project.ok("mkdir ck; touch ck/first");
    project.crash("job --keep '*.log' --keep ck/");
    project.ok("echo other >> run.log; $NV recover s");
    assert_eq!(project.ok("cat run.log next ck/last"), "line\nother\nepoch");
    assert!(!project.has("ck/first") && !project.has("result"));
}

#[test]
fn with_no_commit_a_file_made_by_hand_is_not_deleted() {
    let project = project!("write('big.xz', 'half'); hang()");
    kill(&project, project.start("--store s -- $JOB"));
    project.ok("rm big.xz; echo only copy > big.xz");
    project.refused("job").says("/big.xz has changed");
    project.ok("rm big.xz; touch -d yesterday older; mv older big.xz");
    project.refused("job").says("/big.xz has changed");
    project.ok("rm big.xz; job");
}

#[test]
fn large_and_mapped_files_are_guarded_too() {
    let project = project!(
        "
        large, mapped = open('large', 'r+b', 0), open('mapped', 'r+b')
        memory = mmap.mmap(mapped.fileno(), 0)
        write('closed', 'x' * 3000000)
        commit()
        large.write(b'job'); memory[:3] = b'job'
        hang()"
    );
    project.ok("head -c 3M /dev/urandom | tee large > mapped");
    kill(&project, project.start("--store s --sync 1h -- $JOB"));
    project.ok("for f in large mapped closed; do echo mine | dd of=$f bs=1 seek=1234567 conv=notrunc; done");
    project
        .refused("job")
        .says("3 files")
        .says("/large has")
        .says("/mapped has")
        .says("/closed has");
}

#[test]
fn a_database_that_was_touched_is_not_corrupted() {
    let project = project!(
        "
        import sqlite3
        db = sqlite3.connect('db'); commit()
        db.executemany('insert into t values(?)', [('job',)] * 300); db.commit()
        die()"
    );
    if have("sqlite3") {
        project.ok("sqlite3 db 'create table t(v); create index i on t(v);
            insert into t select hex(randomblob(40)) from generate_series(1, 20000)'");
        project.crash("job");
        project.ok(r#"sqlite3 db "insert into t values('mine')""#);
        project.refused("job").says("/db has changed");
    }
}

#[test]
fn rows_that_another_job_appended_survive() {
    let project = project!(
        "
        write('results', 'A1\\n', 'a'); commit()
        write('results', 'A2\\n', 'a'); hang()"
    );
    let running = project.start("--store s --sync 1h -- $JOB");
    project.ok("echo B1 >> results; sleep 0.2");
    kill(&project, running);
    project.ok("echo B2 >> results");
    project.refused("job").says("/results has changed");
    project.ok("job --keep results");
    assert_eq!(project.text("results"), "A1\nA2\nB1\nB2\nA2\n");

    project.ok("rm again results");
    let running = project.start("--store s --sync 1h -- $JOB");
    project.ok("echo B1 >> results; sleep 0.2");
    kill(&project, running);
    let resumed = project.sh("job").success().says("rolled back 1 file\n");
    assert_eq!(
        (&*project.text("results"), &*project.aside(&resumed, "results.tail")),
        ("A1\nA2\n", "A2\nB1\n")
    );
}

#[test]
fn a_renamed_file_and_a_new_directory() {
    let project = project!(
        "read('in'); commit(); os.rename('in', 'done'); os.mkdir('out'); write('out/a', 'a'); die()"
    );
    project.ok("echo input > in");
    project.crash("job");
    for (change, undo, cause) in [
        ("mkdir archive; mv done archive", "mv archive/done .", "/in, which the program used"),
        ("echo next > in", "rm in", "/in has changed"),
        ("echo notes > out/notes", "rm out/notes", "/out/notes was put by someone else"),
    ] {
        project.ok(change);
        project.refused("job").says(cause);
        project.ok(undo);
    }
    project.sh("job").success().says("resuming");
}

#[test]
fn what_is_surely_the_job_s_own_is_not_set_aside() {
    let project =
        project!("commit(); write('old', 'job'); write('new', 'job'); os.remove('gone'); die()");
    project.ok("echo old | tee old gone");
    project.crash("job");
    let recovered = project.sh("$NV recover s").success();
    assert_eq!(recovered.stderr, "nvthreads: rolled back 3 files\n");
}

/// As when a container or a batch job's control group is killed.
#[test]
fn without_the_witness_later_changes_are_still_told_apart() {
    let project = project!("commit(); write('new', 'job'); hang()");
    let running = project.start("--store s --sync 1h -- $JOB");
    let tracer = running.pid().as_raw_pid();
    let children =
        std::fs::read_to_string(format!("/proc/{tracer}/task/{tracer}/children")).unwrap();
    for child in children.split_whitespace() {
        if std::fs::read_to_string(format!("/proc/{child}/comm")).unwrap() == "nv-witness\n" {
            kill_process(Pid::from_raw(child.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
        }
    }
    kill(&project, running);
    let recovered = project.sh("sleep 0.5; echo mine > new; $NV recover s");
    // On a machine that is busy enough, so early a change is still in doubt.
    match recovered.status.success() {
        true => assert_eq!(project.aside(&recovered, "new"), "mine\n"),
        false => drop(recovered.says("/new has changed")),
    }
}
