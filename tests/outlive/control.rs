//! `list`, `commit`, `stop` and `rm`, and the options that stop a job.

use rustix::process::{Signal, kill_process_group};

use crate::harness::corpus::lines;
use crate::harness::{self, Watched};
use crate::site::Site;

const RUN: &str = "exec nvthreads run --store st --sync 1h -- bash count";
/// Until `go` appears, it has a child with a seccomp filter, which no commit can save.
const HELD: &str = r#"bash -c './container bash -c "echo halfway >&2; until [[ -e go ]]; do sleep .02; done"; sleep 1000'"#;

#[track_caller]
fn finishes(site: &Site, script: &str) {
    site.go();
    site.run(script).says("resuming from the commit").success();
    assert_eq!(site.text("out"), lines(20));
}

#[test]
fn commit_returns_when_a_kill_can_no_longer_lose_the_work() {
    let site = Site::new();
    let running = site.halfway(RUN);
    assert!(site.ok("nvthreads list").contains("running  none"));
    site.ok("nvthreads commit st & nvthreads commit st; wait $!");
    running.kill();
    finishes(&site, RUN);
}

#[test]
fn stop_ends_the_job_unnoticed_and_frees_the_store() {
    let site = Site::new();
    let running = site.halfway(RUN);
    site.ok("nvthreads stop st");
    assert_eq!(site.list("")[0]["state"], "crashed");
    running.finish().says("the same command continues it").exits(75);
    site.run("nvthreads stop st").says("st: its job is not running").exits(1);
    finishes(&site, RUN);
}

#[test]
fn a_job_can_stop_itself() {
    let site = Site::new();
    let script =
        "nvthreads run --store st -- bash -ec 'echo a >>log; nvthreads stop st; echo b >>log'";
    site.run(script).exits(75);
    assert_eq!(site.text("log"), "a\n");
    site.run(script).says("resuming").success();
    assert_eq!(site.text("log"), "a\nb\n");
}

#[test]
fn stop_after_counts_each_run_by_itself() {
    let site = Site::new();
    site.run("nvthreads run --stop-after 300ms -- bash count").exits(75);
    site.run("NVTHREADS_STOP_AFTER=0:00:01 nvthreads run -- bash count").says("resuming").exits(75);
    finishes(&site, "nvthreads run --stop-after 1000y -- bash count");
}

#[test]
fn a_stop_signal_is_never_seen_whoever_gets_it() {
    let script = "exec nvthreads run --stop-on term,SIGUSR1 --stop-on 3 -- bash count";
    for (signal, is_for_all) in [(Signal::TERM, false), (Signal::USR1, true), (Signal::QUIT, true)]
    {
        let site = Site::new();
        let running = site.halfway(script);
        match is_for_all {
            true => kill_process_group(running.pid(), signal).unwrap(),
            false => running.signal(signal),
        }
        running.finish().exits(75);
        finishes(&site, "nvthreads run -- bash count");
    }
}

#[test]
fn the_jobs_own_use_of_a_stop_signal_goes_through() {
    let script = "nvthreads run --stop-on TERM,ALRM -- timeout --foreground 0.1 sleep 1000";
    Site::new().run(script).exits(124);
}

#[test]
fn a_job_that_cannot_be_committed_is_not_stopped_and_list_says_why() {
    let site = Site::new();
    site.0.adopt(&harness::compile("tests/resume/programs/container.c", &[]));
    let running = site.halfway(&format!("exec nvthreads run --store st --stop-on USR1 -- {HELD}"));
    site.run("nvthreads stop st").says("the job runs on, and cannot be committed").exits(1);
    assert!(site.ok("nvthreads list").contains("commits wait: the program holds"));
    running.signal(Signal::USR1);
    running.wait_for_error("the job stops once it can be committed");
    site.go();
    running.finish().exits(75);
}

#[test]
fn must_commit_ends_only_a_job_whose_commits_wait() {
    let site = Site::new();
    site.0.adopt(&harness::compile("tests/resume/programs/container.c", &[]));
    let run = "nvthreads run --sync 50ms --must-commit 200ms --";
    site.run(&format!("{run} {HELD}")).says("had waited for 200ms: the program holds").exits(125);
    site.ok(&format!("{run} sleep 0.5"));
}

