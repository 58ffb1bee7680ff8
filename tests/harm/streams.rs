//! Output is whole after a resume, and logs keep their lines.

use crate::project::project;

const COUNTS: &str = "
        def count(numbers):
            for number in numbers: os.write(1, b'%d\\n' % number)
        last = int(os.environ.get('LAST', 3))
        count(range(1, last)); os.write(2, b'early\\n'); commit()
        count([last]); die(); os.write(2, b'late\\n')";

#[test]
fn a_reader_gets_the_whole_output() {
    let project = project!(COUNTS);
    for last in [3, 200_000] {
        let script = format!("LAST={last} job --once | gzip > out");
        project.crash(&format!("rm -rf again s; {script}"));
        for says in ["resuming", "skipping"] {
            project
                .sh(&format!("set -eo pipefail; {script}; zcat out | cmp - <(seq {last})"))
                .success()
                .says(says);
        }
    }
}

#[test]
fn a_damaged_copy_is_mended_or_not_passed_on() {
    let project = project!(COUNTS);
    project.crash("LAST=200000 job | cat > /dev/null");
    project.ok("echo x | dd of=s/files.1 conv=notrunc; mv s/files.1.spare spare");
    project.sh("$NV check s").exits(1).says("files.1: damaged");
    assert_eq!(project.sh("job").exits(125).says("files.1: damaged").text(), "");
    if project.ok("stat -fc %T .") != "tmpfs\n" {
        let script = "mv spare s/files.1.spare; LAST=200000 job | cmp - <(seq 200000)";
        project.sh(script).success().says("files.1: a damaged part was rebuilt");
    }
}

#[test]
fn the_copy_can_be_done_without() {
    let project = project!(COUNTS);
    project.crash("LAST=200000 job --keep /dev/stdout | cat > /dev/null");
    assert!(!project.has("s/files.1"));
    assert_eq!(
        project.sh("job").success().says("only the output after the last commit").text(),
        "200000\n"
    );
}

#[test]
fn a_reader_that_leaves_ends_the_job() {
    let project = project!("");
    assert_eq!(
        project.sh("run -- yes | head -1; echo ${PIPESTATUS[0]}").success().text(),
        "y\n141\n"
    );
}

#[test]
fn redirected_stderr_keeps_its_earlier_lines() {
    let project = project!(COUNTS);
    project.crash("job > out 2> err");
    project.ok("job > out 2> err");
    assert_eq!(
        project.ok("cat out; sed 's/ from .*//' err"),
        "1\n2\n3\nearly\nnvthreads: resuming\nlate\n"
    );
}

#[test]
fn a_batch_log_keeps_the_lines_of_others() {
    for (log, errors) in [("a", "2>&1"), ("b", "2>> errors")] {
        let project = project!(COUNTS);
        let attempt =
            |words: &str| format!("exec >> {log} {errors}; export SLURM_TASK_PID=$$; {words}");
        project.crash(&attempt("job || { echo CANCELLED; exit 137; }"));
        project.ok(&attempt("echo attempt 2; job; echo end"));
        assert_eq!(
            project.ok(&format!("grep -v '^nv\\|^bash\\|^env\\|early\\|late' {log} | xargs")),
            "1 2 3 CANCELLED attempt 2 3 end\n"
        );
    }
}

#[test]
fn lines_between_two_attempts_in_one_redirection_are_not_lost() {
    let project = project!(COUNTS);
    let attempts = |options: &str| {
        format!("rm -rf again s; {{ job; echo retrying; touch again; job {options}; }} > out")
    };
    project.sh(&attempts("")).exits(125).says("/out has changed");
    assert_eq!(project.text("out"), "1\n2\n3\nretrying\n");
    let ended = project.sh(&attempts("--accept out")).success();
    assert_eq!(
        (&*project.text("out"), &*project.aside(&ended, "out")),
        ("1\n2\n3\n", "1\n2\n3\nretrying\n")
    );
    for script in [attempts("--keep out"), attempts("") + " 2>&1"] {
        project.sh(&script).success();
        assert_eq!(project.ok("grep -x '[0-9]\\|retrying' out | xargs"), "1 2 3 retrying 3\n");
    }
}
