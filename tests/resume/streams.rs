//! Redirections and pipes.

use crate::harness::Watched;
use crate::harness::corpus::lines;
use crate::job::Job;

fn copier(shell: &'static str) -> Job {
    let job = Job::of_c("copier", &[], &[]).in_shell(shell);
    job.scratch.write("in", lines(3000));
    job
}

#[test]
fn output_that_grew_after_the_commit_has_no_byte_twice() {
    for (shell, before) in [
        (r#"exec "$@" < in > out"#, ""),
        (r#"exec "$@" < in >> out"#, "old\n"),
        (r#"exec "$@" < <(cat in) > out"#, ""),
        (r#"exec > out; echo header; exec "$@" < in"#, "header\n"),
    ] {
        let job = copier(shell);
        job.scratch.write("out", "old\n");
        job.crash();
        assert!(job.text("out").ends_with("\n2000\n"));
        job.resume();
        assert_eq!(job.text("out"), before.to_owned() + &lines(3000), "{shell}");
    }
}

#[test]
fn output_follows_the_new_redirection() {
    let job = copier(r#"exec "$@" < in > out"#);
    job.crash();
    assert_eq!(job.in_shell(r#"exec "$@" < in"#).resume().text(), lines(3000));
}

#[test]
fn without_a_copy_a_reader_gets_what_follows_the_commit() {
    let mut job = copier(r#"exec "$@" < in"#);
    job.options.extend(["--keep", "/dev/stdout"]);
    assert_eq!(job.crash().text(), lines(2000));
    assert_eq!(Some(&*job.resume().text()), lines(3000).strip_prefix(&lines(1000)));
}

#[test]
fn other_input_is_refused() {
    for (first, second, cause) in [
        (r#"exec "$@" < <(cat in)"#, r#"exec "$@" < <(tac in)"#, "stdin does not begin with the"),
        (
            r#"exec "$@" < <(cat in)"#,
            r#"exec "$@" < <(head -5 in)"#,
            "stdin does not begin with the",
        ),
        (r#"exec "$@" < <(cat in)"#, r#"exec "$@""#, "stdin was a pipe"),
        (r#"exec "$@" < in"#, r#"tac in > other; exec "$@" < other"#, "other, which differs"),
        (r#"exec "$@" < in >> out"#, r#"exec "$@" < in > out"#, "out has 0 bytes, fewer than"),
    ] {
        let job = copier(first);
        job.crash();
        job.in_shell(second).command().finish().exits(125).says(cause).says("--fresh");
    }
}

#[test]
fn piped_input_that_is_not_read_stays_for_the_next_command() {
    let job = Job::new(&["sleep", "0.1"]).in_shell(r#"seq 3 | { "$@"; cat; }"#);
    assert_eq!(job.command().finish().success().text(), lines(3));
}

#[test]
fn once_fills_an_emptied_output_again_or_refuses() {
    let mut job =
        Job::new(&["bash", "-c", "echo ran >> runs; seq 5"]).in_shell(r#"exec "$@" > out"#);
    job.command().finish().success();
    job.options.push("--once");
    job.command().finish().exits(125).says("the shell has emptied");
    job.options.push("--fresh");
    job.command().finish().success();
    job.options.pop();
    job.command().finish().success();
    assert_eq!((job.text("out"), job.text("runs")), (lines(5), "ran\nran\n".into()));
}

#[test]
fn a_terminal_gets_its_raw_mode_again() {
    let script = "stty -icanon; echo > raw; until [ -e again ]; do :; done; stty";
    let job = Job::new(&["bash", "-c", script]).every("20ms");
    let job = job.in_shell(r#"exec script -qec "echo \$\$ > tracer; exec ${*@Q}" /dev/null"#);
    let start =
        || job.command().env("SHELL", "/bin/bash").stdin(std::process::Stdio::piped()).start();
    let running = start();
    crate::harness::wait_until("it is in raw mode", || job.has("raw"));
    job.await_commits(&running, 2);
    let tracer =
        rustix::process::Pid::from_raw(job.text("tracer").trim().parse().unwrap()).unwrap();
    rustix::process::kill_process(tracer, rustix::process::Signal::KILL).unwrap();
    running.finish();
    job.scratch.write("again", "");
    let shown = start().finish().success().text();
    assert!(shown.contains("resuming from") && shown.contains("-icanon"), "{shown}");
}