#[test]
fn list_shows_each_store_and_rm_spares_what_is_in_use_or_unfinished() {
    let site = Site::new();
    assert!(site.list("").is_empty());
    site.ok("nvthreads run -- true; nvthreads run --store bad -- true; echo >bad/state");
    site.run("nvthreads run --stop-after 0s -- sleep 1000").exits(75);
    let running = site.halfway(RUN);
    let all = site.list("");
    let states: Vec<_> = all.iter().map(|entry| entry["state"].as_str().unwrap()).collect();
    assert_eq!(states, ["crashed", "clean", "unreadable", "running"]);
    assert_eq!((&all[3]["store"], &all[3]["command"]), (&"st".into(), &"bash count".into()));
    let table = site.ok("nvthreads list");
    assert!(
        ["unfinished", "s ago", "finished", "bad/state"].iter().all(|it| table.contains(it)),
        "{table}"
    );

    assert_eq!(
        site.ok("nvthreads rm --finished"),
        format!("removed {}\n", all[1]["store"].as_str().unwrap())
    );
    site.run("nvthreads rm st bad .nvthreads/*").says("in use").exits(1);
    assert_eq!(site.list("").len(), 1);
    assert!(!site.has("bad") && site.ok("ls .nvthreads").is_empty());
    site.go();
    running.finish().success();
}

#[test]
fn rm_deletes_nothing_but_a_store() {
    let site = Site::new();
    site.ok("mkdir data; touch data/{log,lock}.txt; nvthreads run --store st -- true; echo mine >st/notes");
    for path in ["data", ".", "absent", "count"] {
        site.run(&format!("nvthreads rm {path}")).says("is not a store").exits(1);
    }
    site.run("nvthreads rm st").says("also holds notes").success();
    assert_eq!(site.text("st/notes"), "mine\n");
    site.ok("nvthreads run --store st -- true");
    site.run("nvthreads rm").exits(2);
}

#[test]
fn only_the_owner_controls_a_job() {
    if !rustix::process::geteuid().is_root() {
        return harness::skip("being two users takes root");
    }
    let site = Site::new();
    let running = site.halfway(RUN);
    for verb in ["commit", "stop", "rm"] {
        let mut as_root = std::process::Command::new(env!("CARGO_BIN_EXE_nvthreads"));
        as_root.arg(verb).arg(site.0.path("st")).finish().says("only its owner").exits(1);
    }
    site.go();
    running.finish().success();
}

#[test]
fn bad_values_are_named() {
    let site = Site::new();
    for (options, cause) in [
        ("--stop-on KILL", "not a signal that can stop a job"),
        ("--stop-after 10", "not a duration such as"),
        ("--persist heap --must-commit 1s", "--must-commit needs --persist process"),
    ] {
        site.run(&format!("nvthreads run {options} -- true")).says(cause).exits(125);
    }
    site.run("NVTHREADS_STOP_ON=x nvthreads run -- true").says("NVTHREADS_STOP_ON").exits(125);
}

/// Two FUSE mounts of one directory are like two nodes whose locks are their own.
#[test]
fn a_second_node_is_kept_out_where_locks_are_not_shared() {
    if !harness::have("bindfs") {
        return;
    }
    let site = Site(harness::Scratch::new());
    site.0.write("count", crate::site::COUNT);
    site.0.write(
        "nodes",
        r#"
        mkdir shared a b
        bindfs -f shared a & bindfs -f shared b &
        trap 'umount a b; wait' EXIT
        for _ in $(seq 200); do mountpoint -q a && mountpoint -q b && break; sleep .05; done
        mountpoint -q b || exit 77
        nvthreads run --store a/st -- bash count & first=$!
        until [[ -e b/st/control/run ]]; do sleep .05; done
        nvthreads run --store b/st -- bash count || echo "second $?"
        nvthreads stop b/st
        wait $first || echo "first $?"
        touch go; nvthreads run --store b/st -- bash count"#,
    );
    let done = site.run("unshare -m true || exit 77; exec unshare -m bash nodes");
    if done.status.code() == Some(77) {
        return harness::skip("this user cannot mount FUSE");
    }
    assert_eq!(done.says("in use by process").success().text(), "second 125\nfirst 75\n");
    assert_eq!(site.text("out"), lines(20));
}
