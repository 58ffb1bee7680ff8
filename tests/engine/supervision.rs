//! The ways to start a program, and what passes between it and its caller.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use rustix::process::Signal;

use crate::harness::{Scratch, Watched};
use crate::steps::{MODES, Steps};

#[test]
fn run_the_preload_and_a_direct_start_share_their_defaults() {
    let Steps { scratch, program, .. } = Steps::new("named");
    scratch.nvthreads(["install", "--prefix", "local"]).finish().success();
    scratch.nvthreads(["run", "./objects", "add"]).finish().success();
    scratch.command(&program).arg("add").finish().success();
    let mut preloaded = scratch.command(&program);
    preloaded.env("LD_PRELOAD", scratch.path("local/lib/libnvthreads.so"));
    assert_eq!(preloaded.args(["add", "print"]).finish().success().text(), "3\n");
    assert_eq!(scratch.inspect(".nvthreads/objects")["mode"], "named");

    preloaded.env("NVTHREADS_STORE", "my данные").env("NVTHREADS_PERSIST", "heap");
    assert_eq!(preloaded.finish().success().text(), "1\n");
    assert_eq!(scratch.inspect("my данные")["mode"], "heap");
    preloaded.env("NVTHREADS_SYNC", "soon").finish().exits(125).says("NVTHREADS_SYNC");
}

#[test]
fn a_direct_start_after_the_first_thread_is_refused() {
    let Steps { scratch, program, .. } = Steps::new("named");
    let done = scratch.command(&program).args(["idle-thread", "add"]).finish();
    assert!(!done.says("thread").status.success());
}

#[test]
fn input_output_and_the_status_pass_through() {
    for mode in MODES {
        let scratch = Scratch::unprivileged();
        let mut run = scratch.nvthreads(["run", "--persist", mode, "--", "sh", "-c"]);
        let mut running =
            run.arg("read x; echo $x | tr a-z A-Z; exit 42").stdin(Stdio::piped()).start();
        running.stdin().write_all(b"quiet\n").unwrap();
        assert_eq!(running.finish().exits(42).text(), "QUIET\n");
    }
}

#[test]
fn a_signal_to_run_reaches_the_program() {
    let scratch = Scratch::unprivileged();
    let mut run = scratch.nvthreads(["run", "--persist", "named", "--", "sh", "-c"]);
    run.arg("trap 'exit 9' TERM; echo ready; while :; do sleep 0.01; done");
    let running = run.start();
    running.wait_for("ready");
    running.signal(Signal::TERM);
    running.finish().exits(9);
}

#[test]
fn a_fatal_signal_to_run_ends_every_thread() {
    for signal in [Signal::KILL, Signal::TERM, Signal::INT, Signal::HUP] {
        let steps = Steps::new("heap");
        let running = steps.hang("", "idle-thread idle-thread lock add");
        running.signal(signal);
        assert_eq!(running.finish().status.signal(), Some(signal.as_raw()));
        assert_eq!(steps.print("crashed print"), "111 0");
    }
}

#[test]
fn an_ignored_sigpipe_stays_ignored() {
    let scratch = Scratch::new();
    let script = "trap '' PIPE; exec $0 run --persist named -- sh -c 'kill -PIPE $$; echo alive'";
    let done = scratch.command("sh").args(["-c", script]).arg(scratch.binary()).finish();
    assert_eq!(done.success().text(), "alive\n");
}

#[test]
fn a_program_behind_a_wrapper_is_protected() {
    let steps = Steps::new("named");
    let mut run = steps.scratch.nvthreads(["run", "--store", "store", "--persist", "named"]);
    run.args(["env", "A=1", "nice", "./objects", "add"]).finish().success();
    assert_eq!(steps.exported(), 1);
}
